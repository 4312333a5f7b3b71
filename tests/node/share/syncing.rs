//! What the sync takes over of a share group, and what it leaves alone.

use serde_json::Value;

use super::*;
use crate::groups::calls::{commit, commit_request, committed, standing};
use crate::rig::assert_names;

/// A node whose mirror `dr` has the source's ten records.
pub fn mirror_of(source: &Doppel) -> Doppel {
    let doppel = Doppel::start_with(patient);
    coordinating(doppel.wire());
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", 10);
    doppel
}

/// Waits until a sync that began after this call has ended.
#[track_caller]
pub fn await_sync(source: &Doppel, doppel: &Doppel) {
    // The first sync to bring one of these may have read the other groups earlier.
    for offset in [1, 2, 0] {
        set_start(source, "witness", offset);
        await_start(doppel, "witness", offset);
    }
}

/// Both `check` and `describe` must say it.
#[track_caller]
fn assert_reported(doppel: &Doppel, parts: &[&str]) {
    for line in ["mirror check dr", "mirror describe dr"] {
        let outcome = doppel.cli(line);
        assert_names(&(outcome.stdout + &outcome.stderr), parts);
    }
}

#[track_caller]
fn commit_at(node: &Doppel, group: &str, offset: i64) {
    let request = commit_request(group, "t", &[(0, offset)]);
    assert_eq!(commit(&mut node.wire(), 9, &request), [(0, None)]);
}

/// Those that are set for the group itself.
#[track_caller]
fn own_settings(node: &Doppel, group: &str) -> Vec<String> {
    let line = format!("config describe --group {group} --json");
    let all: Vec<Value> = node.cli(&line).succeeds().json();
    let own = all.iter().filter(|it| it["source"] == "group");
    own.map(|it| {
        format!(
            "{}={}",
            it["name"].as_str().unwrap(),
            it["value"].as_str().unwrap()
        )
    })
    .collect()
}

#[test]
fn a_start_offset_creates_its_group_follows_both_ways_and_is_held_at_the_local_end() {
    let source = with_records();
    set_start(&source, "g", 0);
    let mut member = join(&source, "g");
    assert_eq!(member.take(10), fresh(0..10));
    assert_eq!(
        member.acknowledge(0, &[(0, 3, ACCEPT), (6, 6, ACCEPT)]),
        None
    );
    let mut doppel = mirror_of(&source);
    await_start(&doppel, "g", 4);
    assert_eq!(standing(&mut doppel.wire(), "g").unwrap(), "share Empty");
    assert_eq!(member.acknowledge(0, &[(4, 5, ACCEPT)]), None);
    await_start(&doppel, "g", 7);

    member.leave(&mut source.wire());
    for (there, here) in [(2, 2), (25, 10)] {
        set_start(&source, "g", there);
        await_start(&doppel, "g", here);
    }
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    coordinating(doppel.wire());
    for here in [20, 25] {
        append(&source, 10);
        await_start(&doppel, "g", here);
    }
}

#[test]
fn a_group_with_members_or_progress_here_is_left_alone_and_reported() {
    let source = with_records();
    let groups = ["live", "worked"];
    groups.iter().for_each(|it| set_start(&source, it, 2));
    let doppel = mirror_of(&source);
    groups.iter().for_each(|it| await_start(&doppel, it, 2));
    let mut live = join(&doppel, "live");
    work(&doppel, "worked", &fresh(2..10), &[(2, 3)]);

    groups.iter().for_each(|it| set_start(&source, it, 8));
    await_sync(&source, &doppel);
    assert_eq!(groups.map(|it| start(&doppel, it)), [Some(2), Some(4)]);
    assert_reported(
        &doppel,
        &["worked", "live members here", "a client has committed"],
    );

    live.leave(&mut doppel.wire());
    doppel.cli("group delete worked").succeeds();
    for group in groups {
        await_start(&doppel, group, 8);
        // The leader may still have the progress from before.
        assert_eq!(join(&doppel, group).take(2), fresh(8..10));
    }
}

#[test]
fn a_name_that_the_other_kind_has_here_is_reported_and_skipped_and_all_other_groups_are_synced() {
    let source = with_records();
    let doppel = mirror_of(&source);
    commit_at(&doppel, "shared-there", 1);
    set_start(&doppel, "shared-here", 1);
    configure(&mut source.wire(), "shared-there", FROM_EARLIEST);
    for group in ["a-share", "shared-there", "z-share"] {
        set_start(&source, group, 7);
    }
    for group in ["a-consumer", "shared-here", "z-consumer"] {
        commit_at(&source, group, 7);
    }
    await_sync(&source, &doppel);

    let starts = ["a-share", "shared-here", "z-share"].map(|it| start(&doppel, it));
    assert_eq!(starts, [7, 1, 7].map(Some));
    let commits = ["a-consumer", "shared-there", "z-consumer"];
    let commits = commits.map(|it| committed(&mut doppel.wire(), it));
    assert_eq!(commits, [7, 1, 7].map(|offset| [(0, offset)]));
    assert_eq!(own_settings(&doppel, "shared-there"), [""; 0]);
    assert_reported(
        &doppel,
        &[
            "shared-there",
            "a share group at the source and a consumer group here",
            "shared-here",
            "a consumer group at the source and a share group here",
        ],
    );

    for group in ["shared-there", "shared-here"] {
        doppel.cli(&format!("group delete {group}")).succeeds();
    }
    await_sync(&source, &doppel);
    assert_eq!(start(&doppel, "shared-there"), Some(7));
    assert_eq!(committed(&mut doppel.wire(), "shared-here"), [(0, 7)]);
    doppel
        .check("dr")
        .the("groups", "ok", "no group is skipped");
}

#[test]
fn share_settings_are_copied_but_never_replaced_and_what_differs_is_reported() {
    let source =
        with_records_and(|node| node.set("group.share.max.partition.max.record.locks", 9000));
    let doppel = mirror_of(&source);
    configure(
        &mut doppel.wire(),
        "g",
        &[("share.delivery.count.limit", "7")],
    );
    let there = [
        ("consumer.session.timeout.ms", "50000"),
        ("share.delivery.count.limit", "3"),
        ("share.isolation.level", "read_committed"),
        ("share.partition.max.record.locks", "9000"),
    ];
    configure(&mut source.wire(), "g", &there);
    set_start(&source, "g", 5);
    await_sync(&source, &doppel);
    let here = [
        "share.delivery.count.limit=7",
        "share.isolation.level=read_committed",
    ];
    assert_eq!(own_settings(&doppel, "g"), here);
    assert_eq!(start(&doppel, "g"), Some(5));
    let differences = [
        "share.delivery.count.limit=3 at the source and 7 here",
        "lacks the source's share.partition.max.record.locks=9000",
    ];
    assert_reported(&doppel, &differences);
    let plan = doppel.cli("mirror promote dr --dry-run --quiet-period 0");
    assert_names(&plan.succeeds().stderr, &differences);

    source
        .cli("config unset --group g share.isolation.level")
        .succeeds();
    doppel
        .cli("config unset --group g share.delivery.count.limit")
        .succeeds();
    await_sync(&source, &doppel);
    assert_eq!(
        own_settings(&doppel, "g"),
        ["share.delivery.count.limit=3", here[1]]
    );
}
