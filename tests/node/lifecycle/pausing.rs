//! `pause` and `resume`, and the log start meanwhile.

use serde_json::json;

use super::assert_read_only;
use crate::mirroring::{assert_same_topic, mirrored_pair, source_with};
use crate::protocol::retention::keyed::{HOUR_MS, delete_before, range, wait_for_range};
use crate::rig::{Doppel, assert_names, batch};

/// Writes to both topics, and waits until `running` has that.
fn write_to_both(source: &Doppel, doppel: &Doppel, end: i64) {
    for topic in ["held", "running"] {
        (source.wire()).append_to_all(topic, 2, &batch::plain(&["more"]));
    }
    doppel.wait_for("dr", "the other topic goes on", |p| {
        p.topic == "held" || p.destination_offset == Some(end)
    });
}

#[test]
fn a_paused_topic_keeps_its_position_and_its_start_across_a_kill_and_a_move() {
    let (source, mut doppel) = mirrored_pair(&["held", "running"]);
    for _ in 0..2 {
        let paused = doppel.cli("mirror pause dr --topics held").succeeds();
        assert_names(&paused.stdout, &["paused 1 topic"]);
    }
    delete_before(&mut source.wire(), "held", 2);
    write_to_both(&source, &doppel, 4);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    for shard in [0, 1] {
        let line = format!("placement move held-0 --shard {shard}");
        doppel.cli(&line).succeeds();
    }
    write_to_both(&source, &doppel, 5);
    for p in &doppel.describe("dr")[..2] {
        assert_eq!(
            (&*p.state, p.lag, p.last_known_lag),
            ("PAUSED", None, Some(0))
        );
    }
    assert_eq!(range(&mut doppel.wire(), "held"), (0, 3));
    assert_read_only(&doppel, "held");
    for command in ["resync", "recover"] {
        let refused = doppel.cli(&format!("mirror {command} dr --topics held"));
        let refused = refused.exits(1);
        assert_names(&refused.stderr, &["refused held", "mirror resume"]);
        assert_eq!(refused.stdout, "No topic of mirror dr has changed.\n");
    }
    let rehearsed = doppel.cli("mirror resync dr --topics held --dry-run");
    assert_names(&rehearsed.exits(1).stderr, &["would refuse held"]);

    for _ in 0..2 {
        doppel.cli("mirror resume dr").succeeds();
    }
    wait_for_range(&mut doppel.wire(), "held", (2, 5));
    assert_same_topic(&source, &doppel, "running");
    assert!(doppel.describe("dr")[0].missed_ranges.is_empty());
    doppel.cli("mirror verify dr").succeeds();
}

#[test]
fn what_the_source_deletes_during_a_pause_is_reported_and_ends_the_open_transaction() {
    let (source, doppel) = (Doppel::start(), Doppel::start());
    source.wire().create_topic("t", 1);
    let mut producer = source.wire().transactional("id");
    producer.write(12, "t", 0, 0).unwrap();
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", 1);
    doppel.cli("mirror pause dr").succeeds();
    producer.end(5, true).unwrap();
    source.produce("t", 0, &["lost", "kept"]);
    delete_before(&mut source.wire(), "t", 3);

    doppel.cli("mirror resume dr").succeeds();
    let status = doppel.wait_for_end("dr", 4).remove(0);
    assert_eq!(status.missed_ranges, [json!({"from": 1, "to": 3})]);
    assert_names(&doppel.log().unwrap(), &["missed offsets 1 to 2 of t-0"]);
    assert_eq!(doppel.wire().fetch("t", 0, 3).last_stable_offset, 4);
    assert_names(
        &doppel.cli("mirror stop dr").succeeds().stdout,
        &["missed offsets 1-2"],
    );
}

#[test]
fn pause_and_stop_need_no_source_and_a_stopped_topic_is_not_resumed() {
    let (mut source, doppel) = mirrored_pair(&["t"]);
    source.kill().unwrap();
    doppel.cli("mirror pause dr").succeeds();
    doppel.cli("mirror pause dr --topics u").refuses(&["'u'"]);
    doppel.cli("mirror pause nobody").refuses(&["nobody"]);
    doppel.cli("mirror stop dr").succeeds();
    for command in ["pause", "resume", "resync"] {
        let refused = doppel.cli(&format!("mirror {command} dr")).exits(1);
        assert_names(&refused.stderr, &["stopped", "mirror start"]);
    }
    doppel.produce("t", 0, &["local"]);
}

#[test]
fn a_delete_delay_on_the_mirror_holds_for_the_topics_that_set_none_and_a_pause_outlasts_it() {
    let source = source_with(&["held", "running"]);
    // So that one tick covers both topics.
    let doppel = Doppel::start_with(|node| node.set("shards", 1));
    doppel.mirror("dr", source.address(), "held,running");
    let delay = |ms: i64| {
        let line = format!("mirror alter dr --config mirror.delete.delay.ms={ms}");
        doppel.cli(&line).succeeds();
    };
    let move_starts = |start: i64| {
        for topic in ["held", "running"] {
            delete_before(&mut source.wire(), topic, start);
        }
        write_to_both(&source, &doppel, start + 3);
        doppel.wait_for_end("dr", start + 3);
    };
    let ranges = || ["held", "running"].map(|topic| range(&mut doppel.wire(), topic));
    delay(HOUR_MS);
    let line = "config set --topic running mirror.delete.delay.ms=0";
    doppel.cli(line).succeeds();
    move_starts(1);
    wait_for_range(&mut doppel.wire(), "running", (1, 4));
    assert_eq!(ranges(), [(0, 4), (1, 4)]);

    let line = "config unset --topic running mirror.delete.delay.ms";
    doppel.cli(line).succeeds();
    move_starts(2);
    assert_eq!(ranges(), [(0, 5), (1, 5)]);
    doppel.cli("mirror pause dr --topics held").succeeds();
    delay(1);
    wait_for_range(&mut doppel.wire(), "running", (2, 5));
    assert_eq!(ranges(), [(0, 5), (2, 5)]);
    doppel.cli("mirror resume dr").succeeds();
    wait_for_range(&mut doppel.wire(), "held", (2, 5));
}
