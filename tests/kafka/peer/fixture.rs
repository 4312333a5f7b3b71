//! Topics with every shape of log that a mirror must carry. Loading them checks that Kafka really
//! stored each shape, so no test passes because a shape is missing.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use serde_json::json;

use super::{Batch, CODECS, Java, Record, records};
use crate::rig::eventually;

/// Five codecs, with and without producer IDs, with timestamps out of order, over several
/// segments. Its last partition is empty.
pub const CODECS_TOPIC: &str = "fixture-codecs";
/// Committed and aborted transactions, interleaved, over several segments.
pub const TRANSACTIONS: &str = "fixture-transactions";
pub const COMPACTED: &str = "fixture-compacted";
/// Its partitions start inside a batch, between two batches, and at their end.
pub const TRIMMED: &str = "fixture-trimmed";
pub const HUGE: &str = "fixture-huge";

pub const TOPICS: [&str; 5] = [CODECS_TOPIC, TRANSACTIONS, COMPACTED, TRIMMED, HUGE];
pub const PATTERN: &str = "fixture-.*";

/// The least that Kafka 4 allows.
pub const SEGMENT_BYTES: usize = 1 << 20;
const HUGE_RECORD_BYTES: usize = 10 << 20;
const MINUTE_MS: i64 = 60_000;

pub fn load(java: &Java, cluster: &str) {
    load_codecs(java, cluster);
    load_transactions(java, cluster);
    load_compacted(java, cluster);
    load_trimmed(java, cluster);
    load_huge(java, cluster);
}

fn load_codecs(java: &Java, cluster: &str) {
    let config = json!({"segment.bytes": SEGMENT_BYTES});
    java.create_topic(cluster, CODECS_TOPIC, 4, config);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut clock = now_ms() - 60 * MINUTE_MS;
    for idempotent in [true, false] {
        for codec in CODECS {
            let config = json!({"compression.type": codec, "enable.idempotence": idempotent});
            let producer = java.producer(cluster, config);
            // Small batches and large ones take different ways to doppel's disk.
            for (count, padding) in [(1, 0), (40, 30), (25, 9000), (3, 700), (25, 9000)] {
                let mut batch: Vec<_> = (0..3)
                    .flat_map(|partition| records(partition, codec, count, padding))
                    .collect();
                for record in &mut batch {
                    clock += 10;
                    record.timestamp = Some(clock - rng.i64(0..500));
                    record.key = rng.bool().then(|| format!("key-{}", rng.u8(..)));
                    record.header = rng.bool().then(|| codec.to_owned());
                }
                producer.send(CODECS_TOPIC, &batch);
            }
        }
    }

    let logs = java.logs(cluster, CODECS_TOPIC);
    for log in &logs.partitions[..3] {
        let kinds = log.batches.iter().map(|b| (&b.codec, b.producer_id >= 0));
        assert_eq!(kinds.collect::<BTreeSet<_>>().len(), 2 * CODECS.len());
        assert!(log.batches.iter().map(|b| b.bytes).sum::<usize>() > 2 * SEGMENT_BYTES);
    }
    assert_eq!(logs.partitions[3].end, 0);
}

fn load_transactions(java: &Java, cluster: &str) {
    let config = json!({"segment.bytes": SEGMENT_BYTES});
    java.create_topic(cluster, TRANSACTIONS, 2, config);
    let plain = java.producer(cluster, json!({}));
    let [long, short] = [("long", "none"), ("short", "zstd")].map(|(id, codec)| {
        java.producer(
            cluster,
            json!({"transactional.id": id, "compression.type": codec}),
        )
    });
    let both = |prefix, padding| [0, 1].map(|p| records(p, prefix, 10, padding)).concat();
    let endings = [("commit", "committed"), ("abort", "aborted")];
    // A long transaction spans segments and two short ones, each way that they can end.
    for (long_end, long_prefix) in endings.into_iter().cycle().take(4) {
        long.step("begin").unwrap();
        for (short_end, short_prefix) in endings {
            long.send(TRANSACTIONS, &both(long_prefix, 40_000));
            plain.send(TRANSACTIONS, &both("plain", 0));
            let batch = both(short_prefix, 100);
            short.transact(TRANSACTIONS, &batch, short_end).unwrap();
        }
        long.step(long_end).unwrap();
    }

    for partition in 0..2 {
        java.wait_for_markers(cluster, (TRANSACTIONS, partition));
    }
    for log in java.logs(cluster, TRANSACTIONS).partitions {
        for marker in [Batch::COMMIT, Batch::ABORT] {
            let markers = log.batches.iter().filter(|b| b.control_type == marker);
            assert_eq!(markers.count(), 6);
        }
        assert!(log.batches.iter().any(|b| !b.transactional));
        assert!(log.batches.iter().map(|b| b.bytes).sum::<usize>() > 2 * SEGMENT_BYTES);
    }
}

/// The cleaner gets one closed segment, once, so the log never changes afterwards. It has a single
/// replica, since each replica is cleaned by itself.
fn load_compacted(java: &Java, cluster: &str) {
    let config = json!({
        "cleanup.policy": "compact",
        "segment.ms": 20 * MINUTE_MS,
        "min.cleanable.dirty.ratio": 0.01,
    });
    java.create_assigned(cluster, COMPACTED, &[vec![1]], config);
    let keyed = |keys: &[u32], value: Option<&str>| -> Vec<Record> {
        let record = |key| Record {
            key: Some(format!("key-{key}")),
            value: value.map(str::to_owned),
            ..Record::default()
        };
        keys.iter().map(record).collect()
    };
    let producer = java.producer(cluster, json!({"compression.type": "lz4"}));
    producer.send(COMPACTED, &keyed(&[0, 1, 2, 3, 4, 5], Some("thinned")));
    producer.send(COMPACTED, &keyed(&[1, 3], Some("removed")));
    // The cleaner keeps the header of a producer's last batch, for its sequence number.
    let outdated = java.producer(cluster, json!({}));
    outdated.send(COMPACTED, &keyed(&[3, 5], Some("emptied")));
    producer.send(COMPACTED, &keyed(&[1, 3, 5, 6], Some("latest")));
    producer.send(COMPACTED, &keyed(&[2], None));
    // A timestamp past segment.ms rolls the segment.
    let mut last = keyed(&[7], Some("active"));
    last[0].timestamp = Some(now_ms() + 30 * MINUTE_MS);
    producer.send(COMPACTED, &last);

    let batches = eventually("the cleaner has run", || {
        let logs = java.try_logs(cluster, COMPACTED)?;
        let left: i64 = logs.batches().map(|b| b.records).sum();
        ensure!(left == 8, "{left} records are left");
        Ok(logs.batches().cloned().collect::<Vec<_>>())
    });
    let thinned = |b: &Batch| (1..=b.last_offset - b.base_offset).contains(&b.records);
    let hole = |pair: &[Batch]| pair[0].last_offset + 1 < pair[1].base_offset;
    assert!(batches.iter().any(thinned), "{batches:#?}");
    assert!(batches.windows(2).any(hole), "{batches:#?}");
    assert!(batches.iter().any(|b| b.records == 0), "{batches:#?}");
}

fn load_trimmed(java: &Java, cluster: &str) {
    java.create_topic(cluster, TRIMMED, 3, json!({}));
    let producer = java.producer(cluster, json!({}));
    let starts = [25, 20, 50];
    for (partition, start) in starts.into_iter().enumerate() {
        for _ in 0..5 {
            producer.send(TRIMMED, &records(partition, "trimmed", 10, 0));
        }
        java.delete_records(cluster, (TRIMMED, partition), start);
    }

    let logs = java.logs(cluster, TRIMMED).partitions;
    assert_eq!(logs.iter().map(|l| l.start).collect::<Vec<_>>(), starts);
    assert_eq!(logs[0].batches[0].base_offset, 20);
    assert_eq!(logs[2].batches, []);
}

fn load_huge(java: &Java, cluster: &str) {
    let limit = 2 * HUGE_RECORD_BYTES;
    java.create_topic(cluster, HUGE, 1, json!({"max.message.bytes": limit}));
    let producer = java.producer(cluster, json!({"max.request.size": limit}));
    producer.send(HUGE, &records(0, "before", 3, 0));
    producer.send(HUGE, &records(0, "huge", 1, HUGE_RECORD_BYTES));
    producer.send(HUGE, &records(0, "after", 3, 0));

    let logs = java.logs(cluster, HUGE);
    let huge = |b: &Batch| b.records == 1 && b.bytes > HUGE_RECORD_BYTES;
    assert!(logs.batches().any(huge));
}

fn now_ms() -> i64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    since_1970.as_millis() as i64
}
