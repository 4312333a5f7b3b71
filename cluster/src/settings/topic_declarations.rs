//! The settings of a topic: all of Kafka 4.1's, and doppel's own.
//!
//! A few lower bounds are those of Kafka 2.1, so that any source's value can be copied.

use std::str::FromStr;
use std::sync::LazyLock;

use doppel_runtime::limits::{INDEX_BYTES, INDEX_INTERVAL_BYTES};

use super::ValueType;
use super::declaration::Kind::{self, AnyOf, Boolean, Form, Int, Long, OneOf, Ratio};
use super::declaration::{INT_MAX, LONG_MAX, Setting, items};

pub(super) const THROTTLED_REPLICAS: &str = "mirror.replication.throttled.replicas";
pub(super) const DELETE_DELAY: &str = "mirror.delete.delay.ms";
pub(super) const UNCLEAN_ELECTION: &str = "mirror.unclean.leader.election.enable";

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

pub(super) struct TopicSetting {
    pub setting: Setting,
    /// The node settings that give its default. The first that is set wins.
    pub node_keys: Vec<NodeKey>,
    pub copied: Copied,
    pub shortfall: Option<Shortfall>,
}

/// The values of Kafka's that doppel cannot honour.
pub(super) struct Shortfall {
    /// Takes a value in its canonical form.
    pub honours: fn(&str) -> bool,
    /// The cause, and the remedy.
    pub reason: &'static str,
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
            if self.setting.name == "retention.ms" {
                setting.kind = match key.scale {
                    1 => Form(
                        ValueType::Long,
                        DEFAULT_RETENTION,
                        is_default_retention::<i64>,
                    ),
                    _ => Form(
                        ValueType::Int,
                        DEFAULT_RETENTION,
                        is_default_retention::<i32>,
                    ),
                };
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

    fn only(self, honours: fn(&str) -> bool, reason: &'static str) -> Self {
        let shortfall = Some(Shortfall { honours, reason });
        Self { shortfall, ..self }
    }

    /// Why doppel cannot do what a well-formed value asks.
    pub(super) fn unmet(&self, value: &str) -> Option<&'static str> {
        let (shortfall, value) = (self.shortfall.as_ref()?, self.setting.check(value).ok()?);
        (!(shortfall.honours)(&value)).then_some(shortfall.reason)
    }
}

fn topic(name: &'static str, kind: Kind, default: impl ToString, help: &str) -> TopicSetting {
    let setting = Setting::new(name, kind, default, help);
    TopicSetting {
        setting,
        node_keys: Vec::new(),
        copied: Copied::IfOverridden,
        shortfall: None,
    }
}

const DEFAULT_RETENTION: &str = "-1 to keep records for ever, or a whole number from 1 up";

/// As in Kafka, 0 is refused. Whoever means "no limit" by it would lose every topic's records.
fn is_default_retention<N: FromStr + Into<i64>>(text: &str) -> bool {
    text.parse::<N>()
        .is_ok_and(|time| matches!(time.into(), -1 | 1..))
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
        topic("cleanup.policy", AnyOf(&["compact", "delete"]), "delete",
            "With `delete`, retention removes old segments. With `compact`, only the last record of \
             each key stays, and a produced record must have a key.")
            .node("log.cleanup.policy").copied(Always),
        topic("max.message.bytes", Int(0, INT_MAX), 1_048_588,
            "The largest batch that a producer may write. Mirrored batches are exempt.")
            .node("message.max.bytes").copied(Always),
        topic("message.timestamp.after.max.ms", Long(0, LONG_MAX), HOUR_MS,
            "How far ahead of the node's clock a produced record's own time may be.")
            .node("log.message.timestamp.after.max.ms").copied(Always),
        topic("message.timestamp.before.max.ms", Long(0, LONG_MAX), LONG_MAX,
            "How far behind the node's clock a produced record's own time may be.")
            .node("log.message.timestamp.before.max.ms").copied(Always),
        topic("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
            "Whether a produced record keeps its own time or gets the node's.")
            .node("log.message.timestamp.type").copied(Always),
        topic(THROTTLED_REPLICAS, REPLICAS, "*",
            "The replicas whose mirror traffic counts towards the node's \
             `mirror.replication.throttled.rate`. Empty means none.").copied(Never),
        topic("segment.bytes", Int(14, INT_MAX), 1 << 30,
            "The size at which a new segment starts.")
            .node("log.segment.bytes").copied(Always),
        topic("segment.ms", Long(1, LONG_MAX), 7 * DAY_MS,
            "The age at which a new segment starts.")
            .node("log.roll.ms").node_in("log.roll.hours", HOUR_MS).copied(Always),
        topic("compression.gzip.level", GZIP_LEVEL, -1,
            "The level for recompressing with gzip.").same_on_node(),
        topic("compression.lz4.level", Int(1, 17), 9,
            "The level for recompressing with lz4. doppel has one, which is Kafka's 9, and no other \
             can be set.").same_on_node()
            .only(|level| level == "9", "doppel has only the fast lz4 compressor; use 9, or zstd"),
        topic("compression.type", CODECS, "producer",
            "The codec to store produced batches in. Mirrored batches keep the source's.").same_on_node(),
        topic("compression.zstd.level", Int(-131_072, 22), 3,
            "The level for recompressing with zstd.").same_on_node(),
        topic("delete.retention.ms", Long(0, LONG_MAX), DAY_MS,
            "How long compaction keeps a tombstone.")
            .node("log.cleaner.delete.retention.ms").copied(Always),
        topic("file.delete.delay.ms", Long(0, LONG_MAX), MINUTE_MS,
            "The grace for reads of a removed segment. doppel needs none: its files go as soon as \
             the reads under way have ended.").node("log.segment.delete.delay.ms"),
        topic("flush.messages", Long(0, LONG_MAX), LONG_MAX,
            "A produced batch is synced at once if it leaves this many records unsynced.")
            .node("log.flush.interval.messages"),
        topic("flush.ms", Long(0, LONG_MAX), LONG_MAX,
            "How long a produced batch may wait for its sync, which never waits over 100 ms. Below \
             that, it is synced at once.")
            .node("log.flush.interval.ms").node("log.flush.scheduler.interval.ms"),
        topic("follower.replication.throttled.replicas", REPLICAS, "",
            "The replicas that `follower.replication.throttled.rate` holds back while they are out \
             of sync.")
            .copied(Never),
        topic("index.interval.bytes", Int(0, INT_MAX), 4096,
            "The least distance between index entries. doppel's are 32768 bytes or more apart, and \
             no more can be set.").node("log.index.interval.bytes")
            .only(|bytes| bytes.parse().is_ok_and(|bytes: usize| bytes <= INDEX_INTERVAL_BYTES),
                "doppel spaces index entries by itself; use 32768 or less"),
        topic("leader.replication.throttled.replicas", REPLICAS, "",
            "The replicas, as `partition:node` or `*`, that send to followers which are not in sync \
             at no more than their node's `leader.replication.throttled.rate`.")
            .copied(Never),
        topic("local.retention.bytes", Long(-2, LONG_MAX), -2,
            "With tiered storage, the size kept on local disk. Unused without it, as in Kafka.")
            .node("log.local.retention.bytes"),
        topic("local.retention.ms", Long(-2, LONG_MAX), -2,
            "With tiered storage, the time kept on local disk. Unused without it, as in Kafka.")
            .node("log.local.retention.ms"),
        topic("max.compaction.lag.ms", Long(1, LONG_MAX), LONG_MAX,
            "The longest that a record waits for compaction.")
            .node("log.cleaner.max.compaction.lag.ms").copied(Always),
        topic("min.cleanable.dirty.ratio", Ratio, 0.5,
            "The uncompacted share of a log at which compaction starts.")
            .node("log.cleaner.min.cleanable.ratio").copied(Always),
        topic("min.compaction.lag.ms", Long(0, LONG_MAX), 0,
            "How long a record is safe from compaction.")
            .node("log.cleaner.min.compaction.lag.ms").copied(Always),
        topic(DELETE_DELAY, Long(0, LONG_MAX), 0,
            "How long a mirror holds back a move of the source's log start, and a change of the \
             source's settings that would remove records sooner. Left out, it is the mirror's.")
            .copied(Never),
        topic(UNCLEAN_ELECTION, Boolean, true,
            "Whether a mirror cuts its log to follow a source that lost records in an election. With \
             `false` the partition fails instead. Left out, it is the mirror's.").copied(Never),
        topic("min.insync.replicas", Int(1, INT_MAX), 1,
            "The in-sync replicas that a write with `acks=all` needs, up to the replica count.")
            .same_on_node().copied(Never),
        topic("preallocate", Boolean, false,
            "Whether a new segment takes its full size at once. Only `false` can be set.")
            .node("log.preallocate").only(|on| on == "false",
                "doppel sets space aside by a log's rate, not a segment at a time; use false"),
        topic("remote.log.copy.disable", Boolean, false,
            "With tiered storage, whether uploads are suspended. Unused without it, as in Kafka."),
        topic("remote.log.delete.on.disable", Boolean, false,
            "Whether turning tiered storage off deletes what it holds. Unused without it, as in Kafka."),
        topic("remote.storage.enable", Boolean, false,
            "Whether the topic uses tiered storage. Only `false` can be set.")
            .only(|on| on == "false", "doppel has no tiered storage; use false"),
        topic("retention.bytes", Long(i64::MIN, LONG_MAX), -1,
            "The size that a partition is trimmed to. Below 0 means no limit.")
            .node("log.retention.bytes").copied(Always),
        topic("retention.ms", Long(-1, LONG_MAX), 7 * DAY_MS,
            "How long records are kept. -1 means for ever. The node settings cannot be 0.")
            .node("log.retention.ms").node_in("log.retention.minutes", MINUTE_MS)
            .node_in("log.retention.hours", HOUR_MS).copied(Always),
        topic("segment.index.bytes", Int(0, INT_MAX), 10 << 20,
            "The largest index of a segment. doppel's stay within 98304 bytes, and no less can be set.")
            .node("log.index.size.max.bytes")
            .only(|bytes| bytes.parse().is_ok_and(|bytes: usize| bytes >= INDEX_BYTES),
                "an index never makes a segment roll in doppel; use 98304 or more, and segment.bytes"),
        topic("segment.jitter.ms", Long(0, LONG_MAX), 0,
            "The most that is taken off `segment.ms` at random.")
            .node("log.roll.jitter.ms").node_in("log.roll.jitter.hours", HOUR_MS),
        topic("unclean.leader.election.enable", Boolean, false,
            "Whether a replica that is behind becomes leader when none that is in sync is alive. \
             The records that it lacks are lost.")
            .same_on_node().copied(Never),
    ]
}
