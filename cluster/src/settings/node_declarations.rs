//! The settings of a node.

use std::sync::LazyLock;

use doppel_runtime::limits::{PARTITIONS, POOL_MIN_BYTES, REQUEST_BYTES, SHARDS};

use super::cpu_list::{self, CPUS};
use super::declaration::Kind::{self, Boolean, Form, Int, Long, Short};
use super::declaration::{INT_MAX, LONG_MAX, RATE, Setting, TEXT, items};
use super::topic_declarations::TOPIC;
use super::{
    ValueType, cleaner, connections, controller, follower, group, leader, listeners, quorum,
    transaction,
};

/// The greatest `shard.memory.bytes`.
const POOL_MAX_BYTES: i64 = 1 << 40;

pub(super) const THROTTLED_RATE: &str = "mirror.replication.throttled.rate";

const LISTENERS: Kind = Form(
    ValueType::List,
    "NAME://host:port, such as PLAINTEXT://localhost:9092",
    |text| listeners::parse_list(text).is_some(),
);
const PROTOCOL_MAP: Kind = Form(
    ValueType::String,
    "a list of NAME:PROTOCOL, such as CLIENT:PLAINTEXT",
    |text| listeners::parse_protocol_map(text).is_some(),
);
const FOLDER: Kind = Form(ValueType::String, "a path", |text| {
    items(text).next().is_some() && !text.contains(char::is_control)
});
const CPU_LIST: Kind = Form(
    ValueType::String,
    "CPU numbers below 1024, each once, such as 0-3,8",
    |text| cpu_list::parse(text).is_some(),
);
const REPLICAS: Kind = Short(1, i16::MAX as i64);

/// The node's own settings, then its defaults for topics.
pub(super) static NODE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let topic_defaults = TOPIC.iter().flat_map(|setting| setting.node_settings());
    own_settings().into_iter().chain(topic_defaults).collect()
});

pub(super) fn own_settings() -> Vec<Setting> {
    let parts = [
        declarations(),
        super::http::declarations(),
        quorum::declarations(),
        controller::declarations(),
        leader::declarations(),
        follower::declarations(),
        connections::declarations(),
        group::declarations(),
        super::share::declarations(),
        transaction::declarations(),
        cleaner::declarations(),
        super::scrub::declarations(),
        super::security::node_declarations(),
        super::authorizer::declarations(),
        super::seed_users::declarations(),
    ];
    parts.concat()
}

#[rustfmt::skip]
fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("node.id", Int(0, INT_MAX), 1,
            "This node's ID."),
        Setting::optional("broker.id", Int(-1, INT_MAX),
            "The older name of `node.id`. If both are set they must agree. -1 means not set."),
        Setting::new("listeners", LISTENERS, "PLAINTEXT://localhost:9092",
            "Where clients connect: one or more listeners. An empty host means all interfaces, \
             and port 0 a free port. In a cluster, one may be the controller listener."),
        Setting::optional("advertised.listeners", LISTENERS,
            "The addresses that each listener's clients are told to use. Left out, it is the listener's, with this \
             machine's host name in place of all interfaces. Port 0 means the port that was bound."),
        Setting::optional("listener.security.protocol.map", PROTOCOL_MAP,
            "The protocol of each listener that is not named after one: PLAINTEXT, SSL, SASL_PLAINTEXT or \
             SASL_SSL."),
        Setting::optional("log.dirs", FOLDER,
            "The data folders, one for each disk, split at commas. Left out, it is `log.dir`."),
        Setting::new("log.dir", FOLDER, "./doppel-data",
            "The data folder, unless `log.dirs` is set."),
        Setting::optional("broker.rack", TEXT,
            "The rack that Metadata reports for this node."),
        Setting::optional("shards", Int(1, SHARDS as i64),
            "The threads that own partitions. Left out, it follows from the CPUs."),
        Setting::optional("shards.cpus", CPU_LIST,
            "The CPUs that shards run on. Left out, they come from those that the process may use."),
        Setting::optional("control.cpu", Int(0, CPUS as i64 - 1),
            "A CPU for the control core. Left out, it gets its own if there are four or more."),
        Setting::new("shards.pin", Boolean, true,
            "Whether each thread is pinned to its CPU. Turn it off where CPUs are shared."),
        Setting::new("shard.memory.bytes", Long(POOL_MIN_BYTES as i64, POOL_MAX_BYTES), 64 << 20,
            "The size of each shard's buffer pool."),
        Setting::new("shard.write.queue.bytes", Int(128 << 10, 64 << 20), 1 << 20,
            "The large writes that a shard has with one disk at once, while that disk also takes \
             live records. Those wait behind no more than this. At other times it is 16 times as much."),
        Setting::new("socket.request.max.bytes", Int(1, INT_MAX), REQUEST_BYTES,
            "The largest request. A larger one closes its connection."),
        Setting::optional("max.connections", Int(0, INT_MAX),
            "The most client connections at once. Left out, only the open-file limit bounds them."),
        Setting::new("connections.max.idle.ms", Long(-1, LONG_MAX), 600_000,
            "How long a silent client connection stays open. -1 means for ever."),
        Setting::new("num.partitions", Int(1, PARTITIONS as i64), 1,
            "The partitions of a topic that is created without a count."),
        Setting::new("default.replication.factor", REPLICAS, 1,
            "The replicas of a topic that is created without a count. It cannot be above the node count."),
        Setting::new("auto.create.topics.enable", Boolean, true,
            "Whether a topic is created when a client asks for its metadata and allows that. A name \
             that a running mirror selects never is."),
        Setting::new("delete.topic.enable", Boolean, true,
            "Whether topics can be deleted."),
        Setting::new("max.request.partition.size.limit", Int(1, INT_MAX), 2000,
            "The most partitions in one DescribeTopicPartitions response. Clients ask for the rest."),
        Setting::new("mirror.num.replica.fetchers", Int(1, 64), 1,
            "The fetchers, each with a connection, for each shard, mirror and source broker."),
        Setting::new("mirror.metadata.refresh.interval.ms", Long(1, INT_MAX), 60_000,
            "How often a mirror looks for new topics, partitions and topic settings at its source."),
        Setting::new("mirror.group.offset.sync.interval.ms", Long(1, INT_MAX), 5000,
            "How often a mirror syncs the offsets of its source's groups."),
        Setting::optional(THROTTLED_RATE, RATE,
            "The most bytes a second that the node's mirrors fetch together, for the replicas in \
             each topic's `mirror.replication.throttled.replicas`. It can be changed at run time."),
        Setting::new("mirror.failed.retry.initial.backoff.ms", Long(1, INT_MAX), 100,
            "The wait before a mirrored partition's first retry after an error."),
        Setting::new("mirror.failed.retry.max.backoff.ms", Long(1, INT_MAX), 300_000,
            "The longest wait between those retries."),
        Setting::new("mirror.failed.retry.max.attempts", Int(0, INT_MAX), 20,
            "The retries before the partition stays in FAILED. An unreachable source does not count."),
        Setting::new("mirror.state.topic.num.partitions", Int(1, 1000), 50,
            "The partitions of `__mirror_state`. It applies when that topic is created."),
        Setting::new("mirror.state.topic.replication.factor", REPLICAS, 3,
            "The replicas of `__mirror_state`, or the node count if that is lower."),
    ]
}
