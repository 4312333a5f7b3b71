//! Kafka's Java clients on doppel's own topics. Each scenario also runs on Kafka, which shows that
//! it expects the right thing.

use serde_json::{Value, json};

use crate::peer::{CODECS, EARLIEST, Isolation, Java, LATEST, records, shared};
use crate::rig::{Doppel, assert_names};

#[test]
fn the_admin_client_creates_and_describes_on_kafka() {
    let kafka = shared::cluster();
    administer(&kafka.bootstrap());
}

#[test]
fn the_admin_client_creates_and_describes_on_doppel() {
    administer(Doppel::start().address());
}

#[test]
fn the_producer_and_consumer_round_trip_every_codec_on_kafka() {
    let kafka = shared::cluster();
    round_trip(&kafka.bootstrap());
}

#[test]
fn the_producer_and_consumer_round_trip_every_codec_on_doppel() {
    round_trip(Doppel::start().address());
}

fn administer(cluster: &str) {
    let java = Java::start();
    let mut brokers: Vec<_> = cluster.split(',').collect();
    brokers.sort_unstable();
    let description = java.describe_cluster(cluster);
    assert_eq!(description.brokers, brokers);
    assert_eq!(description.id.len(), 22);

    let create = |topic: &str, replicas: usize, config: Value| {
        let arguments = json!({
            "cluster": cluster, "topic": topic, "partitions": 4, "replicas": replicas,
            "config": config,
        });
        java.call::<()>("createTopic", arguments)
    };
    create("administered", 1, json!({"retention.ms": 5_000_000})).unwrap();
    for (refusal, exception) in [
        (create("administered", 1, json!({})), "TopicExists"),
        (create("../up", 1, json!({})), "InvalidTopic"),
        (create("refused", 9, json!({})), "InvalidReplicationFactor"),
        (
            create("refused", 1, json!({"retention.ms": "soon"})),
            "InvalidConfiguration",
        ),
        (
            create("refused", 1, json!({"no.such.key": 1})),
            "InvalidConfiguration",
        ),
        (
            java.describe_topic(cluster, "refused").map(drop),
            "UnknownTopicOrPartition",
        ),
    ] {
        assert_names(&refusal.unwrap_err().to_string(), &[exception]);
    }

    let ids: Vec<_> = brokers
        .iter()
        .map(|at| java.logs(at, "administered").topic_id)
        .collect();
    let names: Vec<String> = java
        .call("listTopics", json!({"cluster": cluster}))
        .unwrap();
    assert!(names.contains(&"administered".to_owned()));
    assert!(
        !names.iter().any(|name| name.starts_with("__")),
        "{names:?}"
    );
    let topic = java.describe_topic(cluster, "administered").unwrap();
    assert_eq!(Some(topic.id), ids[0]);
    assert_eq!(topic.partitions.len(), 4);
    for partition in topic.partitions {
        assert_eq!(partition.replicas, [partition.leader.unwrap()]);
        assert_eq!(partition.isr, partition.replicas);
    }

    let config = java.topic_config(cluster, "administered");
    let setting = |key: &str| (config[key].value.as_deref(), config[key].source.as_str());
    assert_eq!(
        setting("retention.ms"),
        (Some("5000000"), "DYNAMIC_TOPIC_CONFIG")
    );
    assert_eq!(
        setting("cleanup.policy"),
        (Some("delete"), "DEFAULT_CONFIG")
    );
}

fn round_trip(cluster: &str) {
    let java = Java::start();
    java.create_topic(cluster, "round-trip", 1, json!({}));
    let mut sent = Vec::new();
    for codec in CODECS {
        let batch = records(0, codec, 50, 0);
        let producer = java.producer(cluster, json!({"compression.type": codec}));
        let first = sent.len() as i64;
        assert_eq!(
            producer.send("round-trip", &batch),
            Vec::from_iter(first..first + 50)
        );
        sent.extend(batch.into_iter().filter_map(|record| record.value));
    }

    let logs = java.logs(cluster, "round-trip");
    assert_eq!(logs.batches().map(|b| &b.codec).collect::<Vec<_>>(), CODECS);
    assert!(logs.batches().all(|b| b.valid_crc && b.producer_id >= 0));
    for isolation in Isolation::BOTH {
        assert_eq!(java.values(cluster, "round-trip", isolation), sent);
        let ask = |time| {
            java.list_offset(cluster, ("round-trip", 0), time, isolation)
                .offset
        };
        assert_eq!((ask(EARLIEST), ask(LATEST)), (0, 250));
    }
}
