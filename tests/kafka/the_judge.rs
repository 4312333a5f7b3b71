//! The comparison that the other tests rely on, tried on Kafka alone.

use serde_json::json;

use crate::peer::{Java, Logs, Record, difference, fixture, shared};

#[test]
fn the_comparison_sees_one_byte_a_topic_id_a_log_start_and_a_missing_batch() {
    let kafka = shared::cluster();
    let (java, cluster) = (Java::start(), kafka.bootstrap());
    // Without producer IDs and clocks, equal records make equal batches.
    let producer = java.producer(&cluster, json!({"enable.idempotence": false}));
    let write = |topic, values: &[&str]| {
        java.create_assigned(&cluster, topic, &[vec![1]], json!({"retention.ms": -1}));
        for value in values {
            let mut record = Record::new(0, *value);
            record.timestamp = Some(1000);
            producer.send(topic, &[record]);
        }
        java.logs(&cluster, topic)
    };
    let original = write("judge-original", &["a", "b", "c"]);
    let twin = write("judge-twin", &["a", "b", "c"]);
    let altered = write("judge-altered", &["a", "B", "c"]);
    let shorter = write("judge-shorter", &["a", "b"]);
    java.delete_records(&cluster, ("judge-twin", 0), 1);
    let trimmed = java.logs(&cluster, "judge-twin");

    let apart_from_the_id = |other: &Logs| {
        let mut other = other.clone();
        other.topic_id.clone_from(&original.topic_id);
        difference(&original, &other)
    };
    assert!(difference(&original, &twin).unwrap().contains("topic IDs"));
    assert_eq!(apart_from_the_id(&twin), None);
    assert!(
        apart_from_the_id(&altered)
            .unwrap()
            .contains("base_offset: 1")
    );
    assert!(
        apart_from_the_id(&shorter)
            .unwrap()
            .contains("(0..3, 0..2)")
    );
    assert!(
        apart_from_the_id(&trimmed)
            .unwrap()
            .contains("(0..3, 1..3)")
    );
}

#[test]
fn the_reader_gets_every_byte_of_kafkas_segment_files() {
    let kafka = shared::cluster();
    let java = Java::start();
    for topic in [fixture::CODECS_TOPIC, fixture::COMPACTED, fixture::HUGE] {
        let batches = &java.logs(&kafka.bootstrap(), topic).partitions[0].batches;
        let files = crate::rig::segment::list(&kafka.log_dir(1), topic, 0);
        let stored: u64 = files.iter().map(|f| f.metadata().unwrap().len()).sum();
        assert_eq!(batches.iter().map(|b| b.bytes as u64).sum::<u64>(), stored);
        assert!(batches.iter().all(|batch| batch.valid_crc));
    }
}
