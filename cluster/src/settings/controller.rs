//! A node's settings for heartbeats, elections and the internal topics' replicas.

use std::time::Duration;

use super::declaration::Kind::{self, Boolean, Int, Long, Short};
use super::declaration::{INT_MAX, Setting};
use super::values::Values;
use super::{NodeSettings, SettingsError};
use crate::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

const HEARTBEAT_INTERVAL: &str = "broker.heartbeat.interval.ms";
const SESSION_TIMEOUT: &str = "broker.session.timeout.ms";
const REPLICAS: Kind = Short(1, i16::MAX as i64);

#[derive(Clone, Debug)]
pub struct ControllerSettings {
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub controlled_shutdown: bool,
    /// `None` means that only an operator moves the lead back to preferred leaders.
    pub rebalance_interval: Option<Duration>,
    /// This and the next two are not yet capped at the node count.
    pub offsets_replication_factor: usize,
    pub transactions_replication_factor: usize,
    pub transactions_min_isr: usize,
    pub unstable_features: bool,
}

impl ControllerSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let (interval, timeout): (u64, u64) =
            (values.get(HEARTBEAT_INTERVAL), values.get(SESSION_TIMEOUT));
        if timeout < 2 * interval {
            let problem = format!(
                "a session of {timeout} ms would end between two heartbeats, which are {interval} ms \
                 apart; make {SESSION_TIMEOUT} at least twice {HEARTBEAT_INTERVAL}"
            );
            let key = values.given(SESSION_TIMEOUT).map(|_| SESSION_TIMEOUT);
            let key = key.unwrap_or(HEARTBEAT_INTERVAL);
            return Err(SettingsError::unusable(key, problem));
        }
        let rebalances: bool = values.get("auto.leader.rebalance.enable");
        let rebalance_seconds = values.get("leader.imbalance.check.interval.seconds");
        Ok(Self {
            heartbeat_interval: Duration::from_millis(interval),
            session_timeout: Duration::from_millis(timeout),
            controlled_shutdown: values.get("controlled.shutdown.enable"),
            rebalance_interval: rebalances.then(|| Duration::from_secs(rebalance_seconds)),
            offsets_replication_factor: values.get("offsets.topic.replication.factor"),
            transactions_replication_factor: values.get("transaction.state.log.replication.factor"),
            transactions_min_isr: values.get("transaction.state.log.min.isr"),
            unstable_features: values.get("unstable.feature.versions.enable"),
        })
    }

    /// How long a starting node waits for an earlier holder of its ID to be fenced.
    pub fn duplicate_patience(&self) -> Duration {
        2 * self.session_timeout
    }
}

impl NodeSettings {
    /// For one of the three internal topics. It is not yet capped at the node count.
    pub fn internal_replication_factor(&self, topic: &str) -> usize {
        match topic {
            OFFSETS_TOPIC => self.controller.offsets_replication_factor,
            TRANSACTIONS_TOPIC => self.controller.transactions_replication_factor,
            _ => self.mirror_state_topic_replication_factor as usize,
        }
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new(HEARTBEAT_INTERVAL, Int(10, INT_MAX), 500,
            "How often a node tells the controller that it is alive."),
        Setting::new(SESSION_TIMEOUT, Int(20, INT_MAX), 6000,
            "How long the controller waits for a heartbeat before it fences the node. A node whose \
             process has ended is fenced sooner."),
        Setting::new("controlled.shutdown.enable", Boolean, true,
            "Whether a node hands its partitions to other leaders before it stops."),
        Setting::new("auto.leader.rebalance.enable", Boolean, true,
            "Whether the controller gives partitions back to their preferred leaders."),
        Setting::new("leader.imbalance.check.interval.seconds", Long(1, INT_MAX), 300,
            "How often it does."),
        Setting::new("offsets.topic.replication.factor", REPLICAS, 3,
            "The replicas of `__consumer_offsets`, or the node count if that is lower."),
        Setting::new("transaction.state.log.replication.factor", REPLICAS, 3,
            "The replicas of `__transaction_state`, or the node count if that is lower."),
        Setting::new("transaction.state.log.min.isr", Int(1, INT_MAX), 2,
            "The `min.insync.replicas` that `__transaction_state` gets once it has several replicas."),
        Setting::new("unstable.feature.versions.enable", Boolean, false,
            "Whether the node supports the feature levels that are in development. It is for \
             rehearsing an upgrade on a cluster that will be thrown away."),
    ]
}
