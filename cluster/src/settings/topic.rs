//! A topic's settings: its overrides, laid over the node's defaults.

use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::NodeId;

use super::declaration::items;
use super::topic_declarations::{THROTTLED_REPLICAS, TOPIC, TopicSetting};
use super::values::Ignored;
use super::{Described, NodeSettings, SettingsError, Synonym, ValueSource};

type Overrides = BTreeMap<String, String>;

/// The values that have an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSettings {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub max_message_bytes: usize,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// Whether `cleanup.policy` has `compact`, so that records need keys.
    pub compacted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl TopicSettings {
    /// Checks a topic's overrides, before they are stored.
    pub fn validate(overrides: &Overrides) -> Result<(), SettingsError> {
        for (key, value) in overrides {
            TopicSetting::find(key)
                .ok_or_else(|| unknown(key))?
                .setting
                .check(value)?;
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

    /// An override that `validate` would refuse counts as absent.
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
            compacted: has_compact(&text("cleanup.policy")),
        }
    }

    /// The partitions whose replica on `node` counts towards that node's mirror throttle. `None`
    /// means all of them.
    pub fn throttled_partitions(overrides: &Overrides, node: NodeId) -> Option<BTreeSet<i32>> {
        let list = overrides.get(THROTTLED_REPLICAS)?.trim();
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

    /// The overrides that are only stored and described.
    pub fn without_effect(overrides: &Overrides) -> Vec<&'static str> {
        let settings = overrides
            .keys()
            .filter_map(|key| Some(&TopicSetting::find(key)?.setting));
        settings
            .filter(|setting| !setting.has_effect)
            .map(|setting| setting.name)
            .collect()
    }

    /// A warning that names those overrides, and a `cleanup.policy` that asks for compaction.
    pub fn warning(overrides: &Overrides) -> Option<String> {
        let mut ignored = Ignored::default();
        for name in Self::without_effect(overrides) {
            ignored.add("only stored and described for now", name);
        }
        if overrides
            .get("cleanup.policy")
            .is_some_and(|policy| has_compact(policy))
        {
            ignored.add(
                "records need keys, but nothing is compacted yet",
                "cleanup.policy",
            );
        }
        ignored.warning()
    }
}

fn has_compact(policy: &str) -> bool {
    items(policy).any(|item| item.eq_ignore_ascii_case("compact"))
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
