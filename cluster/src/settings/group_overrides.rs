//! The settings that one consumer group can have of its own.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use super::declaration::Kind::Int;
use super::declaration::{INT_MAX, Setting};
use super::{AlterError, Bounded, Described, NodeSettings, SettingsError, Synonym, ValueSource};
use crate::Image;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
/// Kafka's keys for the kinds of group that doppel lacks.
const OF_OTHER_KINDS: [&str; 8] = [
    "share.auto.offset.reset",
    "share.heartbeat.interval.ms",
    "share.isolation.level",
    "share.record.lock.duration.ms",
    "share.session.timeout.ms",
    "streams.heartbeat.interval.ms",
    "streams.num.standby.replicas",
    "streams.session.timeout.ms",
];

#[rustfmt::skip]
pub(super) static GROUP: LazyLock<[Setting; 2]> = LazyLock::new(|| [
    Setting::optional(HEARTBEAT_INTERVAL, Int(1, INT_MAX),
        "How often a member with `group.protocol=consumer` sends a heartbeat. Left out, it is the \
         node's `group.consumer.heartbeat.interval.ms`."),
    Setting::optional(SESSION_TIMEOUT, Int(1, INT_MAX),
        "How long such a member may be silent before it is removed. Left out, it is the node's \
         `group.consumer.session.timeout.ms`."),
]);

type Overrides = BTreeMap<String, String>;

/// Where one is `None`, the node's setting holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupOverrides {
    pub consumer_session_timeout: Option<Duration>,
    pub consumer_heartbeat_interval: Option<Duration>,
}

impl Image {
    pub fn group_overrides(&self, group_id: &str) -> GroupOverrides {
        let set = self.group_settings(group_id);
        let millis = |key| set.get(key)?.parse().ok().map(Duration::from_millis);
        GroupOverrides {
            consumer_session_timeout: millis(SESSION_TIMEOUT),
            consumer_heartbeat_interval: millis(HEARTBEAT_INTERVAL),
        }
    }
}

impl GroupOverrides {
    /// Every setting of a group, for DescribeConfigs.
    pub fn describe(node: &NodeSettings, overrides: &Overrides) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let name = setting.name;
            let value = effective(node, overrides, name).to_string();
            let source = match overrides.contains_key(name) {
                true => ValueSource::Group,
                false => ValueSource::Default,
            };
            Described {
                name: name.into(),
                value: Some(value.clone()),
                source,
                read_only: false,
                value_type: setting.kind.value_type(),
                help: setting.documentation(),
                synonyms: vec![Synonym {
                    name: name.into(),
                    value,
                    source,
                }],
            }
        };
        GROUP.iter().map(describe).collect()
    }
}

pub(super) fn declared(key: &str) -> Result<&'static Setting, AlterError> {
    match GROUP.iter().find(|setting| setting.name == key) {
        Some(setting) => Ok(setting),
        None if OF_OTHER_KINDS.contains(&key) => Err(AlterError::OtherKindOfGroup(key.to_owned())),
        None => Err(SettingsError::unknown(key, GROUP.iter().map(|it| it.name)).into()),
    }
}

/// Checks values that are each well formed against the node's bounds and each other.
pub(super) fn validate(node: &NodeSettings, overrides: &Overrides) -> Result<(), SettingsError> {
    let [timeout, interval] = [SESSION_TIMEOUT, HEARTBEAT_INTERVAL].map(|key| {
        let (value, allowed) = (
            effective(node, overrides, key),
            &bounds(node, key).allowed_ms,
        );
        if allowed.contains(&value) {
            return Ok(value);
        }
        let (min, max, name) = (allowed.start(), allowed.end(), &key["consumer.".len()..]);
        let problem = format!(
            "it is {value}, but must be from {min} to {max}, which are the node's \
             group.consumer.min.{name} and group.consumer.max.{name}"
        );
        Err(SettingsError::unusable(key, problem))
    });
    let (timeout, interval) = (timeout?, interval?);
    if timeout <= interval {
        let problem = format!("it is {timeout}, but must exceed {HEARTBEAT_INTERVAL}, {interval}");
        return Err(SettingsError::unusable(SESSION_TIMEOUT, problem));
    }
    Ok(())
}

fn bounds<'a>(node: &'a NodeSettings, key: &str) -> &'a Bounded {
    match key {
        SESSION_TIMEOUT => &node.groups.consumer_session_timeout,
        _ => &node.groups.consumer_heartbeat_interval,
    }
}

fn effective(node: &NodeSettings, overrides: &Overrides, key: &str) -> i32 {
    let own = overrides.get(key).and_then(|value| value.parse().ok());
    own.unwrap_or(bounds(node, key).default_ms)
}
