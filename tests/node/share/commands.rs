//! Share groups in `doppel group`, `config`, `cluster` and `acl`.

use std::process::Command;

use kafka_protocol::ResponseError::GroupAuthorizationFailed;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use serde_json::{Value, json};

use super::*;
use crate::authorization::site::{guarded, guest};
use crate::check::edit;
use crate::group_commands::{column, describe, offsets};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{DOPPEL, assert_names, run};

/// The lines of a command's output, without their padding.
#[track_caller]
fn rows(doppel: &Doppel, line: &str) -> Vec<String> {
    let lines = doppel.cli(line).succeeds().lines().into_iter();
    lines
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn a_live_share_group_shows_its_members_and_what_it_has_not_finished_and_is_not_changed() {
    let doppel = with_records();
    doppel
        .cli("group reset billing --to 9 --topics t")
        .succeeds();
    set_start(&doppel, "g", 0);
    let mut members = [(); 2].map(|()| join(&doppel, "g"));
    members.sort_by_key(|it| it.heartbeat.member_id.to_string());
    let ids = members
        .each_ref()
        .map(|it| it.heartbeat.member_id.to_string());
    assert_eq!(members[0].take(10), fresh(0..10));
    assert_eq!(
        members[0].acknowledge(0, &[(0, 2, ACCEPT), (5, 6, REJECT)]),
        None
    );

    let group = describe(&doppel, "g");
    let partition = json!({ "topic": "t", "partition": 0, "offset": 3, "logEndOffset": 10,
                            "lag": 5, "memberId": null, "memberIds": ids });
    assert_eq!(group["partitions"], json!([partition]));
    assert_eq!(column(&group["members"], "memberId"), json!(ids));
    assert_eq!(
        group["members"][1]["assignment"],
        json!([{ "topic": "t", "partition": 0 }])
    );
    let text = rows(&doppel, "group describe g").join("\n");
    let member = format!("{} tests 127.0.0.1 1 t:0", ids[0]);
    assert_names(
        &text,
        &["Type: share", "START-OFFSET", "t 0 3 10 5 2", &member],
    );
    let listed = ["billing classic Empty 0 1", "g share Stable 2 5"];
    assert_eq!(rows(&doppel, "group list")[1..], listed);

    for line in [
        "group reset g --to 0",
        "group delete g",
        "group delete g --topic t",
    ] {
        doppel.cli(line).refuses(&["has members", "stop"]);
    }
    let planned = doppel.cli("group reset g --to 0 --dry-run").succeeds();
    assert_names(&planned.stderr, &["has members"]);
    assert_eq!(describe(&doppel, "g"), group);
}

#[test]
fn start_offsets_are_reset_and_deleted_with_the_flags_of_a_consumer_group() {
    let doppel = with_records();
    doppel.create_topic("u", 2);
    doppel.produce("u", 1, &["a", "b"]);
    for (flags, expected) in [
        ("--share --to latest --topics t,u", [10, 0, 2]),
        ("--shift -1", [9, 0, 1]),
        ("--to earliest --dry-run", [9, 0, 1]),
        ("--share --to earliest --topics u --partition 1", [9, 0, 0]),
        ("--to 3", [3, 0, 2]),
        ("--to 2023-11-14T22:13:20.001Z --topics t", [1, 0, 2]),
    ] {
        doppel.cli(&format!("group reset g {flags}")).succeeds();
        assert_eq!(offsets(&doppel, "g"), json!(expected), "{flags}");
    }
    let moved = doppel
        .cli("group reset g --shift 4 --topics t --json")
        .succeeds();
    let change = json!({ "topic": "t", "partition": 0, "previousOffset": 1, "offset": 5 });
    assert_eq!(moved.json::<Value>(), json!([change]));

    let deleted = doppel.cli("group delete g --topic u --json").succeeds();
    assert_eq!(
        deleted.json::<Value>(),
        json!({ "name": "g", "topic": "u", "offsets": 2 })
    );
    doppel
        .cli("group delete g --topic u")
        .refuses(&["no offsets in topic u"]);
    assert_eq!(
        rows(&doppel, "group delete g"),
        ["Deleted group g with 1 offset."]
    );
    for line in [
        "describe g",
        "delete g",
        "delete g --topic t",
        "reset g --share --to 0",
    ] {
        doppel
            .cli(&format!("group {line}"))
            .refuses(&["does not exist"]);
    }
}

#[test]
fn a_new_group_is_of_the_kind_that_was_asked_for_and_neither_kind_is_taken_for_the_other() {
    const NAME: &str = "a\n\x1b[2J";
    let doppel = with_records();
    let reset = |name: &str, flags: &[&str]| {
        let args = ["group", "reset", name, "--to", "1", "--topics", "t"];
        doppel.cli_with(&[&args[..], flags].concat(), "")
    };
    reset("planned", &["--share", "--dry-run"]).succeeds();
    (doppel.cli("group reset planned --share --to 1")).refuses(&["--topics creates one"]);
    assert_names(
        &reset("c", &[]).succeeds().stderr,
        &["consumer group", "--share"],
    );
    reset("c", &["--share"]).refuses(&["group c is a consumer group", "leave out --share"]);
    reset(NAME, &["--share"]).succeeds();
    let listed = [r"a\n\u{1b}[2J share Empty 0 9", "c classic Empty 0 9"];
    assert_eq!(rows(&doppel, "group list")[1..], listed);
    let consume = doppel.cli_with(&["topic", "consume", "t", "--group", NAME], "");
    consume.refuses(&[r"group a\n\u{1b}[2J is a share group"]);
}

#[test]
fn a_broker_that_tells_no_lag_has_it_measured_from_the_log_end() {
    let source = ProxiedSource::start_with(patient);
    let doppel = &source.node;
    coordinating(doppel.wire()).create_topic("t", 1);
    append(doppel, 10);
    set_start(doppel, "g", 0);
    work(doppel, "g", &fresh(0..10), &[(0, 3), (6, 7)]);
    assert_eq!(describe(doppel, "g")["lag"], 4);

    source.tamper(|frame| {
        if !frame.is_response || frame.api_key != ApiKey::ApiVersions as i16 {
            return Verdict::Untouched;
        }
        edit(frame.bytes, 8, 3, |answer: &mut ApiVersionsResponse| {
            let key = ApiKey::DescribeShareGroupOffsets as i16;
            let api = answer.api_keys.iter_mut().find(|it| it.api_key == key);
            api.unwrap().max_version = 0;
        });
        Verdict::Changed
    });
    let mut command = Command::new(DOPPEL);
    command.args([
        "group",
        "describe",
        "g",
        "--json",
        "--bootstrap-server",
        &source.address,
    ]);
    assert_eq!(run(&mut command, "").succeeds().json::<Value>()["lag"], 6);
}

#[test]
fn the_feature_and_a_groups_settings_are_shown_and_a_bad_value_is_explained() {
    let doppel = with_records();
    assert!(rows(&doppel, "cluster describe").contains(&"share.version 1 1".to_owned()));
    let upgrade = |level| doppel.cli(&format!("cluster upgrade --feature share.version={level}"));
    upgrade(1).succeeds();
    (doppel.cli("config set share.isolation.level=read_committed")).refuses(&["--group"]);
    upgrade(2).refuses(&["share.version only up to level 1"]);
    upgrade(0).refuses(&["lowers none"]);

    let set = |setting| doppel.cli(&format!("config set --group g {setting}"));
    set("share.auto.offset.reset=earliest share.delivery.count.limit=3").succeeds();
    set("share.auto.offset.reset=first").refuses(&["earliest", "by_duration"]);
    set("share.delivery.count.limit=99").refuses(&["group.share.max.delivery.count.limit"]);
    set("share.isolaton.level=read_committed").refuses(&["share.isolation.level"]);
    let shown = [
        "share.auto.offset.reset group earliest",
        "share.delivery.count.limit group 3",
        "share.isolation.level default read_uncommitted",
    ];
    assert_names(
        &rows(&doppel, "config describe --group g").join("\n"),
        &shown,
    );
    assert_eq!(join(&doppel, "g").take(10), fresh(0..10));
}

#[test]
fn the_rights_of_a_consumer_are_enough_for_a_share_consumer() {
    let doppel = with_records_and(guarded);
    set_start(&doppel, "g", 0);
    let mut member = Sharer::new(doppel.wire(), "g", "t");
    let mut coordinator = guest(&doppel, "alice");
    member.wire = guest(&doppel, "alice");
    assert_eq!(
        member.beat(&mut coordinator).error_code,
        GroupAuthorizationFailed.code()
    );

    doppel
        .cli("acl add --allow alice --consumer --topic t --group g")
        .succeeds();
    member.join(&mut coordinator);
    assert_eq!(member.take(10), fresh(0..10));
    assert_eq!(member.acknowledge(0, &[(0, 9, ACCEPT)]), None);
    member.leave(&mut coordinator);
    assert_eq!(start(&doppel, "g"), Some(10));
}
