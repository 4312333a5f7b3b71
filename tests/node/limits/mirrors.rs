//! Mirrors: their names, settings and selections, and what they remember and take from a source.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytes::Bytes;
use doppel_net::admin::{AlterMirror, CreateMirror, ListMirrors, StartMirror};
use doppel_runtime::limits::*;
use kafka_protocol::ResponseError::MessageTooLarge;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ApiKey, FetchResponse, ListGroupsResponse};
use kafka_protocol::protocol::{Decodable, Encodable};
use serde_json::json;

use super::requests::{batch_of, fetch_all};
use super::*;
use crate::groups::calls::{commit, commit_request, committed, coordinating, group_id};
use crate::protocol::retention::keyed::delete_before;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::calls::text;
use crate::rig::{batch, eventually};

/// Patterns that compile to a few percent less than 1 MiB, and more.
pub(super) fn around_a_compiled_mebibyte() -> [String; 2] {
    [31, 34].map(|thousands| format!("(?:a{{1000}}){{{thousands}}}"))
}

fn create(node: &Doppel, name: &str, source: &Doppel) -> Result<Value, String> {
    let config = json!({ "bootstrap.servers": source.address() });
    (node.wire()).admin::<CreateMirror>(json!({ "name": name, "config": config }))
}

fn start(node: &Doppel, name: &str, topics: &str) -> Result<Value, String> {
    (node.wire()).admin::<StartMirror>(json!({ "name": name, "topics": topics }))
}

/// Waits until the group sync has failed for a limit, or has succeeded if there is none.
#[track_caller]
fn await_group_sync(node: &Doppel, limit: Option<usize>) {
    eventually("the sync has ended as expected", || {
        let list = node.wire().admin::<ListMirrors>("{}").unwrap();
        let syncs = list[0]["syncs"].as_array().unwrap();
        let sync = syncs.iter().find(|it| it["name"] == "groupOffsets");
        let has_ended = sync.is_some_and(|sync| match limit {
            Some(limit) => sync["lastError"].to_string().contains(&limit.to_string()),
            None => sync["lastSuccessAt"].is_number(),
        });
        ensure!(has_ended, "{syncs:?}");
        Ok(())
    });
}

#[test]
fn a_mirrors_name_settings_and_lists_are_taken_up_to_their_limits() {
    let (source, node) = (Capped::at(128), Capped::at(256));
    source.wire().create_topic("t", 1);
    assert_admin_edge(NAME_BYTES, |length| {
        create(&node, &"m".repeat(length), &source)
    });
    create(&node, "dr", &source).unwrap();
    assert_admin_edge(LIST_BYTES, |bytes| {
        start(&node, "dr", &(" ".repeat(bytes - 1) + "t"))
    });

    let alter =
        |set: Value| (node.wire()).admin::<AlterMirror>(json!({ "name": "dr", "set": set }));
    assert_admin_edge(SETTING_VALUE_BYTES, |bytes| {
        alter(json!({ "groups.exclude": "g".repeat(bytes) }))
    });
}

#[test]
#[ignore = "compiles megabytes of patterns"]
fn patterns_are_taken_up_to_their_compiled_sizes() {
    let (source, node) = (Capped::at(128), Capped::at(256));
    create(&node, "dr", &source).unwrap();
    let alter =
        |set: Value| (node.wire()).admin::<AlterMirror>(json!({ "name": "dr", "set": set }));
    let [fitting, too_large] = around_a_compiled_mebibyte();
    alter(json!({ "groups.exclude": fitting })).unwrap();
    let refusal = alter(json!({ "groups.exclude": too_large })).unwrap_err();
    assert_names(&refusal, &[&PATTERN_PROGRAM_BYTES.to_string()]);
    let mut counts = [LIST_PROGRAM_BYTES / PATTERN_PROGRAM_BYTES; 2]
        .into_iter()
        .zip(0..);
    assert_admin_edge(LIST_PROGRAM_BYTES, |_| {
        let (count, more) = counts.next().unwrap();
        let list = Vec::from_iter((0..count + more).map(|it| format!("{fitting}{it}")));
        alter(json!({ "groups.exclude": list.join(",") }))
    });

    // A start compiles the mirror's settings too.
    alter(json!({ "groups.exclude": "g" })).unwrap();

    // So it is for the patterns of all of a mirror's starts.
    source.wire().create_topic("t", 1);
    let lists = |numbers: std::ops::Range<usize>| {
        let patterns = Vec::from_iter(numbers.map(|it| format!("{fitting}{it}")));
        start(&node, "dr", &format!("t,{}", patterns.join(",")))
    };
    lists(0..4).and(lists(4..8)).unwrap();
    let refusal = lists(8..9).unwrap_err();
    assert_names(
        &refusal,
        &["earlier starts", &LIST_PROGRAM_BYTES.to_string()],
    );
}

#[test]
#[ignore = "makes thousands of calls"]
fn a_node_takes_its_mirrors_and_a_mirror_its_selections() {
    let (source, mut node) = (Capped::at(256), Capped::at(512));
    source.wire().create_topic("t", 1);
    (1..MIRRORS).for_each(|it| drop(create(&node, &format!("m{it}"), &source).unwrap()));
    assert_admin_edge(MIRRORS, |number| {
        create(&node, &format!("m{number}"), &source)
    });

    let numbered = |number: usize| start(&node, "m1", &format!("t,n{number}-.*"));
    (1..SELECTIONS).for_each(|it| drop(numbered(it).unwrap()));
    assert_admin_edge(SELECTIONS, numbered);

    node.crash_and_restart();
    source.wire().append("t", 0, &batch::plain(&["v"]));
    node.wait_for_end("m1", 1);
}

#[test]
#[ignore = "stores megabytes of lists"]
fn a_mirror_stores_a_mebibyte_of_lists_and_one_of_settings() {
    let (source, node) = (Capped::at(128), Capped::at(256));
    for name in ["m2", "m3", "m4"] {
        create(&node, name, &source).unwrap();
    }
    // Each start excludes a topic of one letter, since a list alone cannot pass its own limit.
    for (mirror, more) in [("m2", 0), ("m3", 1)] {
        source.wire().create_topic(mirror, 1);
        let lists = SELECTION_BYTES / LIST_BYTES;
        let list = |number: usize, more: usize| {
            let last = format!(",n{number}-.*");
            let gap = LIST_BYTES + more - "x".len() - mirror.len() - last.len();
            format!("{mirror}{}{last}", " ".repeat(gap))
        };
        let start = |topics: String| {
            let request = json!({ "name": mirror, "topics": topics, "exclude": "x" });
            node.wire().admin::<StartMirror>(request)
        };
        (1..lists).for_each(|it| drop(start(list(it, 0)).unwrap()));
        let last = start(list(0, more));
        assert_eq!(
            last.is_err_and(|it| it.contains(&SELECTION_BYTES.to_string())),
            more > 0
        );
    }

    // A Kafka client's other settings have no effect here, and are kept.
    let keys = "acks,batch.size,linger.ms,retries,buffer.memory,max.block.ms,compression.type,\
                group.id,max.poll.records,auto.offset.reset,enable.auto.commit,isolation.level,\
                session.timeout.ms,heartbeat.interval.ms,check.crcs,max.request.size";
    let keys = Vec::from_iter(keys.split(','));
    assert_admin_edge(SETTINGS_FILE_BYTES, |bytes| {
        let taken = "bootstrap.servers".len() + source.address().len();
        let values = keys.iter().enumerate().map(|(place, key)| {
            (
                key,
                "1".repeat((bytes - taken + place) / keys.len() - key.len()),
            )
        });
        let set = BTreeMap::from_iter(values);
        (node.wire()).admin::<AlterMirror>(json!({ "name": "m4", "set": set }))
    });
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn the_largest_batch_is_mirrored_and_a_larger_one_fails_its_partition() {
    let source = ProxiedSource::start_with(|node| {
        small(node).set("socket.request.max.bytes", 2 * BATCH_BYTES)
    });
    cap(&source.node, 768);
    let mut node = Capped::with(384, |node| node.set("mirror.failed.retry.max.attempts", 1));
    let mut wire = source.node.wire();
    wire.create_configured("t", 1, &[("max.message.bytes", "2000000000")]);
    assert_edge(BATCH_BYTES, [0, MessageTooLarge.code()], |bytes| {
        wire.offer("t", 0, &batch_of(bytes)).error_code
    });
    node.mirror("dr", &source.address, "t");
    node.wait_for_end("dr", 1);

    // No doppel takes such a batch, so the proxy puts it in the place of a small one.
    let (small, mut large) = (batch::plain(&["too large"]), batch_of(BATCH_BYTES + 1));
    large[..8].copy_from_slice(&1_i64.to_be_bytes());
    large[12..16].fill(0);
    let (tail, large, mut version) = (small[16..].to_vec(), Bytes::from(large), 0);
    source.tamper(move |frame| {
        if frame.api_key == ApiKey::Fetch as i16 && !frame.is_response {
            version = i16::from_be_bytes([frame.bytes[6], frame.bytes[7]]);
        }
        if !frame.bytes.windows(tail.len()).any(|it| it == tail) {
            return Verdict::Untouched;
        }
        let mut response = FetchResponse::decode(&mut &frame.bytes[9..], version).unwrap();
        response.responses[0].partitions[0].records = Some(large.clone());
        let mut changed = frame.bytes[4..9].to_vec();
        response.encode(&mut changed, version).unwrap();
        *frame.bytes = framed(&changed);
        Verdict::Changed
    });
    // So that no fetch is under way whose version the proxy has not seen.
    node.crash_and_restart();
    assert_eq!(fetch_all(&mut node.wire(), "t", 0), BATCH_BYTES);
    wire.append("t", 0, &small);
    let failed = node.wait_for("dr", "it has failed", |it| it.state == "FAILED");
    assert_names(
        failed[0].error_message.as_ref().unwrap(),
        &[&BATCH_BYTES.to_string()],
    );
}

#[test]
#[ignore = "runs about a hundred commands"]
fn a_partition_lists_its_newest_missed_ranges_and_failovers() {
    let (source, node) = (Capped::at(128), Capped::at(128));
    let (mut wire, record) = (source.wire(), batch::plain(&["v"]));
    wire.create_topic("t", 1);
    wire.append("t", 0, &record);
    node.mirror("dr", source.address(), "t");
    node.wait_for_end("dr", 1);
    for round in 1..=MISSED_RANGES + 1 {
        node.cli("mirror pause dr").succeeds();
        let kept = wire.append("t", 0, &record) + 1;
        wire.append("t", 0, &record);
        delete_before(&mut wire, "t", kept);
        node.cli("mirror resume dr").succeeds();
        let missed = node.wait_for_end("dr", kept + 1).remove(0).missed_ranges;
        assert_eq!(missed.len(), round.min(MISSED_RANGES));
        let oldest_to = if round > MISSED_RANGES { 4 } else { 2 };
        assert_eq!(missed[0], json!({ "from": 1, "to": oldest_to }));
    }

    let mut offsets = Vec::new();
    for round in 1..=EARLIER_FAILOVERS + 1 {
        node.cli("mirror stop dr").succeeds();
        offsets.push(wire.append("t", 0, &record));
        node.cli("mirror start dr --truncate").succeeds();
        node.wait_for_end("dr", offsets[round - 1] + 1);
        let described: Value = node.cli("mirror describe dr --json").succeeds().json();
        let listed = described[0]["failovers"].as_array().unwrap().iter();
        let listed = Vec::from_iter(listed.map(|it| it["offset"].as_i64().unwrap()));
        assert_eq!(listed, offsets[round.saturating_sub(EARLIER_FAILOVERS)..]);
    }
    let cuts = std::fs::read_dir(node.data_dir().join("diverged/t-0")).unwrap();
    assert!(cuts.count() > REMEMBERED_CUTS);
}

#[test]
#[ignore = "opens a thousand transactions"]
fn stop_names_so_many_open_transactions_and_aborts_all() {
    let (source, node) = (Capped::at(128), Capped::at(128));
    source.wire().create_topic("t", 2);
    for number in 0..=NAMED_ABORTS {
        let mut writer = source.wire().transactional(&number.to_string());
        (0..if number == 0 { 1 } else { 2 }).for_each(|it| writer.write(12, "t", it, 0).unwrap());
    }
    let open = |partition: i32| NAMED_ABORTS + 1 - partition as usize;
    node.mirror("dr", source.address(), "t");
    node.wait_for("dr", "all is mirrored", |it| {
        it.destination_offset == Some(open(it.partition) as i64)
    });
    node.cli("mirror stop dr").succeeds();
    for status in node.describe("dr") {
        assert_eq!(status.aborted_transactions.len(), NAMED_ABORTS);
        let aborted = node.wire().stable("t", status.partition).1;
        assert_eq!(aborted.len(), open(status.partition));
    }
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_source_may_list_so_many_groups() {
    const EACH: usize = 1024;
    let source = ProxiedSource::start_with(small);
    coordinating(source.node.wire()).create_topic("t", 1);
    let node = Capped::with(1536, |node| {
        node.set("mirror.group.offset.sync.interval.ms", 1000)
    });
    let list = |more: usize| {
        let groups = (0..LISTED_GROUP_BYTES / EACH).map(|number| {
            let width = EACH - 256 + if number == 0 { more } else { 0 };
            ListedGroup::default().with_group_id(group_id(&format!("{number:0width$}")))
        });
        let mut body = Vec::new();
        let response = ListGroupsResponse::default().with_groups(groups.collect());
        response.encode(&mut body, 5).unwrap();
        source.tamper(move |frame| {
            if !frame.is_response || frame.api_key != ApiKey::ListGroups as i16 {
                return Verdict::Untouched;
            }
            *frame.bytes = framed(&[&frame.bytes[4..9], &body].concat());
            Verdict::Changed
        });
    };
    list(0);
    let line = format!(
        "mirror create dr --source {} --config groups.include=g",
        source.address
    );
    node.cli(&line).succeeds();
    node.cli("mirror start dr --topics t").succeeds();
    await_group_sync(&node, None);
    assert!(source.changed_frames() > 0);
    list(1);
    await_group_sync(&node, Some(LISTED_GROUP_BYTES));
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_sync_reads_so_many_positions() {
    const EACH: usize = 32 * 1024;
    const PARTITIONS: usize = 64;
    let roomy = |node: NodeBuilder| {
        (node.set("offset.metadata.max.bytes", STRING_BYTES))
            .set("offsets.topic.num.partitions", 7)
            .set("mirror.group.offset.sync.interval.ms", 1000)
    };
    let (source, node) = (Capped::with(1536, roomy), Capped::with(2048, roomy));
    let mut wire = coordinating(source.wire());
    wire.create_topic("t", PARTITIONS as i32);
    let offsets = Vec::from_iter((0..PARTITIONS as i32).map(|index| (index, 0)));
    let mut fill = |group: usize, more: usize| {
        let mut request = commit_request(&group.to_string(), "t", &offsets);
        for (place, it) in request.topics[0].partitions.iter_mut().enumerate() {
            let bytes = EACH - 64 + if place == 0 { more } else { 0 };
            it.committed_metadata = Some(text(&"m".repeat(bytes)));
        }
        eventually("the group has committed", || {
            let codes = commit(&mut wire, 9, &request);
            ensure!(codes.iter().all(|it| it.1.is_none()), "{codes:?}");
            Ok(())
        });
    };
    let groups = SYNCED_BYTES / EACH / PARTITIONS;
    (0..groups).for_each(|group| fill(group, 0));
    node.mirror("dr", source.address(), "t");
    await_group_sync(&node, None);
    for group in 0..groups {
        assert_eq!(committed(&mut node.wire(), &group.to_string()), offsets);
    }
    fill(0, 1);
    await_group_sync(&node, Some(SYNCED_BYTES));
}
