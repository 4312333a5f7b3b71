//! A mirror of a healthy three-broker cluster.

use std::path::Path;

use doppel_harness::kafka::run_tool;
use serde_json::{Value, json};

use crate::peer::{Batch, Isolation, Java, assert_mirrored, difference, fixture, records, shared};
use crate::rig::{Doppel, segment};

/// A node that has caught up with the fixture.
pub fn mirror_fixture(java: &Java, source: &str) -> Doppel {
    let doppel = Doppel::start();
    doppel.mirror("dr", source, fixture::PATTERN);
    for topic in fixture::TOPICS {
        assert_mirrored(java, source, &doppel, topic);
    }
    doppel
}

#[test]
fn every_batch_equals_the_sources_with_its_offsets_and_topic_id() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let mut doppel = mirror_fixture(&java, &source);

    let partitions = doppel.wait_for("dr", "the lag is 0", |p| p.lag == Some(0));
    assert!(partitions.iter().all(|p| p.state == "MIRRORING"));
    assert!(partitions.iter().all(|p| p.missed_ranges.is_empty()));
    assert!((0..3).all(|shard| partitions.iter().any(|p| p.shard == shard)));
    doppel.cli("mirror verify dr").succeeds();

    // Now the batches come from the disk, not from memory.
    doppel.terminate().unwrap();
    doppel.restart().unwrap();
    for topic in fixture::TOPICS {
        let copy = assert_mirrored(&java, &source, &doppel, topic);
        assert_eq!(
            copy.topic_id,
            Some(java.describe_topic(&source, topic).unwrap().id)
        );
    }
}

#[test]
fn a_mirror_of_the_mirror_equals_kafka_too() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let middle = mirror_fixture(&java, &source);
    let last = Doppel::start();
    last.mirror("chain", middle.address(), fixture::PATTERN);
    for topic in fixture::TOPICS {
        assert_mirrored(&java, &source, &last, topic);
    }
}

#[test]
fn the_java_consumer_reads_the_same_records_in_both_isolation_levels() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let doppel = mirror_fixture(&java, &source);
    for isolation in Isolation::BOTH {
        for topic in fixture::TOPICS {
            let there = java.consume(&source, topic, isolation);
            let here = java.consume(doppel.address(), topic, isolation);
            assert!(!there.is_empty());
            let unequal = there.iter().zip(&here).find(|(a, b)| a != b);
            assert_eq!(unequal, None, "{topic}, {isolation:?}");
            assert_eq!(there.len(), here.len(), "{topic}, {isolation:?}");
        }
        let values = java.values(doppel.address(), fixture::TRANSACTIONS, isolation);
        let has = |prefix| values.iter().any(|value| value.starts_with(prefix));
        assert!(has("committed") && has("plain"));
        assert_eq!(has("aborted"), isolation == Isolation::Uncommitted);
    }
}

#[test]
fn dump_log_segments_accepts_sealed_segments() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let mut doppel = mirror_fixture(&java, &source);
    doppel.terminate().unwrap();
    for topic in [fixture::CODECS_TOPIC, fixture::TRANSACTIONS] {
        let batches = &java.logs(&source, topic).partitions[0].batches;
        // Kafka's own files show that the check asks for the right thing.
        assert_dumps(&kafka.log_dir(1), topic, batches);
        assert_dumps(doppel.data_dir(), topic, batches);
    }
}

/// The tool exits with 0 whatever it finds, so this reads what it prints.
pub fn assert_dumps(log_dir: &Path, topic: &str, batches: &[Batch]) {
    let mut sealed = segment::list(log_dir, topic, 0);
    let active = sealed.pop().unwrap();
    assert!(sealed.len() >= 2, "{topic} did not roll: {sealed:?}");
    let files: Vec<_> = sealed.iter().map(|path| path.to_str().unwrap()).collect();
    let args = ["--deep-iteration", "--files", &files.join(",")];
    let dump = run_tool("kafka.tools.DumpLogSegments", &args).unwrap();

    // The tool lists compaction's holes, as it does in Kafka's own files.
    let has_holes = batches
        .iter()
        .any(|b| b.records <= b.last_offset - b.base_offset);
    let mut dumped = Vec::new();
    let mut record_count = 0;
    for line in dump.lines() {
        if let Some(rest) = line.strip_prefix("baseOffset: ") {
            assert!(line.ends_with("isvalid: true"), "{line}");
            dumped.push(rest.split(' ').next().unwrap().parse::<i64>().unwrap());
        } else if line.starts_with("| offset: ") {
            record_count += 1;
        } else {
            let heading = line.starts_with("Dumping ") || line.starts_with("Log starting offset");
            let hole =
                line.starts_with("Non-consecutive offsets") || line.contains(" is followed by ");
            assert!(
                heading || (hole && has_holes),
                "DumpLogSegments complains: {line}"
            );
        }
    }
    let end: i64 = active
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    let expected = || batches.iter().filter(|batch| batch.base_offset < end);
    assert_eq!(
        dumped,
        expected().map(|b| b.base_offset).collect::<Vec<_>>()
    );
    assert_eq!(record_count, expected().map(|b| b.records).sum::<i64>());
}

#[test]
fn verify_and_the_java_reader_both_name_the_offset_of_one_changed_byte() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, "one-byte", 1, json!({}));
    let producer = java.producer(&source, json!({}));
    for count in [4321, 1, 100] {
        producer.send("one-byte", &records(0, "value", count, 0));
    }
    let mut doppel = Doppel::start();
    doppel.mirror("dr", &source, "one-byte");
    let original = assert_mirrored(&java, &source, &doppel, "one-byte");
    doppel.cli("mirror verify dr").succeeds();

    doppel.terminate().unwrap();
    segment::edit_batch(
        doppel.data_dir(),
        "one-byte",
        4321,
        segment::flip_value_byte,
    );
    doppel.restart().unwrap();

    let report = doppel.cli("mirror verify dr").exits(1);
    assert!(report.stdout.contains("4321"), "{report:#?}");
    let report: Value = doppel.cli("mirror verify dr --json").exits(1).json();
    assert_eq!(report[0]["difference"]["offset"], 4321);
    let seen = difference(&original, &java.logs(doppel.address(), "one-byte"));
    assert!(seen.unwrap().contains("base_offset: 4321"));
}

#[test]
fn the_mirror_follows_a_leader_from_broker_to_broker() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, "wandering", 1, json!({}));
    let doppel = Doppel::start();
    // One address is enough to find the other brokers.
    doppel.mirror("dr", source.split(',').next().unwrap(), "wandering");
    let producer = java.producer(&source, json!({}));
    for leader in [2, 3, 1, 3] {
        java.move_leader(&source, ("wandering", 0), leader);
        producer.send("wandering", &records(0, "moved", 10, 0));
        assert_mirrored(&java, &source, &doppel, "wandering");
    }
    let copy = java.logs(doppel.address(), "wandering");
    let epochs: Vec<_> = copy.batches().map(|batch| batch.leader_epoch).collect();
    assert!(
        epochs.len() == 4 && epochs.is_sorted_by(|a, b| a < b),
        "{epochs:?}"
    );
}
