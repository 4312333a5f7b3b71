//! Retention and compaction beside a real Kafka.

use std::collections::HashSet;

use anyhow::ensure;
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use serde_json::json;

use crate::byte_for_byte::assert_dumps;
use crate::peer::shared::LoneBroker;
use crate::peer::{Batch, CODECS, Isolation, Java, Record, assert_mirrored};
use crate::protocol::retention::keyed::{HOUR_MS, now_ms};
use crate::rig::calls::text;
use crate::rig::{Doppel, eventually};

const RATIO: &str = "min.cleanable.dirty.ratio";

impl LoneBroker {
    /// Its timers are always short.
    pub fn start_cleaning() -> Self {
        Self::start()
    }
}

/// Every codec, in and out of transactions, with tombstones and headers, over several segments.
fn load(java: &Java, cluster: &str, topic: &str) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut some = || {
        let record = |_| Record {
            key: Some(format!("key-{}", rng.u8(..150))),
            value: (rng.u8(..5) > 0).then(|| format!("value-{}", rng.u32(..))),
            header: rng.bool().then(|| "header".to_owned()),
            ..Record::default()
        };
        Vec::from_iter((0..6).map(record))
    };
    for codec in CODECS {
        let plain = java.producer(cluster, json!({"compression.type": codec}));
        let config =
            json!({"compression.type": codec, "transactional.id": format!("{topic}-{codec}")});
        let transactional = java.producer(cluster, config);
        for end in ["commit", "abort", "commit", "abort"] {
            plain.send(topic, &some());
            transactional.transact(topic, &some(), end).unwrap();
        }
        let large = Record {
            key: Some(format!("large-{codec}")),
            padding: 900_000,
            ..Record::new(0, "large")
        };
        plain.send(topic, &[large]);
        plain.send(topic, &some());
    }
    java.wait_for_markers(cluster, (topic, 0));
}

#[test]
fn a_pass_leaves_the_same_batches_and_records_as_kafkas_cleaner() {
    let (kafka, java, topic) = (LoneBroker::start(), Java::start(), "compacted-twice");
    let source = kafka.address();
    let config = json!({
        "cleanup.policy": "compact",
        "segment.bytes": 1 << 20,
        "segment.ms": HOUR_MS / 4,
        RATIO: 1,
    });
    java.create_topic(source, topic, 1, config);
    let mut doppel = Doppel::start_with(|node| node.set("log.cleaner.enable", false));
    let create =
        format!("mirror create dr --source {source} --config topic.properties.exclude={RATIO}");
    doppel.cli(&create).succeeds();
    doppel
        .cli(&format!("mirror start dr --topics {topic}"))
        .succeeds();
    load(&java, source, topic);
    assert_mirrored(&java, source, &doppel, topic);
    let rolling = Record {
        key: Some("last".to_owned()),
        timestamp: Some(now_ms() + HOUR_MS / 2),
        ..Record::new(0, "last")
    };
    java.producer(source, json!({})).send(topic, &[rolling]);
    let whole = assert_mirrored(&java, source, &doppel, topic);

    let committed = java.consume(source, topic, Isolation::Committed);
    let keys = HashSet::<_>::from_iter(committed.iter().map(|it| &it.key)).len() as i64;

    let ratio = AlterableConfig::default()
        .with_name(text(RATIO))
        .with_value(Some(text("0.5")));
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(topic))
        .with_configs(vec![ratio]);
    let alter = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(kafka.wire().call(1, &alter).responses[0].error_code, 0);
    doppel.terminate().unwrap();
    doppel.set("log.cleaner.enable", true);
    doppel.set("log.cleaner.backoff.ms", 50);
    doppel.restart().unwrap();

    // The compressors differ, and so do the times of the two passes.
    let outline = |batch: &Batch| Batch {
        bytes: 0,
        sha256: String::new(),
        ..batch.clone()
    };
    let batches = eventually("both have compacted alike", || {
        let there = Vec::from_iter(java.try_logs(source, topic)?.batches().map(outline));
        let here = Vec::from_iter(
            java.try_logs(doppel.address(), topic)?
                .batches()
                .map(outline),
        );
        let data = there.iter().filter(|it| it.control_type.is_none());
        let left: i64 = data.map(|it| it.records).sum();
        ensure!(left == keys, "Kafka has {left} records for {keys} keys");
        let unequal = there.iter().zip(&here).find(|(a, b)| a != b);
        ensure!(here == there, "{unequal:#?}");
        Ok(here)
    });
    assert!(batches.len() < whole.batches().count());
    for codec in CODECS {
        let is_thinned = |it: &Batch| (1..=it.last_offset - it.base_offset).contains(&it.records);
        assert!(
            batches.iter().any(|it| it.codec == codec && is_thinned(it)),
            "{codec}"
        );
    }
    for isolation in Isolation::BOTH {
        let here = java.consume(doppel.address(), topic, isolation);
        assert_eq!(here, java.consume(source, topic, isolation));
    }
    doppel.cli("mirror verify dr").succeeds();
    doppel.terminate().unwrap();
    assert_dumps(doppel.data_dir(), topic, &batches);
}
