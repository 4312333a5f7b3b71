//! librdkafka copies a topic exactly once, in a group and in transactions, while nodes fail.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::*;
use crate::rig::{PATIENCE, count};

const PARTITIONS: i32 = 3;
const POLL: Duration = Duration::from_millis(20);
/// The copier's group and transactional ID.
const COPIER: &str = "copier";

type Writer = ThreadedProducer<Telling>;

/// Adds the client's log to a failed test's output.
struct Telling;

impl ClientContext for Telling {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        eprintln!("{facility}: {message}");
    }
}

impl ProducerContext for Telling {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

fn config(cluster: &Cluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("reconnect.backoff.max.ms", "200")
        .set("topic.metadata.refresh.interval.ms", "500")
        .set("socket.timeout.ms", "5000");
    config
}

fn reader(config: &ClientConfig, group: &str) -> BaseConsumer {
    (config.clone())
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_committed")
        .set("fetch.wait.max.ms", "20")
        .set("fetch.error.backoff.ms", "50")
        .create()
        .unwrap()
}

/// The number in the next record. Errors are of connections, which the client mends by itself.
fn next(reader: &BaseConsumer) -> Option<(usize, i32, i64)> {
    let message = reader.poll(POLL)?.ok()?;
    let number = usize::from_be_bytes(message.payload().unwrap().try_into().unwrap());
    Some((number, message.partition(), message.offset()))
}

fn send(writer: &Writer, topic: &str, partition: i32, number: usize) {
    let value = number.to_be_bytes();
    let record = BaseRecord::<(), _>::to(topic).partition(partition);
    writer.send(record.payload(&value[..])).unwrap();
}

/// Repeats what librdkafka says may be repeated.
#[track_caller]
fn insist(mut call: impl FnMut() -> KafkaResult<()>) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call() {
            Err(KafkaError::Transaction(error))
                if error.is_retriable() && Instant::now() < deadline => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// Each record goes to every partition, after an aborted attempt now and then. No transaction may fail, and the
/// member must keep its place.
fn copy(config: &ClientConfig, copied: &AtomicUsize, is_over: &AtomicBool) {
    let input: Writer = config
        .clone()
        .set("enable.idempotence", "true")
        .create_with_context(Telling)
        .unwrap();
    let output: Writer = config
        .clone()
        .set("transactional.id", COPIER)
        .create_with_context(Telling)
        .unwrap();
    let reader = reader(config, COPIER);
    reader.subscribe(&["in"]).unwrap();
    insist(|| output.init_transactions(PATIENCE));
    while !is_over.load(SeqCst) {
        let wanted = copied.load(SeqCst);
        send(&input, "in", wanted as i32 % PARTITIONS, wanted);
        let (number, partition, offset) = eventually("the record is read", || {
            next(&reader).ok_or_else(|| anyhow::anyhow!("none"))
        });
        assert_eq!(number, wanted);
        if number % 3 == 0 {
            output.begin_transaction().unwrap();
            send(&output, "out", partition, usize::MAX);
            output.flush(PATIENCE).unwrap();
            insist(|| output.abort_transaction(PATIENCE));
        }
        output.begin_transaction().unwrap();
        (0..PARTITIONS).for_each(|partition| send(&output, "out", partition, number));
        let mut offsets = TopicPartitionList::new();
        (offsets.add_partition_offset("in", partition, Offset::Offset(offset + 1))).unwrap();
        insist(|| output.commit_transaction(PATIENCE));
        // Not in the transaction: librdkafka 2.16 keeps a dead coordinator for those, and may never ask again
        // (confluentinc/librdkafka#5511).
        eventually("the member's offset is taken", || {
            Ok(reader.commit(&offsets, CommitMode::Sync)?)
        });
        copied.store(number + 1, SeqCst);
    }
}

/// Ends the copying, also when the test fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn librdkafka_copies_exactly_once_while_its_coordinators_are_killed_frozen_and_restarted() {
    let mut cluster = Cluster::start_with(3, |_, node| alert(node));
    create_internal_topics(&cluster);
    for topic in ["in", "out"] {
        create(&cluster, topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    }
    let (config, copied, is_over) = (
        config(&cluster),
        AtomicUsize::new(0),
        AtomicBool::new(false),
    );
    thread::scope(|scope| {
        let (copier, _ending) = (
            scope.spawn(|| copy(&config, &copied, &is_over)),
            Ending(&is_over),
        );
        let go_on = || {
            let before = copied.load(SeqCst);
            eventually("the copy goes on", || {
                assert!(!copier.is_finished());
                ensure!(copied.load(SeqCst) >= before + 4);
                Ok(())
            });
        };
        go_on();
        for round in 0..count(1, 12) {
            let victim = cluster.coordinator(1, 1 - round as i8 % 2, COPIER);
            match round % 3 {
                0 => cluster[victim].kill().unwrap(),
                1 => cluster[victim].freeze().unwrap(),
                _ => cluster[victim].terminate().unwrap(),
            }
            go_on();
            match round % 3 {
                1 => cluster[victim].thaw().unwrap(),
                _ => cluster[victim].restart().unwrap(),
            }
            cluster.await_nodes(1..=3);
            for topic in [OFFSETS, TRANSACTIONS, "in", "out"] {
                cluster.await_partitions(victim, topic, |it| it.isr_nodes.len() == 3);
            }
            go_on();
        }
    });

    let (copied, reader) = (copied.into_inner(), reader(&config, "checker"));
    let mut all = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        all.add_partition_offset("out", partition, Offset::Beginning)
            .unwrap();
    }
    reader.assign(&all).unwrap();
    let mut read = [const { Vec::new() }; PARTITIONS as usize];
    eventually("the last record is read everywhere", || {
        while let Some((number, partition, _)) = next(&reader) {
            read[partition as usize].push(number);
        }
        ensure!(read.iter().all(|it| it.contains(&(copied - 1))), "{read:?}");
        Ok(())
    });
    assert_eq!(read, [(); 3].map(|()| Vec::from_iter(0..copied)));
    let ends = [0, 1, 2].map(|partition| (partition..copied).step_by(3).count() as i64);
    await_offsets(&cluster, 1, COPIER, &ends);
}
