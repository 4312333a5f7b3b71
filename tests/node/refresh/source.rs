//! A source that turns into another cluster, or whose topics go.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use serde_json::Value;

use super::{
    commit_offset, let_refresh_pass, refreshing, replace, wait_for_offset, wait_for_sync,
    wait_for_topics,
};
use crate::groups::calls::{committed, coordinating};
use crate::mirroring::{assert_same_topic, source_with};
use crate::protocol::admin::calls::delete_request;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::doppel::Status;
use crate::rig::{Doppel, assert_names, batch};

const METADATA: i16 = ApiKey::Metadata as i16;

fn says(status: &Status, text: &str) -> bool {
    status
        .error_message
        .as_ref()
        .is_some_and(|error| error.contains(text))
}

#[test]
fn another_cluster_id_on_open_connections_ends_fetching_and_syncing_until_it_is_gone() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start_with(refreshing));
    let mut wire = source.node.wire();
    wire.create_topic("t", 1);
    doppel.mirror("dr", &source.address, "t.*");
    let list: Value = doppel.cli("mirror list --json").succeeds().json();
    let pinned = list[0]["sourceClusterId"].as_str().unwrap().to_owned();
    let stranger = "x".repeat(pinned.len());
    let (from, to) = (pinned.clone(), stranger.clone());
    source.tamper(move |mut frame| replace(&mut frame, METADATA, from.as_bytes(), to.as_bytes()));

    doppel.wait_for("dr", "both IDs are named", |p| {
        says(p, &pinned) && says(p, &stranger)
    });
    wire.append("t", 0, &batch::plain(&["a"]));
    wire.create_topic("t2", 1);
    commit_offset(&source.node, 1);
    for name in ["topics", "configs", "groupOffsets"] {
        let failures =
            wait_for_sync(&doppel, name, |sync| sync["failing"] == true)["failures"].as_u64();
        let sync = wait_for_sync(&doppel, name, |sync| {
            sync["failures"].as_u64() > failures.map(|it| it + 2)
        });
        assert_names(sync["lastError"].as_str().unwrap(), &[&pinned, &stranger]);
    }
    assert_eq!(committed(&mut coordinating(doppel.wire()), "g"), []);
    let ends = Vec::from_iter(doppel.describe("dr").iter().map(|p| p.destination_offset));
    assert_eq!(ends, [Some(0)]);

    source.tamper(|_| Verdict::Untouched);
    wait_for_topics(&doppel, &["t", "t2"]);
    doppel.wait_for("dr", "it goes on", |p| {
        p.topic == "t2" || p.destination_offset == Some(1)
    });
    wait_for_offset(&doppel, 1);
}

#[test]
fn a_deleted_or_replaced_topic_fails_and_keeps_its_records_and_settings() {
    let (source, mut doppel) = (
        source_with(&["deleted", "replaced", "sound"]),
        Doppel::start_with(refreshing),
    );
    doppel.mirror("dr", source.address(), ".*");
    doppel.wait_for_end("dr", 3);
    doppel.kill().unwrap();
    for topic in ["deleted", "replaced"] {
        source.cli(&format!("topic delete {topic}")).succeeds();
    }
    source
        .wire()
        .create_configured("replaced", 3, &[("cleanup.policy", "compact")]);
    doppel.restart().unwrap();

    let partitions = doppel.wait_for("dr", "they have failed", |p| match &*p.topic {
        "deleted" => p.state == "FAILED" && says(p, "deleted at the source"),
        "replaced" => p.state == "FAILED" && says(p, "created again"),
        _ => p.state == "MIRRORING",
    });
    assert_eq!(partitions.len(), 6);
    let_refresh_pass(&doppel);
    assert_eq!(doppel.describe("dr").len(), 6);
    let policy: Value = doppel
        .cli("config describe --topic replaced cleanup.policy --json")
        .json();
    assert_eq!(policy[0]["value"], "delete");
    for topic in ["deleted", "replaced"] {
        assert_eq!(doppel.consume(topic, 1), ["a", "b", "c"]);
    }

    // The way to the source's new topics, of which the node last heard that one was gone.
    doppel.cli("mirror stop dr").succeeds();
    source.create_topic("deleted", 1);
    assert_names(
        &doppel
            .cli("mirror start dr --topics deleted")
            .exits(1)
            .stderr,
        &["another one"],
    );
    for topic in ["deleted", "replaced"] {
        doppel.cli(&format!("topic delete {topic}")).succeeds();
    }
    source.cli("topic delete replaced").succeeds();
    source.create_topic("replaced", 1);
    doppel
        .cli("mirror start dr --topics deleted,replaced")
        .succeeds();
    assert_same_topic(&source, &doppel, "replaced");
}

#[test]
fn a_missing_topic_fails_only_after_a_whole_interval_however_often_it_is_looked_for() {
    let (source, doppel) = (
        source_with(&["gone", "sound"]),
        Doppel::start_with(|node| node.set("mirror.metadata.refresh.interval.ms", 3_600_000)),
    );
    doppel.mirror("dr", source.address(), ".*");
    source.cli("topic delete gone").succeeds();
    for _ in 0..4 {
        doppel.cli("mirror start dr --topics sound").succeeds();
        doppel.wait_for("dr", "the error shows", |p| {
            p.topic == "sound" || says(p, "UNKNOWN_TOPIC")
        });
    }
    assert!(doppel.describe("dr").iter().all(|p| p.state == "MIRRORING"));
}

#[test]
fn a_topic_that_the_mirror_may_no_longer_describe_is_not_taken_for_deleted() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start_with(refreshing));
    source.node.wire().create_topic("hidden", 1);
    doppel.mirror("dr", &source.address, "hidden");
    // In a Metadata response, a topic's error code comes before its name.
    let entry = |error: ResponseError| [&error.code().to_be_bytes()[..], b"\x07hidden"].concat();
    let unknown = entry(ResponseError::UnknownTopicOrPartition);
    let denied = entry(ResponseError::TopicAuthorizationFailed);
    source.tamper(move |mut frame| replace(&mut frame, METADATA, &unknown, &denied));
    source.node.cli("topic delete hidden").succeeds();
    doppel.wait_for("dr", "the denial shows", |p| {
        says(p, "TOPIC_AUTHORIZATION_FAILED")
    });
    let_refresh_pass(&doppel);
    let_refresh_pass(&doppel);
    assert_eq!(doppel.describe("dr")[0].state, "MIRRORING");

    source.tamper(|_| Verdict::Untouched);
    doppel.wait_for("dr", "it has failed", |p| p.state == "FAILED");
}

#[test]
fn a_topic_that_is_replaced_in_the_middle_of_a_refresh_does_not_get_the_new_ones_settings() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start_with(refreshing));
    let mut wire = source.node.wire();
    wire.create_topic("t", 1);
    doppel.mirror("dr", &source.address, "t");
    let mut pending = true;
    source.tamper(move |frame| {
        let is_asked = !frame.is_response && frame.api_key == ApiKey::DescribeConfigs as i16;
        if is_asked && std::mem::take(&mut pending) {
            wire.call(5, &delete_request(5, &["t"]));
            wire.create_configured("t", 1, &[("cleanup.policy", "compact")]);
        }
        Verdict::Untouched
    });
    doppel.wait_for("dr", "it has failed", |p| p.state == "FAILED");
    let_refresh_pass(&doppel);
    let policy = doppel.cli("config describe --topic t cleanup.policy --json");
    assert_eq!(policy.json::<Value>()[0]["value"], "delete");
}
