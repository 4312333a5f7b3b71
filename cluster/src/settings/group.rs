//! A node's settings for consumer groups and their offsets.

use std::ops::RangeInclusive;

use super::declaration::Kind::{Form, Int, Long, OneOf};
use super::declaration::{INT_MAX, LONG_MAX, Setting, items};
use super::values::Values;
use super::{SettingsError, ShareSettings, ValueType};

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub topic_partitions: usize,
    pub topic_segment_bytes: u64,
    pub memory_bytes: usize,
    pub offset_metadata_bytes: usize,
    pub commit_timeout_ms: u64,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_ms: i64,
    pub classic_session_timeout_ms: RangeInclusive<i32>,
    pub classic_initial_delay_ms: i32,
    pub classic_members: usize,
    pub consumer_session_timeout: Bounded,
    pub consumer_heartbeat_interval: Bounded,
    pub consumer_members: usize,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become a consumer group.
    pub upgrades: bool,
    pub downgrades: bool,
    pub share: ShareSettings,
}

/// A number that each group may set for itself.
#[derive(Clone, Debug)]
pub struct Bounded {
    pub default: i32,
    pub allowed: RangeInclusive<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Kafka's settings may also name the class.
    fn configured(name: &str) -> Option<Self> {
        match name {
            "uniform" | "org.apache.kafka.coordinator.group.assignor.UniformAssignor" => {
                Some(Self::Uniform)
            }
            "range" | "org.apache.kafka.coordinator.group.assignor.RangeAssignor" => {
                Some(Self::Range)
            }
            _ => None,
        }
    }

    fn is_list(text: &str) -> bool {
        items(text).next().is_some() && items(text).all(|name| Self::configured(name).is_some())
    }
}

impl GroupSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let (session, heartbeat) = Bounded::of_sessions(
            values,
            "group.consumer.session.timeout.ms",
            "group.consumer.heartbeat.interval.ms",
        )?;
        let assignors: String = values.get("group.consumer.assignors");
        let migration: String = values.get("group.consumer.migration.policy");
        Ok(Self {
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_segment_bytes: values.get("offsets.topic.segment.bytes"),
            memory_bytes: values.get("group.coordinator.memory.bytes"),
            offset_metadata_bytes: values.get("offset.metadata.max.bytes"),
            commit_timeout_ms: values.get("offsets.commit.timeout.ms"),
            offsets_retention_ms: values.get::<i64>("offsets.retention.minutes") * 60_000,
            offsets_retention_check_ms: values.get("offsets.retention.check.interval.ms"),
            classic_session_timeout_ms: values.get("group.min.session.timeout.ms")
                ..=values.get("group.max.session.timeout.ms"),
            classic_initial_delay_ms: values.get("group.initial.rebalance.delay.ms"),
            classic_members: values.get("group.max.size"),
            consumer_session_timeout: session,
            consumer_heartbeat_interval: heartbeat,
            consumer_members: values.get("group.consumer.max.size"),
            assignors: items(&assignors).filter_map(Assignor::configured).collect(),
            upgrades: matches!(&*migration, "bidirectional" | "upgrade"),
            downgrades: matches!(&*migration, "bidirectional" | "downgrade"),
            share: ShareSettings::read(values)?,
        })
    }
}

impl Bounded {
    /// The keys of the bounds of a key such as `group.share.session.timeout.ms`.
    pub(super) fn keys(key: &str) -> [String; 2] {
        let name = key.splitn(3, '.').last().unwrap_or_default();
        let family = &key[..key.len() - name.len()];
        ["min", "max"].map(|bound| format!("{family}{bound}.{name}"))
    }

    pub(super) fn read(values: &Values, key: &'static str) -> Result<Self, SettingsError> {
        let (default, [min_key, max_key]) = (values.get(key), Self::keys(key));
        let (min, max) = (values.get(&min_key), values.get(&max_key));
        let allowed = min..=max;
        if !allowed.contains(&default) {
            let problem =
                format!("it is {default}, but must be from {min_key} ({min}) to {max_key} ({max})");
            return Err(SettingsError::unusable(key, problem));
        }
        Ok(Self { default, allowed })
    }

    /// A time-out, and the interval of the heartbeats that renew it.
    pub(super) fn of_sessions(
        values: &Values,
        timeout_key: &'static str,
        interval_key: &'static str,
    ) -> Result<(Self, Self), SettingsError> {
        let timeout = Self::read(values, timeout_key)?;
        let interval = Self::read(values, interval_key)?;
        if interval.default >= timeout.default {
            let problem = format!("it must be less than {timeout_key}");
            return Err(SettingsError::unusable(interval_key, problem));
        }
        Ok((timeout, interval))
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("offsets.topic.num.partitions", Int(1, 1000), 50,
            "The partitions of `__consumer_offsets`. It applies when that topic is created."),
        Setting::new("offsets.topic.segment.bytes", Int(1024, INT_MAX), 100 << 20,
            "The `segment.bytes` that `__consumer_offsets` is created with."),
        Setting::new("offset.metadata.max.bytes", Int(0, INT_MAX), 4096,
            "The longest metadata that an offset may be committed with."),
        Setting::new("offsets.commit.timeout.ms", Int(1, INT_MAX), 5000,
            "How long a group's request waits for the other replicas of `__consumer_offsets`."),
        Setting::new("offsets.retention.minutes", Int(1, INT_MAX), 7 * 24 * 60,
            "How long an offset is kept while no member of its group subscribes to its topic."),
        Setting::new("offsets.retention.check.interval.ms", Long(1, LONG_MAX), 600_000,
            "How often expired offsets, and empty groups without offsets, are removed."),
        Setting::new("group.coordinator.memory.bytes", Long(1 << 20, LONG_MAX), 1 << 30,
            "The memory for all the node's groups and offsets. New groups are refused once seven eighths are taken."),
        Setting::new("group.min.session.timeout.ms", Int(0, INT_MAX), 6000,
            "The least `session.timeout.ms` of a member that uses the classic protocol."),
        Setting::new("group.max.session.timeout.ms", Int(0, INT_MAX), 1_800_000,
            "The greatest `session.timeout.ms` of a member that uses the classic protocol."),
        Setting::new("group.initial.rebalance.delay.ms", Int(0, INT_MAX), 3000,
            "How long an empty classic group waits for more members before it first rebalances."),
        Setting::new("group.max.size", Int(1, INT_MAX), INT_MAX,
            "The most members of a classic group."),
        Setting::new("group.consumer.session.timeout.ms", Int(1, INT_MAX), 45_000,
            "How long a member with `group.protocol=consumer` may be silent before it is removed."),
        Setting::new("group.consumer.min.session.timeout.ms", Int(1, INT_MAX), 45_000,
            "The least `consumer.session.timeout.ms` of a group."),
        Setting::new("group.consumer.max.session.timeout.ms", Int(1, INT_MAX), 60_000,
            "The greatest `consumer.session.timeout.ms` of a group."),
        Setting::new("group.consumer.heartbeat.interval.ms", Int(1, INT_MAX), 5000,
            "How often a member with `group.protocol=consumer` is told to send a heartbeat."),
        Setting::new("group.consumer.min.heartbeat.interval.ms", Int(1, INT_MAX), 5000,
            "The least `consumer.heartbeat.interval.ms` of a group."),
        Setting::new("group.consumer.max.heartbeat.interval.ms", Int(1, INT_MAX), 15_000,
            "The greatest `consumer.heartbeat.interval.ms` of a group."),
        Setting::new("group.consumer.max.size", Int(1, INT_MAX), INT_MAX,
            "The most members of a group that uses the consumer protocol."),
        Setting::new("group.consumer.assignors",
            Form(ValueType::List, "a list of one or both of uniform, range", Assignor::is_list),
            "uniform,range",
            "The assignors that `group.remote.assignor` may name. The first is the default."),
        Setting::new("group.consumer.migration.policy",
            OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional",
            "Whether a group with members may go from the classic to the consumer protocol, or back."),
    ]
}
