//! The peers' settings. docs/comparison.md gives the reason for each.

use std::collections::BTreeMap;

use doppel_harness::kafka::{Kafka, KafkaBuilder, Release};

use super::args::Setting;

const MIB: usize = 1024 * 1024;
/// Kafka's own default for `socket.send.buffer.bytes`.
pub const DEFAULT_SEND_BUFFER_BYTES: usize = 100 * 1024;
/// Fewer cannot keep a long link busy while each waits for its answer.
const FAR_CONNECTIONS: usize = 4;

/// For the source too.
const BROKER: &[(&str, &str)] = &[
    ("socket.send.buffer.bytes", "-1"),
    ("socket.receive.buffer.bytes", "-1"),
    // The rest make room for the next turn, and keep a broker still while it is not its turn.
    ("auto.create.topics.enable", "false"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "1"),
    ("log.segment.delete.delay.ms", "200"),
    ("log.initial.task.delay.ms", "0"),
    ("metadata.max.idle.interval.ms", "0"),
    ("initial.broker.registration.timeout.ms", "300000"),
];

const MIRROR_MAKER: &[(&str, &str)] = &[
    ("clusters", "source,target"),
    ("source->target.enabled", "true"),
    (
        "replication.policy.class",
        "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
    ),
    ("replication.factor", "1"),
    ("config.storage.replication.factor", "1"),
    ("offset.storage.replication.factor", "1"),
    ("status.storage.replication.factor", "1"),
    ("offset.storage.partitions", "1"),
    ("status.storage.partitions", "1"),
    ("plugin.discovery", "service_load"),
    ("target.plugin.discovery", "service_load"),
    ("emit.checkpoints.enabled", "false"),
    ("emit.heartbeats.enabled", "false"),
    ("emit.offset-syncs.enabled", "false"),
    ("sync.topic.acls.enabled", "false"),
    ("sync.topic.configs.enabled", "false"),
    ("source.consumer.max.poll.records", "5000"),
    ("source.consumer.receive.buffer.bytes", "-1"),
    ("target.producer.send.buffer.bytes", "-1"),
    ("target.producer.enable.idempotence", "true"),
    ("target.producer.max.in.flight.requests.per.connection", "5"),
    ("target.producer.max.request.size", "8388608"),
    ("target.producer.buffer.memory", "67108864"),
];

/// What the peers are tuned for.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub cpus: usize,
    pub far: bool,
}

pub fn broker() -> KafkaBuilder {
    broker_of(Release::MAIN)
}

/// One that is never fenced, however busy it is.
pub fn broker_of(release: Release) -> KafkaBuilder {
    tuned(release).set("broker.session.timeout.ms", 120_000)
}

/// Brokers that all vote, and that find a failure with Kafka's default time-outs.
pub fn cluster_of(release: Release, brokers: usize) -> KafkaBuilder {
    tuned(release).brokers(brokers).all_vote()
}

fn tuned(release: Release) -> KafkaBuilder {
    let builder = Kafka::builder(release).production();
    (BROKER.iter()).fold(builder, |builder, (key, value)| builder.set(key, value))
}

pub fn overridden(builder: KafkaBuilder, settings: &[Setting]) -> KafkaBuilder {
    (settings.iter()).fold(builder, |builder, (key, value)| builder.set(key, value))
}

impl Conditions {
    /// The follower's fetchers, and the ceiling's connections.
    pub fn fetchers(self) -> usize {
        self.connections(2)
    }

    pub fn follower(self) -> KafkaBuilder {
        let (partition_bytes, response_bytes) = match self.far {
            true => (50 * MIB, 50 * MIB),
            false => (MIB, 10 * MIB),
        };
        broker()
            .set("num.replica.fetchers", self.fetchers())
            .set("replica.fetch.max.bytes", partition_bytes)
            .set("replica.fetch.response.max.bytes", response_bytes)
            .set("replica.socket.receive.buffer.bytes", -1)
            .set("replica.fetch.backoff.ms", 20)
    }

    /// For a backlog with that codec, or else for the least lag.
    pub fn mirror_maker(self, codec: Option<&str>) -> BTreeMap<String, String> {
        let (linger_ms, batch_bytes) = match codec {
            Some(_) => (50, MIB / 2),
            None => (0, 16 * 1024),
        };
        let numbers = [
            ("tasks.max", self.connections(1)),
            ("source.consumer.max.partition.fetch.bytes", 8 * MIB),
            ("source.consumer.fetch.max.bytes", 16 * MIB),
            ("target.producer.linger.ms", linger_ms),
            ("target.producer.batch.size", batch_bytes),
        ];
        let codec = ("target.producer.compression.type", codec.unwrap_or("none"));
        let texts = MIRROR_MAKER.iter().copied().chain([codec]);
        let texts = texts.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let numbers = numbers.map(|(key, value)| (key.to_owned(), value.to_string()));
        texts.chain(numbers).collect()
    }

    fn connections(self, per_cpu: usize) -> usize {
        (self.cpus * per_cpu).max(if self.far { FAR_CONNECTIONS } else { 1 })
    }
}
