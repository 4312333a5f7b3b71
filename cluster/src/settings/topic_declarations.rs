//! The settings of a topic: all of Kafka 4.1's, and doppel's own.
//!
//! A few lower bounds are those of Kafka 2.1, so that any source's value can be copied.

use std::sync::LazyLock;

use super::ValueType;
use super::declaration::Kind::{self, AnyOf, Boolean, Form, Int, Long, OneOf, Ratio};
use super::declaration::{INT_MAX, LONG_MAX, Setting, items};

pub(super) const THROTTLED_REPLICAS: &str = "mirror.replication.throttled.replicas";

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

pub(super) struct TopicSetting {
    pub setting: Setting,
    /// The node settings that give its default. The first that is set wins.
    pub node_keys: Vec<NodeKey>,
    pub copied: Copied,
}

pub(super) struct NodeKey {
    pub name: &'static str,
    /// How many of the topic setting's units make one of this key's.
    pub scale: i64,
}

/// When a mirror copies the source topic's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Copied {
    /// Even if it is the source's default, since it decides what data is kept or accepted.
    Always,
    IfOverridden,
    Never,
}

/// Whether a node's key gives a topic setting its default.
pub(crate) fn is_topic_default(key: &str) -> bool {
    let mut keys = TOPIC.iter().flat_map(|topic| &topic.node_keys);
    keys.any(|node| node.name == key)
}

impl TopicSetting {
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        TOPIC.iter().find(|topic| topic.setting.name == name)
    }

    pub(super) fn node_names(&self) -> Vec<&'static str> {
        self.node_keys.iter().map(|key| key.name).collect()
    }

    /// Declares the node keys. As in Kafka, only the last has a default.
    pub(super) fn node_settings(&self) -> impl Iterator<Item = Setting> {
        self.node_keys.iter().enumerate().map(|(index, key)| {
            let mut setting = Setting {
                name: key.name,
                ..self.setting.clone()
            };
            setting.help = format!("The default of the topic setting `{}`.", self.setting.name);
            if let (Long(min, _), 2..) = (setting.kind, key.scale) {
                setting.kind = Int(min, INT_MAX);
                let default = setting.default.and_then(|text| text.parse::<i64>().ok());
                setting.default = default.map(|ms| (ms / key.scale).to_string());
            }
            setting
                .default
                .take_if(|_| index + 1 < self.node_keys.len());
            setting
        })
    }

    fn node(self, name: &'static str) -> Self {
        self.node_in(name, 1)
    }

    fn node_in(mut self, name: &'static str, scale: i64) -> Self {
        self.node_keys.push(NodeKey { name, scale });
        self
    }

    fn same_on_node(self) -> Self {
        let name = self.setting.name;
        self.node(name)
    }

    fn copied(self, copied: Copied) -> Self {
        Self { copied, ..self }
    }
}

fn honoured(name: &'static str, kind: Kind, default: impl ToString, help: &str) -> TopicSetting {
    let setting = Setting::new(name, kind, default, help);
    TopicSetting {
        setting,
        node_keys: Vec::new(),
        copied: Copied::IfOverridden,
    }
}

fn stored(name: &'static str, kind: Kind, default: impl ToString, help: &str) -> TopicSetting {
    let mut topic = honoured(name, kind, default, help);
    topic.setting.has_effect = false;
    topic
}

const REPLICAS: Kind = Form(
    ValueType::List,
    "a list of partition:broker, or *",
    |text| {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let is_pair = |item: &str| {
            item.split_once(':')
                .is_some_and(|(p, b)| is_number(p) && is_number(b))
        };
        text == "*" || items(text).all(is_pair)
    },
);
const GZIP_LEVEL: Kind = Form(
    ValueType::Int,
    "a whole number from 1 to 9, or -1",
    |text| matches!(text.parse(), Ok(-1 | 1..=9)),
);
const CODECS: Kind = OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]);

pub(super) static TOPIC: LazyLock<Vec<TopicSetting>> = LazyLock::new(declarations);

#[rustfmt::skip]
fn declarations() -> Vec<TopicSetting> {
    use Copied::{Always, Never};
    vec![
        honoured("cleanup.policy", AnyOf(&["compact", "delete"]), "delete",
            "With `compact`, a produced record must have a key. Nothing is compacted or deleted yet.")
            .node("log.cleanup.policy").copied(Always),
        honoured("max.message.bytes", Int(0, INT_MAX), 1_048_588,
            "The largest batch that a producer may write. Mirrored batches are exempt.")
            .node("message.max.bytes").copied(Always),
        honoured("message.timestamp.after.max.ms", Long(0, LONG_MAX), HOUR_MS,
            "How far ahead of the node's clock a produced record's own time may be.")
            .node("log.message.timestamp.after.max.ms").copied(Always),
        honoured("message.timestamp.before.max.ms", Long(0, LONG_MAX), LONG_MAX,
            "How far behind the node's clock a produced record's own time may be.")
            .node("log.message.timestamp.before.max.ms").copied(Always),
        honoured("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
            "Whether a produced record keeps its own time or gets the node's.")
            .node("log.message.timestamp.type").copied(Always),
        honoured(THROTTLED_REPLICAS, REPLICAS, "*",
            "The replicas whose mirror traffic counts towards the node's \
             `mirror.replication.throttled.rate`. Empty means none.").copied(Never),
        honoured("segment.bytes", Int(14, INT_MAX), 1 << 30,
            "The size at which a new segment starts.")
            .node("log.segment.bytes").copied(Always),
        honoured("segment.ms", Long(1, LONG_MAX), 7 * DAY_MS,
            "The age at which a new segment starts.")
            .node("log.roll.ms").node_in("log.roll.hours", HOUR_MS).copied(Always),

        stored("compression.gzip.level", GZIP_LEVEL, -1,
            "The level for recompressing with gzip.").same_on_node(),
        stored("compression.lz4.level", Int(1, 17), 9,
            "The level for recompressing with lz4.").same_on_node(),
        stored("compression.type", CODECS, "producer",
            "The codec to store batches in. doppel always keeps the producer's.").same_on_node(),
        stored("compression.zstd.level", Int(-131_072, 22), 3,
            "The level for recompressing with zstd.").same_on_node(),
        stored("delete.retention.ms", Long(0, LONG_MAX), DAY_MS,
            "How long compaction keeps a tombstone.")
            .node("log.cleaner.delete.retention.ms").copied(Always),
        stored("file.delete.delay.ms", Long(0, LONG_MAX), MINUTE_MS,
            "The wait before an expired segment's files go.").node("log.segment.delete.delay.ms"),
        stored("flush.messages", Long(0, LONG_MAX), LONG_MAX,
            "The records between forced syncs.").node("log.flush.interval.messages"),
        stored("flush.ms", Long(0, LONG_MAX), LONG_MAX,
            "The time between forced syncs.")
            .node("log.flush.interval.ms").node("log.flush.scheduler.interval.ms"),
        stored("follower.replication.throttled.replicas", REPLICAS, "",
            "The replicas that are throttled as followers.").copied(Never),
        stored("index.interval.bytes", Int(0, INT_MAX), 4096,
            "The distance between index entries.").node("log.index.interval.bytes"),
        stored("leader.replication.throttled.replicas", REPLICAS, "",
            "The replicas that are throttled as leaders.").copied(Never),
        stored("local.retention.bytes", Long(-2, LONG_MAX), -2,
            "With tiered storage, the size kept on local disk.").node("log.local.retention.bytes"),
        stored("local.retention.ms", Long(-2, LONG_MAX), -2,
            "With tiered storage, the time kept on local disk.").node("log.local.retention.ms"),
        stored("max.compaction.lag.ms", Long(1, LONG_MAX), LONG_MAX,
            "The longest that a record waits for compaction.")
            .node("log.cleaner.max.compaction.lag.ms").copied(Always),
        stored("min.cleanable.dirty.ratio", Ratio, 0.5,
            "The uncompacted share of a log at which compaction starts.")
            .node("log.cleaner.min.cleanable.ratio").copied(Always),
        stored("min.compaction.lag.ms", Long(0, LONG_MAX), 0,
            "How long a record is safe from compaction.")
            .node("log.cleaner.min.compaction.lag.ms").copied(Always),
        stored("mirror.delete.delay.ms", Long(0, LONG_MAX), 0,
            "How long a mirror holds back the source's deletions.").copied(Never),
        stored("mirror.unclean.leader.election.enable", Boolean, true,
            "Whether a mirror follows a source that lost records in an election.").copied(Never),
        stored("min.insync.replicas", Int(1, INT_MAX), 1,
            "The in-sync replicas that a write with `acks=all` needs, up to the replica count.")
            .same_on_node().copied(Never),
        stored("preallocate", Boolean, false,
            "Whether a new segment takes its full size at once.").node("log.preallocate"),
        stored("remote.log.copy.disable", Boolean, false,
            "With tiered storage, whether uploads are suspended."),
        stored("remote.log.delete.on.disable", Boolean, false,
            "Whether turning tiered storage off deletes what it holds."),
        stored("remote.storage.enable", Boolean, false,
            "Whether the topic uses tiered storage."),
        stored("retention.bytes", Long(i64::MIN, LONG_MAX), -1,
            "The size that a partition is trimmed to. Below 0 means no limit.")
            .node("log.retention.bytes").copied(Always),
        stored("retention.ms", Long(-1, LONG_MAX), 7 * DAY_MS,
            "How long records are kept. -1 means for ever.")
            .node("log.retention.ms").node_in("log.retention.minutes", MINUTE_MS)
            .node_in("log.retention.hours", HOUR_MS).copied(Always),
        stored("segment.index.bytes", Int(0, INT_MAX), 10 << 20,
            "The largest index of a segment.").node("log.index.size.max.bytes"),
        stored("segment.jitter.ms", Long(0, LONG_MAX), 0,
            "The most that is taken off `segment.ms` at random.")
            .node("log.roll.jitter.ms").node_in("log.roll.jitter.hours", HOUR_MS),
        stored("unclean.leader.election.enable", Boolean, false,
            "Whether a replica that is behind may become leader.").same_on_node().copied(Never),
    ]
}
