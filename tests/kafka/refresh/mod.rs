//! What a mirror learns from Kafka while it runs.

mod oldest;
mod rack;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::peer::{Java, assert_mirrored, records, shared};
use crate::rig::{DOPPEL, Doppel, assert_names, eventually, run};

fn refreshing() -> Doppel {
    Doppel::start_with(|node| node.set("mirror.metadata.refresh.interval.ms", 500))
}

/// Runs a command of `doppel` that is plain Kafka protocol.
#[track_caller]
fn on_kafka(source: &str, line: &str) {
    let mut command = Command::new(DOPPEL);
    run(
        command
            .args(line.split(' '))
            .args(["--bootstrap-server", source]),
        "",
    )
    .succeeds();
}

/// Kafka spells some values in its own way, which must not count as a change each time.
#[track_caller]
fn assert_refreshes_write_nothing(doppel: &Doppel) {
    let stored = || fs::read(doppel.data_dir().join("metadata/log")).unwrap();
    let (before, mut successes) = (stored(), BTreeSet::new());
    eventually("a whole refresh has passed", || {
        let list: Value = doppel.cli("mirror list --json").succeeds().json();
        let mut syncs = list[0]["syncs"].as_array().unwrap().iter();
        let configs = syncs.find(|sync| sync["name"] == "configs").unwrap();
        successes.insert(configs["lastSuccessAt"].as_i64());
        ensure!(successes.len() >= 3, "{successes:?}");
        Ok(())
    });
    assert!(stored() == before, "the metadata log has changed");
}

#[test]
fn a_topic_is_followed_from_its_creation_to_its_deletion() {
    let kafka = shared::cluster();
    let (java, source, topic) = (Java::start(), kafka.bootstrap(), "followed-1");
    let doppel = refreshing();
    doppel.mirror("dr", &source, "followed-.*");
    let overrides = json!({"retention.ms": "86400000", "compression.type": "lz4"});
    java.create_topic(&source, topic, 1, overrides);
    let arguments = json!({"cluster": source, "topic": topic, "partitions": 3});
    java.call::<()>("growTopic", arguments).unwrap();
    java.producer(&source, json!({}))
        .send(topic, &records(2, "event", 10, 50));
    eventually("all partitions are there", || {
        ensure!(doppel.describe("dr").len() == 3);
        Ok(())
    });
    assert_eq!(
        assert_mirrored(&java, &source, &doppel, topic).ends(),
        [0, 0, 10]
    );

    let wait_for_settings = |expected: [&str; 2]| {
        eventually(&format!("the settings are {expected:?}"), || {
            let here = java.topic_config(doppel.address(), topic);
            let found = ["retention.ms", "compression.type"].map(|key| here[key].value.as_deref());
            ensure!(found == expected.map(Some), "{found:?}");
            Ok(())
        });
    };
    wait_for_settings(["86400000", "lz4"]);
    on_kafka(
        &source,
        &format!("config unset --topic {topic} retention.ms compression.type"),
    );
    let [_, (_, brokers_retention)] = shared::BROKER_DEFAULTS[0];
    wait_for_settings([brokers_retention, "producer"]);
    assert_refreshes_write_nothing(&doppel);

    let copy = java.logs(doppel.address(), topic);
    java.call::<()>("deleteTopic", json!({"cluster": source, "topic": topic}))
        .unwrap();
    for status in doppel.wait_for("dr", "it has failed", |p| p.state == "FAILED") {
        assert_names(&status.error_message.unwrap(), &["deleted at the source"]);
    }
    java.create_topic(&source, topic, 3, json!({}));
    assert_names(
        &doppel.cli("mirror recover dr").exits(1).stderr,
        &["FAILED"],
    );
    assert_eq!(java.logs(doppel.address(), topic), copy);
}

#[test]
fn from_a_time_asks_each_partitions_leader() {
    let kafka = shared::cluster();
    let (java, source, topic) = (Java::start(), kafka.bootstrap(), "from-a-time");
    java.create_topic(&source, topic, 3, json!({"retention.ms": "-1"}));
    // Partition `p` has a record each second from second `2 * p` on.
    let mut all = Vec::new();
    for partition in [0, 1, 2] {
        let mut some = records(partition, "event", 4, 0);
        for (second, record) in (2 * partition as i64..).zip(&mut some) {
            record.timestamp = Some(1000 * second);
        }
        all.append(&mut some);
    }
    java.producer(&source, json!({})).send(topic, &all);
    let doppel = Doppel::start();
    doppel
        .cli(&format!("mirror create dr --source {source}"))
        .succeeds();
    doppel
        .cli(&format!(
            "mirror start dr --topics {topic} --from 1970-01-01T00:00:04Z"
        ))
        .succeeds();
    doppel.wait_for_end("dr", 4);
    let counts = [0, 1, 2].map(|partition| doppel.consume(topic, partition).len());
    assert_eq!(counts, [0, 2, 4]);
    doppel.cli("mirror verify dr").succeeds();
}
