//! A node's settings for the partitions that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use doppel_runtime::NodeId;

use super::declaration::Kind::{Long, OneOf};
use super::declaration::{INT_MAX, RATE, Setting, rate_limit};
use super::values::Values;
use super::{NodeSettings, SettingsError, TopicSettings};

pub(super) const LEADER_RATE: &str = "leader.replication.throttled.rate";
const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

#[derive(Clone, Debug)]
pub struct LeaderSettings {
    pub max_lag: Duration,
    /// Whether a consumer is sent to a follower in its own rack.
    pub selects_by_rack: bool,
}

impl LeaderSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        Ok(Self {
            max_lag: Duration::from_millis(values.get("replica.lag.time.max.ms")),
            selects_by_rack: values.given("replica.selector.class").is_some(),
        })
    }

    /// The partitions of a topic that `node` throttles where it leads them. `None` means all.
    pub fn throttled_partitions(
        overrides: &BTreeMap<String, String>,
        node: NodeId,
    ) -> Option<BTreeSet<i32>> {
        match overrides.get("leader.replication.throttled.replicas") {
            Some(list) => TopicSettings::listed_partitions(list, node),
            None => Some(BTreeSet::new()),
        }
    }
}

impl NodeSettings {
    /// In bytes a second.
    pub fn leader_throttled_rate(&self) -> Option<u64> {
        rate_limit(self.given(&[LEADER_RATE]).next().map(|(_, value, _)| value))
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("replica.lag.time.max.ms", Long(1, INT_MAX), 30_000,
            "How long a follower may lack a record before its leader takes it out of the ISR."),
        Setting::optional("replica.selector.class", OneOf(&[BY_RACK]),
            "With it, a consumer that sets `client.rack` reads from an in-sync replica of that \
             `broker.rack`. Left out, consumers read from the leader."),
        Setting::optional(LEADER_RATE, RATE,
            "The most bytes a second that the node sends to followers which are not in sync, for the \
             replicas in each topic's `leader.replication.throttled.replicas`. It can be changed at \
             run time."),
    ]
}
