//! Comparing and cutting logs that compaction has changed.

use super::*;
use crate::mirroring::{back_up, restore};
use crate::protocol::retention::keyed::{HOUR_MS, keyed, now_ms, wait_for_range, wait_for_words};
use crate::proxy::ProxiedSource;

/// Each batch gets a segment of its own.
const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.bytes", "100"),
    ("min.cleanable.dirty.ratio", "0"),
];

fn cleaning_node() -> Doppel {
    Doppel::start_with(|node| {
        brisk(node)
            .set("log.initial.task.delay.ms", 0)
            .set("log.cleaner.backoff.ms", 20)
    })
}

fn idle(node: NodeBuilder) -> NodeBuilder {
    brisk(node).set("log.cleaner.enable", false)
}

fn put(doppel: &Doppel, batches: &[&str]) {
    let mut wire = doppel.wire();
    for words in batches {
        wire.append(TOPIC, 0, &keyed(now_ms(), words));
    }
}

#[test]
fn a_batch_that_the_source_has_thinned_or_dropped_is_no_mismatch() {
    let (source, doppel) = (cleaning_node(), Doppel::start_with(idle));
    source.wire().create_configured(TOPIC, 1, COMPACTED);
    put(&source, &["kept=1", "a=1 b=1"]);
    doppel.mirror("dr", source.address(), TOPIC);
    doppel.wait_for_end("dr", 3);
    let rounds = [
        (["a=2", "c=1"], "0:kept=1 2:b=1 3:a=2 4:c=1", 5),
        (["c=2", "d=1"], "0:kept=1 2:b=1 3:a=2 5:c=2 6:d=1", 7),
    ];
    for (batches, compacted, end) in rounds {
        doppel.cli("mirror pause dr").succeeds();
        put(&source, &batches);
        wait_for_words(&mut source.wire(), TOPIC, compacted);
        doppel.cli("mirror resume dr").succeeds();
        doppel.wait_for_end("dr", end);
    }
    doppel.assert_nothing_cut();
    doppel.cli("mirror verify dr").succeeds();
}

#[test]
fn when_the_last_batch_is_gone_at_the_source_an_earlier_one_shows_the_loss() {
    let (mut source, doppel) = (cleaning_node(), Doppel::start_with(idle));
    source.wire().create_configured(TOPIC, 1, COMPACTED);
    put(&source, &["kept=1"]);
    let backup = back_up(&mut source);
    put(&source, &["a=lost", "b=too"]);
    doppel.mirror("dr", source.address(), TOPIC);
    doppel.wait_for_end("dr", 3);
    doppel.cli("mirror pause dr").succeeds();
    restore(&mut source, &backup);
    put(&source, &["c=1", "d=1", "d=2", "e=1"]);
    let compacted = "0:kept=1 1:c=1 3:d=2 4:e=1";
    wait_for_words(&mut source.wire(), TOPIC, compacted);

    doppel.cli("mirror resume dr").succeeds();
    doppel.wait_for_end("dr", 5);
    wait_for_words(&mut doppel.wire(), TOPIC, compacted);
    assert_eq!(doppel.diverged(TOPIC, 0), [["lost", "too"]]);
}

#[test]
fn a_cut_below_what_was_compacted_here_copies_the_whole_log_again() {
    let (old, new) = (cleaning_node(), Doppel::start_with(idle));
    old.wire().create_configured(TOPIC, 1, COMPACTED);
    put(&old, &["kept=first", "a=mirrored"]);
    new.mirror("dr", old.address(), TOPIC);
    new.wait_for_end("dr", 2);
    new.cli("mirror stop dr").succeeds();
    put(&old, &["a=lost", "b=too"]);
    wait_for_words(&mut old.wire(), TOPIC, "0:kept=first 2:a=lost 3:b=too");

    old.mirror("back", new.address(), TOPIC);
    old.wait_for_end("back", 3);
    wait_for_words(&mut old.wire(), TOPIC, "0:kept=first 1:a=mirrored");
    assert_eq!(old.diverged(TOPIC, 0), [["first", "lost", "too"]]);
}

#[test]
fn a_failback_has_been_away_since_the_failover_whatever_its_last_records_time() {
    let (old, new) = (Doppel::start_with(idle), cleaning_node());
    // With how far its record is from now, and how long tombstones are kept.
    let topics = [
        ("idle", -9 * HOUR_MS, "3600000"),
        ("overdue", -9 * HOUR_MS, "0"),
        ("stamped-ahead", HOUR_MS / 2, "0"),
    ];
    for (topic, ms, kept_ms) in topics {
        let config = [COMPACTED, &[("delete.retention.ms", kept_ms)]].concat();
        old.wire().create_configured(topic, 1, &config);
        old.wire().append(topic, 0, &keyed(now_ms() + ms, "a=1"));
    }
    new.mirror("dr", old.address(), ".*");
    new.wait_for_end("dr", 1);
    new.cli("mirror stop dr").succeeds();
    for (topic, ..) in topics {
        for words in ["b=1", "b=2", "c=1"] {
            new.wire().append(topic, 0, &keyed(now_ms(), words));
        }
        eventually("offset 2 has been compacted away", || {
            let batches = crate::rig::calls::batches(&new.wire().fetch(topic, 0, 2));
            ensure!(batches[0].base_offset() == 3, "{batches:?}");
            Ok(())
        });
    }

    old.mirror("back", new.address(), ".*");
    let statuses = old.wait_for_end("back", 5);
    let missed = Vec::from_iter(statuses.iter().map(|it| &it.missed_ranges));
    let range = serde_json::json!({"from": 2, "to": 5});
    assert_eq!(
        serde_json::json!(missed),
        serde_json::json!([[], [range], [range]])
    );
}

#[test]
fn a_hole_at_the_end_of_the_sources_log_advances_the_log_once_the_leader_confirms_it() {
    let (source, mut doppel) = (ProxiedSource::start_with(idle), Doppel::start_with(idle));
    let mut wire = source.node.wire();
    wire.create_configured(TOPIC, 1, COMPACTED);
    put(&source.node, &["a=1", "b=1"]);
    // Only at the versions that a follower may answer.
    source.hide(1..2, 11..);
    doppel.mirror("dr", &source.address, TOPIC);
    let await_answers = |count| {
        let enough = source.changed_frames() + count;
        eventually("the mirror has asked again and again", || {
            ensure!(source.changed_frames() >= enough);
            Ok(())
        });
    };
    await_answers(10);
    assert_eq!(end_of(&doppel), 1);

    source.hide(1..2, 0..);
    doppel.wait_for("dr", "the hole is no lag", |it| it.lag == Some(0));
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    wait_for_range(&mut doppel.wire(), TOPIC, (0, 2));
    put(&source.node, &["c=1"]);
    wait_for_range(&mut doppel.wire(), TOPIC, (0, 3));
    wait_for_words(&mut doppel.wire(), TOPIC, "0:a=1 2:c=1");
    doppel.assert_nothing_cut();

    // Nothing but compaction leaves holes.
    wire.create_topic("plain", 1);
    wire.append("plain", 0, &batch::plain(&["shown"]));
    wire.append("plain", 0, &batch::plain(&["withheld"]));
    doppel.cli("mirror stop dr").succeeds();
    doppel.mirror("plain", &source.address, "plain");
    await_answers(10);
    assert_eq!(range(&mut doppel.wire(), "plain"), (0, 1));
}
