//! One doppel node mirrors another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::ResponseError;
use serde_json::Value;

use crate::rig::doppel::Status;
use crate::rig::{Doppel, assert_names, batch, run};

/// A node whose topics each have two partitions, each with the records `a`, `b` and `c`.
pub fn source_with(topics: &[&str]) -> Doppel {
    let source = Doppel::start();
    let mut wire = source.wire();
    for topic in topics {
        wire.create_topic(topic, 2);
        wire.append_to_all(topic, 2, &batch::plain(&["a", "b", "c"]));
    }
    source
}

/// A source as above, and a node whose mirror `dr` has caught up with it.
pub fn mirrored_pair(topics: &[&str]) -> (Doppel, Doppel) {
    let (source, doppel) = (source_with(topics), Doppel::start());
    doppel.mirror("dr", source.address(), &topics.join(","));
    doppel.wait_for_end("dr", 3);
    (source, doppel)
}

#[track_caller]
pub fn assert_same_topic(source: &Doppel, doppel: &Doppel, topic: &str) {
    let (mut there, mut here) = (source.wire(), doppel.wire());
    let original = there.topic(topic);
    assert_eq!(here.topic(topic).topic_id, original.topic_id);
    assert!(!original.partitions.is_empty());
    for partition in 0..original.partitions.len() as i32 {
        assert_eq!(
            here.log(topic, partition),
            there.log(topic, partition),
            "{topic}-{partition}"
        );
    }
}

#[test]
fn a_mirror_copies_old_and_new_batches_of_every_size() {
    let (source, doppel) = (Doppel::start(), Doppel::start());
    let mut wire = source.wire();
    wire.create_configured("sizes", 5, &[("max.message.bytes", "20000000")]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut write = || {
        for size in [0, 1, 4000, 4096, 70_000, 3, 600_000, 3_000_000, 5] {
            let mut value = vec![0; size];
            rng.fill(&mut value);
            wire.append_to_all("sizes", 5, &batch::plain(&[value]));
        }
    };
    write();
    doppel.mirror("dr", source.address(), "sizes");
    doppel.wait_for_end("dr", 9);
    write();
    doppel.wait_for_end("dr", 18);
    assert_same_topic(&source, &doppel, "sizes");
}

#[test]
fn list_and_describe_report_a_mirror_that_has_caught_up() {
    let (source, doppel) = mirrored_pair(&["orders", "refunds"]);
    let partitions = doppel.wait_for("dr", "the lag is 0", |p| p.lag == Some(0));
    let names: Vec<_> = partitions
        .iter()
        .map(|p| (p.topic.as_str(), p.partition))
        .collect();
    assert_eq!(
        names,
        [("orders", 0), ("orders", 1), ("refunds", 0), ("refunds", 1)]
    );
    for p in partitions {
        assert_eq!((p.mirror.as_str(), p.state.as_str()), ("dr", "MIRRORING"));
        assert_eq!(
            (p.source_offset, p.lag_ms, p.last_known_lag),
            (Some(3), Some(0), Some(0))
        );
        assert_eq!(
            (p.failover_offset, p.retry_attempt, p.error_message),
            (None, 0, None)
        );
        assert!(p.last_fetch_at.is_some() && p.missed_ranges.is_empty() && p.shard < 3);
    }
    let chosen: Vec<Value> = doppel
        .cli("mirror describe dr --topics ref.* --json")
        .succeeds()
        .json();
    assert_eq!(chosen.len(), 2);

    let list: Vec<Value> = doppel.cli("mirror list --json").succeeds().json();
    assert_eq!(list.len(), 1);
    assert_eq!(list[0]["bootstrapServers"], source.address());
    assert_eq!(
        (&list[0]["topics"], &list[0]["lag"]),
        (&2.into(), &0.into())
    );
    assert_eq!(list[0]["states"]["MIRRORING"], 4);
    assert_names(&doppel.cli("mirror list").succeeds().stdout, &["dr"]);
    assert_names(
        &doppel.cli("mirror describe").succeeds().stdout,
        &["refunds", "MIRRORING"],
    );
}

#[test]
fn start_takes_whole_names_and_patterns_and_adds_to_the_selection() {
    let all = [
        "__private",
        "orders",
        "orders-old",
        "pay-eu",
        "pay-test",
        "t1",
        "t123",
        "t1234",
    ];
    let (source, doppel) = (source_with(&all), Doppel::start());
    doppel
        .cli(&format!("mirror create dr --source {}", source.address()))
        .succeeds();
    assert_eq!(
        doppel.wire().topic_names(),
        [""; 0],
        "create mirrors nothing"
    );
    let start = |options: &[&str]| {
        let outcome = doppel.cli_with(&[&["mirror", "start", "dr"], options].concat(), "");
        let topics: BTreeSet<_> = doppel.describe("dr").into_iter().map(|p| p.topic).collect();
        (outcome, Vec::from_iter(topics))
    };

    let (outcome, topics) = start(&["--topics", "orders, pay-.*", "--exclude", "pay-test"]);
    outcome.succeeds();
    assert_eq!(topics, ["orders", "pay-eu"]);
    let (outcome, topics) = start(&["--topics", "t[0-9]{1,3}"]);
    outcome.succeeds();
    assert_eq!(topics, ["orders", "pay-eu", "t1", "t123"]);

    start(&["--topics", "ordres"]).0.refuses(&["ordres"]);
    let (outcome, unchanged) = start(&["--topics", "later-.*"]);
    assert_names(&outcome.succeeds().stderr, &["later-.*"]);
    assert_eq!(unchanged, topics);

    let (outcome, topics) = start(&["--topics", "*"]);
    outcome.succeeds();
    assert_eq!(topics, all[1..]);
    doppel.wait_for_end("dr", 3);
}

#[test]
fn repeating_create_and_start_succeeds_but_another_source_under_the_name_does_not() {
    let (source, doppel) = mirrored_pair(&["orders"]);
    doppel.mirror("dr", source.address(), "orders");
    doppel.cli("mirror start dr").succeeds();
    let other = Doppel::start();
    let line = format!("mirror create dr --source {}", other.address());
    doppel.cli(&line).refuses(&["dr", "exists"]);
    assert_same_topic(&source, &doppel, "orders");
}

#[test]
fn a_mirrored_topic_is_read_only_also_after_a_restart() {
    let (source, mut doppel) = mirrored_pair(&["orders"]);
    for restart in [false, true] {
        if restart {
            doppel.kill().unwrap();
            doppel.restart().unwrap();
        }
        let answer = doppel.wire().offer("orders", 0, &batch::plain(&["local"]));
        assert_eq!(answer.error_code, ResponseError::PolicyViolation.code());
        assert_names(&answer.error_message.unwrap(), &["dr"]);
    }
    doppel
        .cli_with(&["topic", "produce", "orders"], "local\n")
        .refuses(&["dr"]);
    assert_same_topic(&source, &doppel, "orders");
}

#[test]
fn start_leaves_alone_a_local_topic_with_records_and_another_mirrors_topic() {
    let (source, doppel) = (source_with(&["taken", "local"]), Doppel::start());
    doppel.create_topic("local", 2);
    doppel.produce("local", 0, &["only here"]);
    doppel.mirror("first", source.address(), "taken");
    doppel
        .cli(&format!(
            "mirror create second --source {}",
            source.address()
        ))
        .succeeds();
    for (topic, cause) in [("local", "local"), ("taken", "first")] {
        let outcome = doppel
            .cli(&format!("mirror start second --topics {topic}"))
            .exits(1);
        assert_names(&outcome.stderr, &[topic, cause]);
    }
    assert!(doppel.describe("second").is_empty());
    assert_eq!(doppel.consume("local", 0), ["only here"]);
}

#[test]
fn mirroring_resumes_after_either_side_restarts() {
    let (mut source, mut doppel) = mirrored_pair(&["orders"]);
    let mut end = 3;
    let mut write_and_wait = |source: &Doppel, doppel: &Doppel| {
        source
            .wire()
            .append_to_all("orders", 2, &batch::plain(&["more"]));
        end += 1;
        doppel.wait_for_end("dr", end);
        assert_same_topic(source, doppel, "orders");
    };

    source.kill().unwrap();
    let partitions = doppel.wait_for("dr", "the outage shows", |p| p.error_message.is_some());
    assert!(
        partitions
            .iter()
            .all(|p| p.state == "MIRRORING" && p.lag.is_none())
    );
    source.restart().unwrap();
    write_and_wait(&source, &doppel);

    for shards in [3, 2] {
        doppel.kill().unwrap();
        doppel.set("shards", shards);
        doppel.restart().unwrap();
        write_and_wait(&source, &doppel);
    }
}

pub fn back_up(node: &mut Doppel) -> PathBuf {
    let backup = node.surroundings().join("backup");
    node.terminate().unwrap();
    run(
        Command::new("cp")
            .arg("-a")
            .arg(node.data_dir())
            .arg(&backup),
        "",
    )
    .succeeds();
    node.restart().unwrap();
    backup
}

pub fn restore(node: &mut Doppel, backup: &Path) {
    node.terminate().unwrap();
    std::fs::remove_dir_all(node.data_dir()).unwrap();
    std::fs::rename(backup, node.data_dir()).unwrap();
    node.restart().unwrap();
}

#[test]
fn a_source_that_is_only_behind_is_shown_and_waited_for() {
    let (mut origin, mut middle) = mirrored_pair(&["orders"]);
    let last = Doppel::start_with(|node| {
        node.set("mirror.failed.retry.max.backoff.ms", 100)
            .set("mirror.failed.retry.max.attempts", 100_000)
    });
    last.mirror("dr", middle.address(), "orders");
    let backup = back_up(&mut middle);
    // The middle of the chain will lack one record of one partition, and two of the other.
    origin.produce("orders", 0, &["d"]);
    origin.produce("orders", 1, &["d", "e"]);
    let has_reached =
        |end: i64| move |p: &Status| p.destination_offset == Some(end + i64::from(p.partition));
    last.wait_for("dr", "they have arrived", has_reached(4));
    origin.terminate().unwrap();
    restore(&mut middle, &backup);

    let is_behind = |p: &Status| {
        p.error_message
            .as_ref()
            .is_some_and(|error| error.contains("ends before"))
    };
    for status in last.wait_for("dr", "the short source shows", is_behind) {
        assert_eq!((status.state.as_str(), status.lag), ("MIRRORING", None));
    }
    origin.restart().unwrap();
    origin
        .wire()
        .append_to_all("orders", 2, &batch::plain(&["z"]));
    last.wait_for("dr", "it goes on", has_reached(5));
    assert_same_topic(&origin, &last, "orders");
    last.assert_nothing_cut();
}

#[test]
fn an_empty_local_topic_makes_way_for_the_sources() {
    let (source, mut doppel) = (source_with(&["orders"]), Doppel::start());
    doppel.create_topic("orders", 5);
    doppel.mirror("dr", source.address(), "orders");
    assert_eq!(doppel.wait_for_end("dr", 3).len(), 2);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    doppel.wait_for_end("dr", 3);
    assert_same_topic(&source, &doppel, "orders");
}

#[test]
fn a_topic_is_not_mirrored_back_to_where_it_came_from() {
    let (source, doppel) = (Doppel::start(), Doppel::start());
    source.create_topic("orders", 1);
    doppel.mirror("dr", source.address(), "orders");
    let create = format!("mirror create back --source {}", doppel.address());
    source.cli(&create).succeeds();
    let refused = source.cli("mirror start back").exits(1);
    assert_names(&refused.stderr, &["orders", "mirrored back"]);
    source.produce("orders", 0, &["still writable"]);
}
