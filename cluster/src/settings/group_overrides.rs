//! The settings that one group can have of its own.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use super::declaration::Kind::{Boolean, Form, Int, OneOf};
use super::declaration::{INT_MAX, Setting};
use super::{
    AlterError, Bounded, Described, GroupSettings, NodeSettings, OffsetReset, SettingsError,
    ShareTerms, Synonym, ValueSource, ValueType,
};
use crate::Image;

/// A number's key, and the node's default and bounds for it.
type Number = (&'static str, fn(&GroupSettings) -> &Bounded);

/// A time-out, and the interval of its heartbeats.
const CONSUMER_SESSION: [Number; 2] = [
    ("consumer.session.timeout.ms", |it| {
        &it.consumer_session_timeout
    }),
    ("consumer.heartbeat.interval.ms", |it| {
        &it.consumer_heartbeat_interval
    }),
];
const SHARE_SESSION: [Number; 2] = [
    ("share.session.timeout.ms", |it| {
        &it.share.session_timeout_ms
    }),
    ("share.heartbeat.interval.ms", |it| {
        &it.share.heartbeat_interval_ms
    }),
];
const LOCK_DURATION: Number = ("share.record.lock.duration.ms", |it| {
    &it.share.lock_duration_ms
});
const DELIVERY_LIMIT: Number = ("share.delivery.count.limit", |it| &it.share.delivery_limit);
const RECORD_LOCKS: Number = ("share.partition.max.record.locks", |it| {
    &it.share.record_locks
});
const OFFSET_RESET: &str = "share.auto.offset.reset";
const ISOLATION: &str = "share.isolation.level";
const RENEWAL: &str = "share.renew.acknowledge.enable";
/// Kafka's keys that put off an assignment. Here it is made in the heartbeat that needs it.
const OF_ASSIGNORS: [&str; 2] = [".assignment.interval.ms", ".assignor.offload.enable"];

#[rustfmt::skip]
pub(super) static GROUP: LazyLock<[Setting; 10]> = LazyLock::new(|| {
    let number = |(key, _): Number, help: &str| {
        let help = format!("{help} Left out, it is the node's `group.{key}`.");
        Setting::optional(key, Int(1, INT_MAX), &help)
    };
    let is_reset = |text: &str| OffsetReset::parse(text).is_some();
    [
        number(CONSUMER_SESSION[1], "How often a member with `group.protocol=consumer` sends a heartbeat."),
        number(CONSUMER_SESSION[0], "How long such a member may be silent before it is removed."),
        Setting::new(OFFSET_RESET,
            Form(ValueType::String, "earliest, latest, or a duration such as by_duration:PT1H", is_reset),
            "latest", "Where a share group begins in a partition in which it has no start offset."),
        number(DELIVERY_LIMIT, "How often a record is delivered before it is given up on."),
        number(SHARE_SESSION[1], "How often a member of a share group sends a heartbeat."),
        Setting::new(ISOLATION, OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted",
            "Whether a share group waits for transactions to end, and passes over the aborted ones."),
        number(RECORD_LOCKS, "How far past the start offset a partition's records are delivered."),
        number(LOCK_DURATION, "How long a member may hold a record before it is delivered again."),
        Setting::new(RENEWAL, Boolean, true, "Whether a member may renew its lock on a record."),
        number(SHARE_SESSION[0], "How long a member of a share group may be silent before it is removed."),
    ]
});

type Overrides = BTreeMap<String, String>;

/// Where the group has no value of its own, the node's holds.
#[derive(Clone, Copy, Debug)]
pub struct GroupOverrides<'a>(&'a Overrides);

#[derive(Clone, Copy, Debug)]
pub struct SessionTimes {
    pub timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
}

impl Image {
    pub fn group_overrides(&self, group_id: &str) -> GroupOverrides<'_> {
        GroupOverrides(self.group_settings(group_id))
    }
}

impl GroupOverrides<'_> {
    pub fn consumer_session(self, node: &GroupSettings) -> SessionTimes {
        self.session(node, CONSUMER_SESSION)
    }

    pub fn share_session(self, node: &GroupSettings) -> SessionTimes {
        self.session(node, SHARE_SESSION)
    }

    pub fn share_terms(self, node: &GroupSettings) -> ShareTerms {
        let is = |key, value: &str| self.0.get(key).is_some_and(|it| it == value);
        let offset_reset = self
            .0
            .get(OFFSET_RESET)
            .and_then(|it| OffsetReset::parse(it));
        ShareTerms {
            lock_duration: Duration::from_millis(self.number(node, LOCK_DURATION) as u64),
            delivery_limit: self.number(node, DELIVERY_LIMIT) as u8,
            record_locks: self.number(node, RECORD_LOCKS).into(),
            offset_reset: offset_reset.unwrap_or(OffsetReset::Latest),
            is_read_committed: is(ISOLATION, "read_committed"),
            may_renew: !is(RENEWAL, "false"),
        }
    }

    /// Every setting of a group, for DescribeConfigs.
    pub fn describe(self, node: &NodeSettings) -> Vec<Described> {
        let describe = |setting: &Setting| {
            let name = setting.name;
            let (value, source) = match (self.0.get(name), numbers().find(|it| it.0 == name)) {
                (Some(own), _) => (own.clone(), ValueSource::Group),
                (None, Some((_, bounded))) => (
                    bounded(&node.groups).default.to_string(),
                    ValueSource::Default,
                ),
                (None, None) => (
                    setting.default.clone().unwrap_or_default(),
                    ValueSource::Default,
                ),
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

    /// Whether the offset reset is `latest`, by the first of these sets of settings that has one.
    pub fn begin_at_the_end<'s>(mut settings: impl Iterator<Item = &'s Overrides>) -> bool {
        (settings.find_map(|it| it.get(OFFSET_RESET))).is_none_or(|it| it.trim() == "latest")
    }

    /// Whether it is a setting of share groups that has an effect here.
    pub fn is_share_key(key: &str) -> bool {
        key.starts_with("share.") && declared(key).is_ok()
    }

    fn session(self, node: &GroupSettings, [timeout, interval]: [Number; 2]) -> SessionTimes {
        SessionTimes {
            timeout_ms: self.number(node, timeout),
            heartbeat_interval_ms: self.number(node, interval),
        }
    }

    fn number(self, node: &GroupSettings, (key, bounded): Number) -> i32 {
        let own = self.0.get(key).and_then(|value| value.parse().ok());
        own.unwrap_or(bounded(node).default)
    }
}

fn numbers() -> impl Iterator<Item = Number> {
    let sessions = CONSUMER_SESSION.into_iter().chain(SHARE_SESSION);
    sessions.chain([LOCK_DURATION, DELIVERY_LIMIT, RECORD_LOCKS])
}

pub(super) fn declared(key: &str) -> Result<&'static Setting, AlterError> {
    match GROUP.iter().find(|setting| setting.name == key) {
        Some(setting) => Ok(setting),
        None if key.starts_with("streams.") => Err(AlterError::OtherKindOfGroup(key.to_owned())),
        None if OF_ASSIGNORS.iter().any(|it| key.ends_with(it)) => {
            Err(AlterError::NoEffect(key.to_owned()))
        }
        None => Err(SettingsError::unknown(key, GROUP.iter().map(|it| it.name)).into()),
    }
}

/// Checks values that are each well formed against the node's bounds and each other.
pub(super) fn validate(node: &NodeSettings, overrides: &Overrides) -> Result<(), SettingsError> {
    let (group, node) = (GroupOverrides(overrides), &node.groups);
    for number @ (key, bounded) in numbers() {
        let (value, allowed) = (group.number(node, number), &bounded(node).allowed);
        if !allowed.contains(&value) {
            let (min, max) = (allowed.start(), allowed.end());
            let [min_key, max_key] = Bounded::keys(&format!("group.{key}"));
            let problem = format!(
                "it is {value}, but must be from {min} to {max}, which are the node's {min_key} and \
                 {max_key}"
            );
            return Err(SettingsError::unusable(key, problem));
        }
    }
    for session @ [(timeout_key, _), (interval_key, _)] in [CONSUMER_SESSION, SHARE_SESSION] {
        let [timeout, interval] = session.map(|it| group.number(node, it));
        if timeout <= interval {
            let problem = format!("it is {timeout}, but must exceed {interval_key}, {interval}");
            return Err(SettingsError::unusable(timeout_key, problem));
        }
    }
    Ok(())
}
