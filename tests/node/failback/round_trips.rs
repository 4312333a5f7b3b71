//! Failing over and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use serde_json::{Value, json};

use super::*;
use crate::protocol::retention::keyed::delete_before;
use crate::proxy::{ProxiedSource, Verdict};

/// Large enough that the protocol's own bytes do not count.
const BATCH_BYTES: usize = 30_000;

/// A node that counts the bytes of its Fetch answers.
struct Site {
    proxied: ProxiedSource,
    served: Arc<AtomicUsize>,
    tails: Vec<Vec<String>>,
}

impl Site {
    fn start() -> Self {
        let (proxied, served) = (
            ProxiedSource::start_with(brisk),
            Arc::<AtomicUsize>::default(),
        );
        let count = served.clone();
        proxied.tamper(move |frame| {
            if frame.is_response && frame.api_key == ApiKey::Fetch as i16 {
                count.fetch_add(frame.bytes.len(), Ordering::SeqCst);
            }
            Verdict::Untouched
        });
        let tails = Vec::new();
        Self {
            proxied,
            served,
            tails,
        }
    }

    fn write(&self, prefix: &str, count: usize) -> Vec<String> {
        let mut wire = self.proxied.node.wire();
        let words = Vec::from_iter((0..count).map(|number| format!("{prefix}-{number}")));
        for word in &words {
            wire.append(TOPIC, 0, &batch::plain(&[format!("{word:BATCH_BYTES$}")]));
        }
        words
    }
}

#[test]
fn five_round_trips_each_fetch_the_delta_keep_the_tail_and_move_the_positions() {
    const DELTA: usize = 5;
    let (mut primary, mut standby) = (Site::start(), Site::start());
    primary.proxied.node.wire().create_topic(TOPIC, 1);
    primary.write("first", 40);
    let source = &primary.proxied.address;
    standby.proxied.node.mirror("dr", source, TOPIC);
    await_same_log(&primary.proxied.node, &standby.proxied.node);

    // There and back is two of these.
    for turn in 0..10 {
        let mirrored = end_of(&primary.proxied.node);
        commit(&primary.proxied.node, "readers", mirrored - 1);
        await_position(&standby.proxied.node, "readers", mirrored - 1);

        standby.proxied.node.kill().unwrap();
        let tail = primary.write(&format!("lost{turn}"), 1 + turn % 4 * 3);
        commit(&primary.proxied.node, "readers", mirrored + 1);
        primary.tails.push(tail);
        primary.proxied.node.kill().unwrap();
        standby.proxied.node.restart().unwrap();
        standby.proxied.node.cli("mirror stop dr").succeeds();
        await_position(&standby.proxied.node, "readers", mirrored - 1);
        standby.write(&format!("new{turn}"), DELTA);
        commit(&standby.proxied.node, "readers", mirrored + 3);

        (primary, standby) = (standby, primary);
        standby.proxied.node.restart().unwrap();
        primary.served.store(0, Ordering::SeqCst);
        let (source, doppel) = (&primary.proxied.node, &standby.proxied.node);
        doppel.mirror("dr", &primary.proxied.address, TOPIC);
        await_same_log(source, doppel);
        let batches = primary.served.load(Ordering::SeqCst) / BATCH_BYTES;
        assert!(
            (DELTA..=DELTA + 3).contains(&batches),
            "turn {turn}: {batches}"
        );
        assert_eq!(doppel.diverged(TOPIC, 0), standby.tails, "turn {turn}");
        await_position(doppel, "readers", mirrored + 3);
        let refusal = doppel.wire().offer(TOPIC, 0, &batch::plain(&["local"]));
        assert_eq!(refusal.error_code, ResponseError::PolicyViolation.code());
    }
    standby.proxied.node.cli("mirror verify dr").succeeds();
}

#[test]
fn a_cut_that_was_only_recorded_is_carried_out_after_a_kill() {
    let (mut old, mut new) = failed_over();
    write(&new, "new");
    old.cli(&format!("mirror create back --source {}", new.address()))
        .succeeds();
    let rehearsal: Value = old
        .cli("mirror start back --dry-run --json")
        .succeeds()
        .json();
    assert_eq!(rehearsal["cuts"][0]["offsets"], json!({"from": 3, "to": 5}));
    assert_eq!(rehearsal["warnings"], json!([]));
    old.assert_nothing_cut();
    write(&old, "later");

    // With a file in its folder's place, the cut cannot begin.
    let obstacle = old.data_dir().join("diverged");
    std::fs::write(&obstacle, "").unwrap();
    old.cli("mirror start back --no-wait").succeeds();
    old.wait_for("back", "the cut has failed", |it| {
        it.error_message.is_some()
    });
    assert_eq!(
        old.consume(TOPIC, 0),
        ["a", "b", "c", "lost", "too", "later"]
    );
    old.kill().unwrap();
    new.kill().unwrap();
    std::fs::remove_file(obstacle).unwrap();
    old.restart().unwrap();
    old.wait_for_end("back", 3);
    new.restart().unwrap();
    await_same_log(&new, &old);
    assert_eq!(old.diverged(TOPIC, 0), [["lost", "too", "later"]]);
}

#[test]
fn a_cut_rebuilds_the_producers_and_the_aborted_transactions_and_pulls_positions_back() {
    let old = origin();
    let new = mirror_of(&old);
    let mut open = old.wire().transactional("open-at-the-cut");
    open.write(12, TOPIC, 0, 0).unwrap();
    await_same_log(&old, &new);
    new.cli("mirror stop dr").succeeds();
    open.end(5, true).unwrap();
    let mut aborted = old.wire().transactional("aborted-in-the-tail");
    aborted.write(12, TOPIC, 0, 0).unwrap();
    aborted.end(5, false).unwrap();
    commit(&old, "before", 2);
    commit(&old, "past", 7);
    assert_eq!(old.wire().stable(TOPIC, 0), (7, vec![5]));
    write(&new, "x y z");

    old.mirror("back", new.address(), TOPIC);
    await_same_log(&new, &old);
    assert_eq!(old.diverged(TOPIC, 0), [["COMMIT", "value", "ABORT"]]);
    // The failover's marker has found the transaction open again.
    assert_eq!(old.wire().stable(TOPIC, 0), (9, vec![3]));
    await_position(&old, "past", 4);
    await_position(&old, "before", 2);
}

#[test]
fn the_tail_is_kept_though_the_sources_retention_has_passed_it() {
    let (old, new) = failed_over();
    write(&new, "p q r s");
    assert_eq!(delete_before(&mut new.wire(), TOPIC, 7), (0, 7));
    old.cli(&format!("mirror create back --source {}", new.address()))
        .succeeds();
    let rehearsal = old.cli("mirror start back --dry-run").succeeds();
    let warning = ["older than the source's first", "0 to 2 of partition 0."];
    assert_names(&rehearsal.stderr, &warning);
    old.cli("mirror start back").succeeds();
    await_same_log(&new, &old);
    assert_eq!(old.diverged(TOPIC, 0), [["lost", "too"]]);
}

#[test]
fn no_write_is_acknowledged_during_a_failback_and_then_lost() {
    let (old, new) = failed_over();
    let acknowledged = std::thread::scope(|scope| {
        let mut wire = old.wire();
        let writer = scope.spawn(move || {
            let mut acknowledged = Vec::from(["lost", "too"].map(String::from));
            loop {
                let word = format!("w{}", acknowledged.len());
                let answer = wire.offer(TOPIC, 0, &batch::plain(&[&word]));
                match ResponseError::try_from_code(answer.error_code) {
                    None => acknowledged.push(word),
                    Some(ResponseError::NotLeaderOrFollower) => {}
                    Some(ResponseError::PolicyViolation) => return acknowledged,
                    Some(other) => panic!("{other:?}"),
                }
                assert!(acknowledged.len() < 100_000, "it stays writable");
            }
        });
        old.mirror("back", new.address(), TOPIC);
        writer.join().unwrap()
    });
    await_same_log(&new, &old);
    assert_eq!(old.diverged(TOPIC, 0), [acknowledged]);
}

#[test]
fn each_partition_is_cut_at_its_own_place_and_new_ones_are_added() {
    let (old, new) = (node(), node());
    let mut wire = old.wire();
    wire.create_topic(TOPIC, 24);
    let mut write_to_some = |count, word| wire.append_to_all(TOPIC, count, &batch::plain(&[word]));
    write_to_some(20, "one");
    write_to_some(10, "two");
    new.mirror("dr", old.address(), TOPIC);
    new.wait_for("dr", "it has caught up", |it| it.lag == Some(0));
    new.cli("mirror stop dr").succeeds();
    write_to_some(22, "lost");
    new.cli("topic alter t --partitions 25").succeeds();
    new.wait_for("dr", "all are writable", |it| it.state == "STOPPED");
    new.wire().append_to_all(TOPIC, 25, &batch::plain(&["new"]));

    old.mirror("back", new.address(), TOPIC);
    assert_eq!(
        old.wait_for("back", "it has caught up", |it| it.lag == Some(0))
            .len(),
        25
    );
    crate::mirroring::assert_same_topic(&new, &old, TOPIC);
    for partition in [0, 15, 21] {
        assert_eq!(old.diverged(TOPIC, partition), [["lost"]]);
    }
    assert!(old.diverged(TOPIC, 22).is_empty());
}
