//! A topic's settings: its overrides, laid over the node's defaults.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::NodeId;

use super::declaration::items;
use super::topic_declarations::{
    DELETE_DELAY, THROTTLED_REPLICAS, TOPIC, TopicSetting, UNCLEAN_ELECTION,
};
use super::values::Ignored;
use super::{Described, NodeSettings, SettingsError, Synonym, ValueSource};
use crate::{Image, Topic};

type Overrides = BTreeMap<String, String>;

/// The values that something acts on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicSettings {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub max_message_bytes: usize,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// Whether `cleanup.policy` has `compact`, so that records need keys.
    pub compacted: bool,
    /// Whether it has `delete`, so that retention applies.
    pub deletes: bool,
    pub compression_type: CompressionType,
    /// -1 is the codec's default.
    pub compression_gzip_level: i32,
    pub compression_zstd_level: i32,
    /// Not yet capped at the replica count.
    pub min_insync_replicas: usize,
    pub unclean_leader_election: bool,
    pub segment_jitter_ms: i64,
    pub flush_messages: i64,
    pub flush_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    /// This and the next are right only from [`Self::of_mirrored`].
    pub mirror_delete_delay_ms: i64,
    pub mirror_unclean_leader_election: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompressionType {
    /// Whichever the producer used.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl TopicSettings {
    /// Checks the overrides that a user gives a new topic.
    pub fn validate(overrides: &Overrides) -> Result<(), SettingsError> {
        Self::validate_change(&Overrides::new(), overrides)
    }

    /// Checks a topic's overrides, before they are stored. One that doppel cannot honour passes only
    /// if the topic had it `before`, as from a mirror's source.
    pub fn validate_change(before: &Overrides, overrides: &Overrides) -> Result<(), SettingsError> {
        for (key, value) in overrides {
            let topic = TopicSetting::find(key).ok_or_else(|| unknown(key))?;
            topic.setting.check(value)?;
            if let Some(reason) = topic
                .unmet(value)
                .filter(|_| before.get(key) != Some(value))
            {
                return Err(SettingsError::unusable(topic.setting.name, reason));
            }
        }
        let lag = |key| {
            overrides
                .get(key)
                .and_then(|value: &String| value.trim().parse::<i64>().ok())
        };
        match (lag("min.compaction.lag.ms"), lag("max.compaction.lag.ms")) {
            (Some(min), Some(max)) if min > max => {
                let problem =
                    format!("it is {min}, but must not exceed max.compaction.lag.ms, {max}");
                Err(SettingsError::unusable("min.compaction.lag.ms", problem))
            }
            _ => Ok(()),
        }
    }

    /// A malformed override counts as absent.
    pub fn resolve(node: &NodeSettings, overrides: &Overrides) -> Self {
        let text = |name| {
            let topic = TopicSetting::find(name).expect("only declared settings are read");
            effective(topic, node, overrides).0
        };
        let number = |name| {
            text(name)
                .parse::<i64>()
                .expect("the setting is declared a number")
        };
        let policy = text("cleanup.policy");
        Self {
            segment_bytes: number("segment.bytes") as u64,
            segment_ms: number("segment.ms"),
            max_message_bytes: number("max.message.bytes") as usize,
            timestamp_type: match text("message.timestamp.type").as_str() {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            compacted: items(&policy).any(|item| item == "compact"),
            deletes: items(&policy).any(|item| item == "delete"),
            compression_type: match text("compression.type").as_str() {
                "uncompressed" => CompressionType::Uncompressed,
                "gzip" => CompressionType::Gzip,
                "snappy" => CompressionType::Snappy,
                "lz4" => CompressionType::Lz4,
                "zstd" => CompressionType::Zstd,
                _ => CompressionType::Producer,
            },
            compression_gzip_level: number("compression.gzip.level") as i32,
            compression_zstd_level: number("compression.zstd.level") as i32,
            min_insync_replicas: number("min.insync.replicas") as usize,
            unclean_leader_election: text("unclean.leader.election.enable") == "true",
            segment_jitter_ms: number("segment.jitter.ms"),
            flush_messages: number("flush.messages"),
            flush_ms: number("flush.ms"),
            retention_ms: Some(number("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: number("retention.bytes").try_into().ok(),
            delete_retention_ms: number("delete.retention.ms"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: (text("min.cleanable.dirty.ratio").parse())
                .expect("the setting is declared a ratio"),
            mirror_delete_delay_ms: number(DELETE_DELAY),
            mirror_unclean_leader_election: text(UNCLEAN_ELECTION) == "true",
        }
    }

    /// The settings of any topic, with what its mirror, if it has one, sets for all its topics.
    pub fn of_mirrored(node: &NodeSettings, image: &Image, topic: &Topic) -> Self {
        Self::resolve(node, &Self::overrides_with_mirrors(image, topic))
    }

    /// A topic's own overrides, laid over those that its mirror has for all its topics.
    pub fn overrides_with_mirrors<'a>(image: &Image, topic: &'a Topic) -> Cow<'a, Overrides> {
        let mut overrides = Cow::Borrowed(&topic.configs);
        let mirror = (topic.mirror.as_ref()).and_then(|tie| image.mirror(&tie.name));
        for key in [DELETE_DELAY, UNCLEAN_ELECTION] {
            if let Some(value) = mirror.and_then(|mirror| mirror.config.get(key))
                && !overrides.contains_key(key)
            {
                overrides.to_mut().insert(key.to_owned(), value.clone());
            }
        }
        overrides
    }

    /// Whether a mirror's key is one that it sets for all its topics.
    pub fn is_set_by_mirror(key: &str) -> bool {
        [DELETE_DELAY, UNCLEAN_ELECTION].contains(&key)
    }

    /// The partitions whose replica on `node` counts towards that node's mirror throttle. `None`
    /// means all of them.
    pub fn throttled_partitions(overrides: &Overrides, node: NodeId) -> Option<BTreeSet<i32>> {
        Self::listed_partitions(overrides.get(THROTTLED_REPLICAS)?, node)
    }

    /// The partitions whose replica on `node` is in a list of throttled replicas. `None` means all.
    pub fn listed_partitions(list: &str, node: NodeId) -> Option<BTreeSet<i32>> {
        let list = list.trim();
        let here = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            (broker.parse() == Ok(node.0)).then(|| partition.parse().ok())?
        };
        (list != "*").then(|| items(list).filter_map(here).collect())
    }

    /// Every topic setting, sorted by name, for DescribeConfigs.
    pub fn describe(node: &NodeSettings, overrides: &Overrides) -> Vec<Described> {
        let describe = |topic: &TopicSetting| {
            let name = topic.setting.name;
            let (value, source) = effective(topic, node, overrides);
            let mut synonyms = node.synonyms(&topic.node_names());
            if source == ValueSource::Topic {
                synonyms.insert(
                    0,
                    Synonym {
                        name: name.into(),
                        value: value.clone(),
                        source,
                    },
                );
            }
            Described {
                name: name.into(),
                value: Some(value),
                source,
                // As in Kafka, for all of them: MirrorMaker 2 does not copy one that is read-only.
                read_only: false,
                value_type: topic.setting.kind.value_type(),
                help: topic.setting.documentation(),
                synonyms,
            }
        };
        let mut all: Vec<Described> = TOPIC.iter().map(describe).collect();
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// A warning that names the overrides which doppel cannot honour.
    pub fn warning(overrides: &Overrides) -> Option<String> {
        let mut ignored = Ignored::default();
        for (key, value) in overrides {
            if let Some(reason) = TopicSetting::find(key).and_then(|topic| topic.unmet(value)) {
                ignored.add(reason, key);
            }
        }
        ignored.warning()
    }
}

/// Why doppel cannot honour this value of a node's default for topics.
pub fn unmet_topic_default(key: &str, value: &str) -> Option<&'static str> {
    let is_its = |topic: &&TopicSetting| topic.node_keys.iter().any(|node| node.name == key);
    TOPIC.iter().find(is_its)?.unmet(value)
}

pub(super) fn unknown(key: &str) -> SettingsError {
    match TOPIC
        .iter()
        .find(|topic| topic.node_keys.iter().any(|node| node.name == key))
    {
        Some(topic) => SettingsError::Unknown {
            key: key.to_owned(),
            nearest: Some(topic.setting.name),
        },
        None => SettingsError::unknown(key, TOPIC.iter().map(|topic| topic.setting.name)),
    }
}

fn effective(
    topic: &TopicSetting,
    node: &NodeSettings,
    overrides: &Overrides,
) -> (String, ValueSource) {
    let setting = &topic.setting;
    if let Some(value) = overrides
        .get(setting.name)
        .and_then(|value| setting.check(value).ok())
    {
        return (value, ValueSource::Topic);
    }
    if let Some((name, value, source)) = node.given(&topic.node_names()).next() {
        let key = topic.node_keys.iter().find(|key| key.name == name);
        let scale = key.map_or(1, |key| key.scale);
        // -1 means "no limit" in any unit.
        let scaled = value.parse::<i64>().ok().filter(|&number| number > 0);
        let scaled = scaled.map(|number| number.saturating_mul(scale).to_string());
        return (scaled.unwrap_or_else(|| value.to_owned()), source);
    }
    (
        setting.default.clone().unwrap_or_default(),
        ValueSource::Default,
    )
}
