//! Each question that `mirror check` answers. tests/kafka has the permissions.

use anyhow::ensure;
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, DescribeLogDirsResponse};
use kafka_protocol::protocol::{Decodable, Encodable};
use serde_json::Value;

use crate::groups::calls::{Classic, assignment, commit, commit_request, coordinating};
use crate::mirroring::{mirrored_pair, source_with};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, batch, eventually};

const QUESTIONS: [&str; 8] = [
    "source",
    "versions",
    "permissions",
    "disk",
    "protection",
    "failover",
    "growth",
    "groups",
];

#[test]
fn a_check_before_the_start_sizes_the_data_names_what_is_unprotected_and_changes_nothing() {
    let (source, doppel) = (
        source_with(&["orders", "private", "refunds"]),
        Doppel::start(),
    );
    doppel
        .cli(&format!(
            "mirror create dr --source {} --config topics.exclude=private",
            source.address()
        ))
        .succeeds();
    let topic_bytes = 2 * batch::plain(&["a", "b", "c"]).len() as i64;
    let found = doppel.check("dr");
    assert_eq!(
        found.the("disk", "ok", "to be copied").amount,
        Some(2 * topic_bytes)
    );
    let unstarted = found.the("protection", "warning", "until");
    assert_eq!(unstarted.subjects, ["orders", "refunds"]);
    let unselected = found.the("protection", "warning", "not selected");
    assert_eq!(unselected.subjects, ["private"]);
    source.cli("topic delete private").succeeds();
    let found = doppel.check("dr --topics refunds");
    assert_eq!(
        found.the("disk", "ok", "to be copied").amount,
        Some(topic_bytes)
    );
    doppel
        .cli("mirror check dr --topics refund")
        .refuses(&["no topic named"]);
    doppel
        .cli("mirror check other")
        .refuses(&["no mirror named"]);
    assert_eq!(doppel.wire().topic_names(), [""; 0]);

    doppel.cli("mirror start dr").succeeds();
    doppel.wait_for_end("dr", 3);
    let found = doppel.check("dr");
    for question in QUESTIONS {
        assert_eq!(found.verdicts(question), ["ok"], "{found:#?}");
    }
    assert_eq!(found.the("disk", "ok", "to be copied").amount, Some(0));
    assert_names(&doppel.cli("mirror check dr").succeeds().stdout, &QUESTIONS);

    // A paused mirror discovers nothing.
    doppel.cli("mirror pause dr").succeeds();
    source.wire().create_topic("late", 1);
    source.cli("topic alter orders --partitions 3").succeeds();
    let found = doppel.check("dr");
    assert_eq!(
        found.the("protection", "problem", "selected but").subjects,
        ["late"]
    );
    let partial = found.the("protection", "problem", "some partitions");
    assert_eq!(partial.subjects, ["orders (2 of 3)"]);
    assert_eq!(
        found.the("protection", "warning", "paused").subjects.len(),
        2
    );
}

#[test]
fn a_check_says_what_a_failover_would_lose_and_then_how_the_source_has_grown() {
    let (mut source, doppel) = mirrored_pair(&["orders"]);
    let mut writer = source.wire().transactional("writer");
    writer.write(12, "orders", 1, 0).unwrap();
    doppel.wait_for("dr", "the transaction is here", |it| {
        it.destination_offset == Some(3 + i64::from(it.partition))
    });
    doppel.cli("mirror pause dr").succeeds();
    source.produce("orders", 0, &["d", "e"]);
    let found = doppel.check("dr");
    let lag = found.the("failover", "warning", "leave behind");
    assert_eq!(
        (lag.amount, &lag.subjects[..]),
        (Some(2), &["orders-0 (2)".to_owned()][..])
    );
    let open = format!("orders-1 (producer {})", writer.producer_id);
    assert_eq!(found.the("failover", "warning", "abort").subjects, [open]);

    source.kill().unwrap();
    let found = doppel.check("dr");
    found.the("source", "problem", source.address());
    found.the("failover", "unknown", "any amount");
    assert_eq!(found.verdicts("permissions"), ["unknown"]);
    doppel.cli("mirror stop dr").succeeds();
    assert_eq!(doppel.check("dr").verdicts("growth"), ["unknown"]);

    source.restart().unwrap();
    source.produce("orders", 0, &["f"]);
    source.cli("topic alter orders --partitions 3").succeeds();
    source.produce("orders", 2, &["g"]);
    let found = doppel.check("dr");
    let growth = found.the("growth", "problem", "past the failover");
    assert_eq!(growth.amount, Some(4));
    assert_eq!(growth.subjects, ["orders-0 (3)", "orders-2 (1)"]);
}

#[test]
fn a_source_that_mirrors_this_cluster_has_not_grown_and_needs_no_protection() {
    let (a, b) = mirrored_pair(&["orders"]);
    b.cli("mirror reverse dr").succeeds();
    b.wire().append_to_all("orders", 2, &batch::plain(&["d"]));
    a.wait_for_end("dr", 5);
    for node in [&a, &b] {
        let found = node.check("dr");
        for question in QUESTIONS {
            assert_eq!(found.verdicts(question), ["ok"], "{found:#?}");
        }
    }
}

#[test]
fn a_group_that_the_sync_skips_is_named_by_check_list_describe_stop_and_the_log() {
    let source = source_with(&["orders"]);
    let doppel = Doppel::start_with(|node| {
        node.set("group.initial.rebalance.delay.ms", 0)
            .set("mirror.group.offset.sync.interval.ms", 100)
    });
    doppel.mirror("dr", source.address(), "orders");
    let mut member = Classic::new(doppel.wire(), "busy-here", "orders");
    member.settle(assignment("orders", &[0, 1]));
    let request = commit_request("busy-here", "orders", &[(0, 1)]);
    commit(&mut coordinating(source.wire()), 8, &request);
    eventually("the group is listed", || {
        let found: Value = doppel.cli("mirror check dr --json").succeeds().json();
        ensure!(found.to_string().contains("busy-here"), "{found}");
        Ok(())
    });
    let found = doppel.check("dr");
    assert_names(
        &found.the("groups", "warning", "left").subjects[0],
        &["busy-here", "member"],
    );
    let skip = "group 'busy-here' is not synced: it has live members";
    for line in ["mirror list", "mirror describe dr", "mirror stop dr"] {
        assert_names(&doppel.cli(line).succeeds().stderr, &[skip]);
    }
    assert_eq!(doppel.log().unwrap().matches(skip).count(), 1);
}

/// Edits the body of a response frame, which follows `head` bytes.
pub fn edit<M: Decodable + Encodable>(
    frame: &mut Vec<u8>,
    head: usize,
    version: i16,
    how: fn(&mut M),
) {
    let mut message = M::decode(&mut Bytes::from(frame.split_off(head)), version).unwrap();
    how(&mut message);
    message.encode(frame, version).unwrap();
    let size = frame.len() as i32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
}

#[test]
fn a_check_names_the_versions_that_a_source_lacks_and_data_that_does_not_fit() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start());
    source.node.wire().create_topic("orders", 1);
    doppel
        .cli(&format!("mirror create dr --source {}", source.address))
        .succeeds();
    source.tamper(|passing| {
        if passing.is_response && passing.api_key == ApiKey::ApiVersions as i16 {
            edit(passing.bytes, 8, 3, |answer: &mut ApiVersionsResponse| {
                let apis = &mut answer.api_keys;
                apis.retain(|api| api.api_key != ApiKey::OffsetForLeaderEpoch as i16);
                for api in apis
                    .iter_mut()
                    .filter(|it| it.api_key == ApiKey::Metadata as i16)
                {
                    api.max_version = 9;
                }
            });
        } else if passing.is_response && passing.api_key == ApiKey::DescribeLogDirs as i16 {
            edit(
                passing.bytes,
                9,
                4,
                |answer: &mut DescribeLogDirsResponse| {
                    answer.results[0].topics[0].partitions[0].partition_size = 1 << 60;
                },
            );
        }
        Verdict::Untouched
    });
    let found = doppel.check("dr");
    let needed = &found.the("versions", "problem", "lacks").subjects;
    assert_names(&needed.concat(), &["OffsetForLeaderEpoch"]);
    assert_eq!(needed.len(), 1);
    assert_names(
        &found.the("versions", "warning", "without").subjects[0],
        &["Metadata v10"],
    );
    assert_eq!(
        found.the("disk", "problem", "add room").amount,
        Some(1 << 60)
    );
}
