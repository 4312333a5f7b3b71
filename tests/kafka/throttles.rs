//! Bandwidth limits with Kafka as the source, and Kafka's own tool setting them.

use std::time::Instant;

use anyhow::ensure;
use doppel_harness::kafka::run_tool;
use serde_json::json;

use crate::peer::{Java, assert_mirrored, records, shared};
use crate::rig::{Doppel, assert_names, eventually};

const RECORD_BYTES: usize = 10_000;

/// A topic whose partitions are all led by broker 1, in batches of one record.
fn load(java: &Java, source: &str, topic: &str, partitions: usize, each: usize) {
    java.create_assigned(source, topic, &vec![vec![1]; partitions], json!({}));
    let producer = java.producer(source, json!({"batch.size": RECORD_BYTES}));
    for partition in 0..partitions {
        producer.send(topic, &records(partition, "r", each, RECORD_BYTES));
    }
}

/// Starts the mirror `dr`, and watches it copy `total` records without an error, and never more
/// than `allowed` gives for the seconds since its start.
fn watch(doppel: &Doppel, topic: &str, total: usize, allowed: impl Fn(f64) -> f64) {
    let began = Instant::now();
    let start = format!("mirror start dr --topics {topic} --no-wait");
    doppel.cli(&start).succeeds();
    eventually("all is copied", || {
        let partitions = doppel.describe("dr");
        let troubled = partitions.iter().find(|it| it.error_message.is_some());
        assert!(troubled.is_none(), "{troubled:?}");
        let copied: i64 = partitions
            .iter()
            .filter_map(|it| it.destination_offset)
            .sum();
        let (bytes, allowed) = (
            copied as usize * RECORD_BYTES,
            allowed(began.elapsed().as_secs_f64()),
        );
        assert!(
            bytes as f64 <= allowed,
            "{bytes} bytes, where {allowed} are allowed"
        );
        ensure!(copied as usize == total, "{copied} are copied");
        Ok(())
    });
    let log = doppel.log().unwrap();
    assert!(
        !log.contains("cannot fetch") && !log.contains("ERROR"),
        "{log}"
    );
}

#[test]
fn a_quota_on_the_mirrors_client_id_slows_it_without_errors() {
    const QUOTA: f64 = 200_000.0;
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let client = "mirror-dr-broker-77-fetcher-0";
    let quota = json!({"cluster": source, "client": client, "rate": QUOTA});
    java.call::<()>("setFetchQuota", quota).unwrap();
    load(&java, &source, "quota", 2, 200);
    let doppel = Doppel::start_with(|node| node.set("shards", 1).set("node.id", 77));
    doppel
        .cli(&format!("mirror create dr --source {source}"))
        .succeeds();
    // Kafka counts the eleven seconds before the first request as saved up. The topic holds twenty.
    watch(&doppel, "quota", 400, |seconds| QUOTA * (seconds + 12.0));
    assert_mirrored(&java, &source, &doppel, "quota");
}

#[test]
fn kafkas_own_tool_sets_the_throttles_of_a_mirror_of_kafka() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    load(&java, &source, "throttled", 7, 40);
    let doppel = Doppel::start();
    doppel
        .cli(&format!("mirror create dr --source {source}"))
        .succeeds();
    let tool = |line: &str| {
        let line = format!("--bootstrap-server {} {line}", doppel.address());
        run_tool(
            "kafka.admin.ConfigCommand",
            &Vec::from_iter(line.split(' ')),
        )
        .unwrap()
    };
    let (node, own) = (
        "mirror.replication.throttled.rate",
        "mirror.name.dr.throttled.rate",
    );
    tool(&format!(
        "--broker-defaults --alter --add-config {node}=1,{own}=1000000"
    ));
    tool(&format!("--broker 1 --alter --add-config {node}=5000000"));
    let synonyms =
        format!("DYNAMIC_BROKER_CONFIG:{node}=5000000, DYNAMIC_DEFAULT_BROKER_CONFIG:{node}=1}}");
    assert_names(
        &tool("--entity-type brokers --describe"),
        &[&synonyms, &format!("{own}=1000000")],
    );

    watch(&doppel, "throttled", 280, |seconds| 1e6 * (seconds + 0.3));
    assert_mirrored(&java, &source, &doppel, "throttled");
    let replicas = "mirror.replication.throttled.replicas";
    tool(&format!(
        "--topic throttled --alter --add-config {replicas}=[0:1,1:1]"
    ));
    let setting = &java.topic_config(doppel.address(), "throttled")[replicas];
    assert_eq!(setting.value.as_deref(), Some("0:1,1:1"));
}
