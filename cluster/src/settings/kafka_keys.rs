//! The names of Kafka's settings that doppel does not have, so that they can be told from typing
//! mistakes. Security settings are not here, since none is ignored.

pub(super) fn broker_keys() -> impl Iterator<Item = &'static str> {
    BROKER.split_ascii_whitespace()
}

pub(super) fn is_broker_key(key: &str) -> bool {
    BROKER_FAMILIES.iter().any(|prefix| key.starts_with(prefix)) || broker_keys().any(|k| k == key)
}

pub(super) fn client_keys() -> impl Iterator<Item = &'static str> {
    CLIENT.split_ascii_whitespace()
}

pub(super) fn is_client_key(key: &str) -> bool {
    key.starts_with("config.providers.") || client_keys().any(|known| known == key)
}

/// Prefixes under which no key applies. Some are open-ended, because plug-ins add to them.
const BROKER_FAMILIES: &[&str] = &[
    "config.providers.",
    "confluent.",
    "group.consumer.",
    "group.share.",
    "group.streams.",
    "internal.metadata.",
    "listener.name.",
    "password.encoder.",
    "remote.log.",
    "rlmm.config.",
    "rsm.config.",
    "share.coordinator.",
    "zookeeper.",
];

const BROKER: &str = "
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    advertised.host.name advertised.port alter.log.dirs.replication.quota.window.num
    alter.log.dirs.replication.quota.window.size.seconds auto.include.jmx.reporter
    background.threads
    broker.id.generation.enable client.quota.callback.class
    config.providers
    control.plane.listener.name controlled.shutdown.max.retries
    controlled.shutdown.retry.backoff.ms controller.performance.always.log.threshold.ms
    controller.performance.sample.period.ms controller.quorum.append.linger.ms
    controller.quorum.auto.join.enable controller.quorum.bootstrap.servers
    controller.quorum.election.backoff.max.ms
    controller.quorum.retry.backoff.ms controller.socket.timeout.ms
    delegation.token.expiry.check.interval.ms delegation.token.expiry.time.ms
    delegation.token.max.lifetime.ms delete.records.purgatory.purge.interval.requests
    early.start.listeners eligible.leader.replicas.enable fetch.max.bytes
    fetch.purgatory.purge.interval.requests
    group.coordinator.append.linger.ms group.coordinator.new.enable
    group.coordinator.rebalance.protocols group.coordinator.threads host.name
    initial.broker.registration.timeout.ms inter.broker.protocol.version
    kafka.csv.metrics.dir kafka.csv.metrics.reporter.enabled kafka.metrics.polling.interval.secs
    kafka.metrics.reporters
    leader.imbalance.per.broker.percentage
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.threads
    log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.message.downconversion.enable
    log.message.format.version log.message.timestamp.difference.max.ms max.connection.creation.rate
    max.incremental.fetch.session.cache.slots metadata.log.dir
    metadata.log.max.snapshot.interval.ms
    metadata.log.segment.bytes metadata.log.segment.min.bytes metadata.log.segment.ms
    metadata.max.idle.interval.ms metadata.max.retention.bytes metadata.max.retention.ms
    metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms
    num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads offsets.commit.required.acks
    offsets.load.buffer.size offsets.topic.compression.codec
    port process.roles producer.purgatory.purge.interval.requests
    queued.max.request.bytes queued.max.requests quota.consumer.default quota.producer.default
    remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms
    replica.alter.log.dirs.io.max.bytes.per.second replica.high.watermark.checkpoint.interval.ms
    replication.quota.window.num
    replication.quota.window.size.seconds request.timeout.ms reserved.broker.max.id
    security.protocol server.max.startup.time.ms
    share.fetch.purgatory.purge.interval.requests socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes
    socket.send.buffer.bytes telemetry.max.bytes
    transaction.abort.timed.out.transaction.cleanup.interval.ms
    transaction.remove.expired.transaction.cleanup.interval.ms
    transaction.state.log.load.buffer.size
    transaction.two.phase.commit.enable
    unclean.leader.election.interval.ms unstable.api.versions.enable
";

const CLIENT: &str = "
    acks allow.auto.create.topics auto.commit.interval.ms auto.include.jmx.reporter
    auto.offset.reset batch.size bootstrap.controllers bootstrap.servers buffer.memory check.crcs
    client.dns.lookup client.id client.rack compression.gzip.level compression.lz4.level
    compression.type compression.zstd.level config.providers connections.max.idle.ms
    default.api.timeout.ms delivery.timeout.ms enable.auto.commit enable.idempotence
    enable.metrics.push exclude.internal.topics fetch.max.bytes fetch.max.wait.ms fetch.min.bytes
    group.id group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms
    interceptor.classes internal.leave.group.on.close
    internal.throw.on.fetch.stable.offset.unsupported isolation.level key.deserializer
    key.serializer linger.ms max.block.ms max.in.flight.requests.per.connection
    max.partition.fetch.bytes max.poll.interval.ms max.poll.records max.request.size
    metadata.max.age.ms metadata.max.idle.ms metadata.recovery.rebootstrap.trigger.ms
    metadata.recovery.strategy metric.reporters metrics.num.samples metrics.recording.level
    metrics.sample.window.ms partition.assignment.strategy partitioner.adaptive.partitioning.enable
    partitioner.availability.timeout.ms partitioner.class partitioner.ignore.keys
    receive.buffer.bytes reconnect.backoff.max.ms reconnect.backoff.ms request.timeout.ms retries
    retry.backoff.max.ms retry.backoff.ms security.protocol send.buffer.bytes session.timeout.ms
    share.acknowledgement.mode socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms transaction.timeout.ms transaction.two.phase.commit.enable
    transactional.id value.deserializer value.serializer
";
