//! New topics and partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use kafka_protocol::messages::ApiKey;

use super::{let_refresh_pass, refreshing, wait_for_sync, wait_for_topics};
use crate::mirroring::{assert_same_topic, source_with};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::calls::create_request;
use crate::rig::{Doppel, assert_names, batch, eventually};

#[test]
fn new_topics_that_match_and_new_partitions_are_picked_up_also_after_a_restart() {
    let (source, mut doppel) = (source_with(&["eu-orders"]), Doppel::start_with(refreshing));
    let create = format!("mirror create dr --source {}", source.address());
    doppel.cli(&create).succeeds();
    doppel
        .cli("mirror start dr --topics .*eu-.* --exclude eu-test")
        .succeeds();
    doppel
        .cli("mirror alter dr --config topics.exclude=__.*,eu-tmp")
        .succeeds();
    doppel.kill().unwrap();
    doppel.restart().unwrap();

    for topic in [
        "__eu-private",
        "eu-test",
        "eu-tmp",
        "us-orders",
        "eu-refunds",
    ] {
        source.create_topic(topic, 1);
    }
    source.produce("eu-refunds", 0, &["a", "b", "c"]);
    source
        .cli("topic alter eu-orders --partitions 3")
        .succeeds();
    source.produce("eu-orders", 2, &["a", "b", "c"]);
    let_refresh_pass(&doppel);
    wait_for_topics(&doppel, &["eu-orders", "eu-refunds"]);
    assert_eq!(doppel.wait_for_end("dr", 3).len(), 4);
    assert_same_topic(&source, &doppel, "eu-orders");
    assert_same_topic(&source, &doppel, "eu-refunds");

    doppel
        .cli("mirror alter dr --delete-config topics.exclude")
        .succeeds();
    wait_for_topics(&doppel, &["eu-orders", "eu-refunds", "eu-tmp"]);
}

#[test]
fn a_command_waits_for_the_partitions_of_a_topic_that_has_just_been_found() {
    let (source, doppel) = (source_with(&["first"]), Doppel::start_with(refreshing));
    doppel.mirror("dr", source.address(), ".*");
    // Each round is a chance to ask while the partitions are being opened.
    for count in 2..12 {
        source.create_topic(&format!("found-{count}"), 200);
        eventually("the command covers the new topic", || {
            let shown = doppel.cli("mirror recover dr --no-wait").succeeds().stdout;
            ensure!(shown.contains(&format!("{count} topics")), "{shown}");
            Ok(())
        });
    }
}

#[test]
fn internal_topics_are_left_out_even_if_nothing_excludes_them() {
    let (source, doppel) = (
        source_with(&["__private", "__share_group_state"]),
        Doppel::start_with(refreshing),
    );
    // This gives the source its `__mirror_state`.
    let back = format!("mirror create back --source {}", doppel.address());
    source.cli(&back).succeeds();
    let create = format!(
        "mirror create dr --source {} --config topics.exclude=",
        source.address()
    );
    doppel.cli(&create).succeeds();
    doppel.cli("mirror start dr").succeeds();
    let_refresh_pass(&doppel);
    wait_for_topics(&doppel, &["__private"]);
    assert_eq!(doppel.cli("mirror describe dr").succeeds().stderr, "");
}

#[test]
fn discovery_neither_undoes_a_failover_nor_touches_local_records() {
    let (source, mut doppel) = (
        source_with(&["dropped", "kept", "stopped"]),
        Doppel::start_with(refreshing),
    );
    doppel.mirror("dr", source.address(), ".*");
    doppel.wait_for_end("dr", 3);
    doppel
        .cli("mirror stop dr --topics dropped,stopped")
        .succeeds();
    doppel.cli("topic delete dropped").succeeds();
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    doppel.create_topic("empty", 1);
    doppel.create_topic("local", 2);
    doppel.produce("local", 1, &["only here"]);
    source.create_topic("empty", 2);
    source.create_topic("local", 2);
    source.cli("topic alter stopped --partitions 3").succeeds();

    let_refresh_pass(&doppel);
    wait_for_topics(&doppel, &["empty", "kept", "stopped"]);
    assert_same_topic(&source, &doppel, "empty");
    assert_eq!(doppel.wire().topic("stopped").partitions.len(), 2);
    doppel.produce("stopped", 0, &["writable"]);
    doppel.produce("local", 0, &["writable"]);
    assert_eq!(doppel.consume("local", 1), ["only here"]);

    let skip = "topic 'local' is selected, and not mirrored";
    assert_names(
        &doppel.cli("mirror describe dr").stderr,
        &[skip, "records of its own"],
    );
    assert_names(&doppel.cli("mirror list").stderr, &[skip]);
    assert_eq!(doppel.log().unwrap().matches(skip).count(), 1);
    assert_eq!(wait_for_sync(&doppel, "topics", |_| true)["failures"], 0);

    // Another topic under the name has never been failed over.
    source.cli("topic delete dropped").succeeds();
    source.create_topic("dropped", 1);
    wait_for_topics(&doppel, &["dropped", "empty", "kept", "stopped"]);
}

#[test]
fn a_pause_holds_discovery_and_a_stop_ends_it() {
    let (source, doppel) = (
        source_with(&["a", "witness"]),
        Doppel::start_with(refreshing),
    );
    doppel.mirror("dr", source.address(), "[abc]");
    // The first mirror in the list, whose refreshes show that time has passed.
    doppel.mirror("clock", source.address(), "witness");

    doppel.cli("mirror pause dr").succeeds();
    source.create_topic("b", 1);
    source.cli("topic alter a --partitions 3").succeeds();
    let_refresh_pass(&doppel);
    assert_eq!(doppel.describe("dr").len(), 2);
    let refused = doppel.cli("mirror start dr").exits(1);
    assert_names(
        &refused.stderr,
        &["refused a", "refused b", "mirror resume"],
    );

    doppel.cli("mirror resume dr").succeeds();
    let_refresh_pass(&doppel);
    wait_for_topics(&doppel, &["a", "b"]);
    assert_eq!(doppel.describe("dr").len(), 4);

    doppel.cli("mirror stop dr").succeeds();
    source.create_topic("c", 1);
    let_refresh_pass(&doppel);
    assert_eq!(doppel.wire().topic_names(), ["a", "b", "witness"]);
}

#[test]
fn two_clusters_that_select_everything_never_mirror_a_topic_back() {
    let (east, west) = (
        Doppel::start_with(refreshing),
        Doppel::start_with(refreshing),
    );
    east.mirror("dr", west.address(), ".*");
    west.mirror("dr", east.address(), ".*");
    east.create_topic("of-east", 1);
    west.create_topic("of-west", 1);
    wait_for_topics(&west, &["of-east"]);
    wait_for_topics(&east, &["of-west"]);

    east.cli("topic delete of-east").succeeds();
    let_refresh_pass(&east);
    assert_eq!(east.wire().topic_names(), ["of-west"]);
    let refused = east.cli("mirror start dr --topics of-east").exits(1);
    assert_names(&refused.stderr, &["mirrored back"]);
}

#[test]
fn a_refresh_asks_for_all_topics_together_and_writes_nothing_when_nothing_changed() {
    let source = ProxiedSource::start();
    let topics = (0..40).flat_map(|n| create_request(&format!("t_{n}"), 1, &[]).topics);
    let request = create_request("", 1, &[]).with_topics(topics.collect());
    source.node.wire().call(7, &request);
    let doppel = Doppel::start_with(refreshing);
    // One topic is refused by the metadata at each refresh, and one for its records.
    doppel.create_topic("t.0", 1);
    doppel.create_topic("t_1", 1);
    doppel.wire().append("t_1", 0, &batch::plain(&["local"]));
    let create = format!("mirror create dr --source {}", source.address);
    doppel.cli(&create).succeeds();
    doppel.cli("mirror start dr").exits(1);
    assert_eq!(doppel.describe("dr").len(), 38);
    let_refresh_pass(&doppel);

    let stored = || std::fs::read(doppel.data_dir().join("metadata/log")).unwrap();
    let (before, topics_named) = (stored(), Arc::new(Mutex::new(BTreeMap::new())));
    let seen = topics_named.clone();
    source.tamper(move |frame| {
        if !frame.is_response && frame.api_key == ApiKey::DescribeConfigs as i16 {
            let topics = frame.bytes.windows(2).filter(|it| it == b"t_").count();
            *seen.lock().unwrap().entry(topics).or_insert(0) += 1;
        }
        Verdict::Untouched
    });
    let_refresh_pass(&doppel);
    assert!(stored() == before, "the metadata log has changed");
    let requests = topics_named.lock().unwrap().clone();
    // The request for one topic is for the one that collides.
    assert_eq!(
        Vec::from_iter(requests.keys().copied()),
        [1, 38],
        "{requests:?}"
    );

    source
        .node
        .cli("config set --topic t_7 retention.ms=5000")
        .succeeds();
    eventually("a change is written", || {
        anyhow::ensure!(stored() != before);
        Ok(())
    });
}
