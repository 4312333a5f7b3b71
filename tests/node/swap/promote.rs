//! `promote` with a source that is doppel. tests/kafka has the refusals.

use kafka_protocol::ResponseError::GroupAuthorizationFailed;
use kafka_protocol::messages::{
    ApiKey, DescribeGroupsResponse, ListOffsetsResponse, MetadataResponse,
};
use serde_json::Value;

use super::{assert_read_only, takes};
use crate::check::edit;
use crate::groups::calls::{Classic, assignment, commit, commit_request, committed, coordinating};
use crate::mirroring::{mirrored_pair, source_with};
use crate::protocol::retention::keyed::delete_before;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, batch};

#[test]
fn promote_first_takes_what_no_refresh_has_seen_and_can_be_repeated_without_the_source() {
    let (mut source, doppel) = mirrored_pair(&["orders", "refunds"]);
    let plan = doppel
        .cli("mirror promote dr --dry-run --quiet-period 0")
        .succeeds();
    assert_names(&plan.stdout, &["would promote 2 topics"]);
    assert_read_only(&doppel, "orders");
    doppel
        .cli("mirror promote dr --topics order")
        .refuses(&["no topic named"]);
    doppel.cli("mirror pause dr --topics refunds").succeeds();
    doppel
        .cli("mirror promote dr")
        .refuses(&["paused", "resume dr --topics refunds"]);

    source.cli("topic alter orders --partitions 3").succeeds();
    source
        .wire()
        .append("orders", 2, &batch::plain(&["new partition"]));
    source
        .cli("config set --topic orders max.message.bytes=123456")
        .succeeds();
    let request = commit_request("billing", "orders", &[(0, 2), (2, 1)]);
    commit(&mut coordinating(source.wire()), 8, &request);
    let line = "mirror promote dr --topics orders --quiet-period 0 --json";
    let answer: Value = doppel.cli(line).succeeds().json();
    assert_eq!(answer["promoted"], true);
    let partitions = answer["partitions"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(partitions.map(|it| &it["failoverOffset"])),
        [3, 3, 1]
    );
    assert_names(
        &doppel.cli("config describe --topic orders").stdout,
        &["123456"],
    );
    let positions = committed(&mut coordinating(doppel.wire()), "billing");
    assert_eq!(positions, [(0, 2), (2, 1)]);
    assert!(takes(&doppel, "orders", "local"));
    assert_read_only(&doppel, "refunds");

    doppel.cli("mirror resume dr --topics refunds").succeeds();
    source.kill().unwrap();
    doppel
        .cli("mirror promote dr --quiet-period 0 --timeout 1 --force")
        .refuses(&["`stop`", "nothing has changed"]);
    doppel
        .cli("mirror reverse dr")
        .refuses(&["Only `stop` works"]);
    assert_read_only(&doppel, "refunds");
    let again = doppel.cli("mirror promote dr --topics orders").succeeds();
    assert_names(&again.stdout, &["already"]);
}

#[test]
fn promote_refuses_while_the_mirror_is_behind_a_quiet_source() {
    let (source, doppel) = mirrored_pair(&["orders"]);
    doppel.cli("mirror pause dr").succeeds();
    for _ in 0..20 {
        source
            .wire()
            .append("orders", 0, &batch::plain(&[[b'x'; 100_000]]));
    }
    doppel
        .cli("mirror alter dr --config throttled.rate=1024")
        .succeeds();
    doppel.cli("mirror resume dr --no-wait").succeeds();
    doppel
        .cli("mirror promote dr --quiet-period 0 --timeout 1 --force")
        .refuses(&["the mirror is", "orders-0", "nothing has changed"]);
    assert_read_only(&doppel, "orders");

    doppel
        .cli("mirror alter dr --delete-config throttled.rate")
        .succeeds();
    doppel
        .cli("mirror promote dr --quiet-period 0 --no-wait")
        .succeeds();
    let stopped = doppel.wait_for("dr", "all have stopped", |it| it.state == "STOPPED");
    assert_eq!(stopped[0].failover_offset, Some(23));
}

#[test]
fn promote_waits_out_the_quiet_period_and_a_leader_that_has_less_than_was_seen() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start());
    source.node.wire().create_topic("orders", 1);
    source.node.produce("orders", 0, &["a", "b", "c"]);
    doppel.mirror("dr", &source.address, "orders");
    doppel.wait_for_end("dr", 3);
    doppel
        .cli("mirror promote dr --quiet-period 600 --timeout 1")
        .refuses(&["quiet period has not passed", "raise --timeout"]);

    source.tamper(|passing| {
        if passing.is_response && passing.api_key == ApiKey::ListOffsets as i16 {
            edit(passing.bytes, 9, 10, |answer: &mut ListOffsetsResponse| {
                answer.topics[0].partitions[0].offset = 2;
            });
        }
        Verdict::Untouched
    });
    doppel
        .cli("mirror promote dr --quiet-period 0 --dry-run")
        .refuses(&["less than it had", "ends at 2, not 3"]);
    assert_read_only(&doppel, "orders");
}

#[test]
fn promote_refuses_while_a_coordinator_of_the_source_is_offline_or_moves() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start());
    coordinating(source.node.wire()).create_topic("orders", 1);
    doppel.mirror("dr", &source.address, "orders");
    let offline: fn(&mut MetadataResponse) = |answer| {
        for topic in answer.topics.iter_mut().filter(|it| it.is_internal) {
            topic.partitions[3].leader_id.0 = -1;
        }
    };
    // Only the second look asks for that topic alone.
    let moved: fn(&mut MetadataResponse) = |answer| match &mut answer.topics[..] {
        [topic] if topic.is_internal => topic.partitions[3].leader_epoch += 1,
        _ => {}
    };
    for (how, cause) in [(offline, "offsets-3 has no leader"), (moved, "moved")] {
        source.tamper(move |passing| {
            if passing.is_response && passing.api_key == ApiKey::Metadata as i16 {
                edit(passing.bytes, 9, 13, how);
            }
            Verdict::Untouched
        });
        doppel
            .cli("mirror promote dr --quiet-period 0 --timeout 1 --force")
            .refuses(&["sync of group offsets failed", cause]);
        doppel.check("dr").the("groups", "problem", cause);
    }
    assert_read_only(&doppel, "orders");
}

#[test]
fn a_group_that_the_mirror_may_not_describe_is_in_the_way_until_it_is_excluded() {
    let source = ProxiedSource::start_with(|node| node.set("group.initial.rebalance.delay.ms", 0));
    let doppel = Doppel::start();
    source.node.wire().create_topic("orders", 1);
    doppel.mirror("dr", &source.address, "orders");
    let mut member = Classic::new(source.node.wire(), "private", "other");
    member.settle(assignment("other", &[0]));
    source.tamper(|passing| {
        if passing.is_response && passing.api_key == ApiKey::DescribeGroups as i16 {
            edit(
                passing.bytes,
                9,
                6,
                |answer: &mut DescribeGroupsResponse| {
                    answer.groups[0].error_code = GroupAuthorizationFailed.code();
                },
            );
        }
        Verdict::Untouched
    });
    doppel
        .cli("mirror promote dr --quiet-period 0 --dry-run")
        .refuses(&["'private'", "groups.exclude"]);
    let alter = "mirror alter dr --config groups.exclude=private";
    doppel.cli(alter).succeeds();
    assert_eq!(doppel.check("dr").verdicts("groups"), ["ok"]);
    doppel.cli("mirror promote dr --quiet-period 0").succeeds();
}

#[test]
fn promote_takes_a_topic_that_its_pattern_matches_only_after_the_last_refresh() {
    let (source, doppel) = (source_with(&["shop-old"]), Doppel::start());
    doppel.mirror("dr", source.address(), "shop-.*");
    doppel.wait_for_end("dr", 3);
    // This one returns only after a refresh, so none is under way afterwards.
    doppel.cli("mirror start dr").succeeds();
    source.wire().create_topic("shop-new", 1);
    assert!(takes(&source, "shop-new", "there"));
    let line = "mirror promote dr --topics shop-.* --quiet-period 0";
    assert_names(&doppel.cli(line).succeeds().stdout, &["2 topics"]);
    assert!(takes(&doppel, "shop-new", "here"));
    assert_eq!(doppel.consume("shop-new", 0), ["there", "here"]);
}

#[test]
fn promote_warns_of_the_offsets_that_were_missed_or_left_out() {
    let (source, doppel) = mirrored_pair(&["orders"]);
    source.wire().create_topic("events", 1);
    assert!(takes(&source, "events", "early"));
    let start = "mirror start dr --topics events --from latest";
    doppel.cli(start).succeeds();
    doppel.cli("mirror pause dr").succeeds();
    source.produce("orders", 0, &["d", "e"]);
    delete_before(&mut source.wire(), "orders", 5);
    doppel.cli("mirror resume dr").succeeds();
    let done = doppel.cli("mirror promote dr --quiet-period 0").succeeds();
    assert_names(
        &done.stderr,
        &[
            "missed offsets",
            "lists: orders-0",
            "'events' before offset 1",
        ],
    );
}
