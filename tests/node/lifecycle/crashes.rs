//! The node gets SIGKILL between each two steps of a command, and ends where it would have.

use anyhow::ensure;
use serde_json::Value;

use super::{assert_read_only, leader_epoch, position, set_position};
use crate::rig::{Doppel, eventually};

/// Runs a command until its partition is in `state`, and says whether the node died on the way.
fn survive(doppel: &mut Doppel, command: &str, state: &str) -> bool {
    // The node may die before it answers, but only once the order is durable.
    let answer = doppel.cli(&format!("mirror {command} dr --no-wait"));
    let mut died = false;
    eventually(&format!("{command} ends in {state}: {answer:?}"), || {
        if let Err(end) = doppel.check_running() {
            assert!(end.to_string().contains("(SIGKILL)"), "{end}");
            assert!(!std::mem::replace(&mut died, true), "{:?}", doppel.log());
            doppel.restart().unwrap();
        }
        let described = doppel.cli("mirror describe dr --json");
        ensure!(described.status == Some(0), "{described:?}");
        let status = described.json::<Value>()[0].take();
        ensure!(status["state"] == state, "{status}");
        Ok(())
    });
    died
}

/// Has `round` run with the node dying after 0 steps of each order, then after 1, and so on until it no
/// longer does. The mirrored partition holds one record, of an open transaction. Gives the deaths.
fn at_each_step(mut round: impl FnMut(&Doppel, &mut Doppel, usize) -> bool) -> usize {
    let one_shard = || Doppel::start_with(|node| node.set("shards", 1));
    let (source, mut doppel) = (one_shard(), one_shard());
    source.wire().create_topic("t", 1);
    let mut producer = source.wire().transactional("id");
    producer.write(12, "t", 0, 0).unwrap();
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", 1);
    let mut dies = |&steps: &usize| {
        doppel.set_env("DOPPEL_CRASH_AFTER_STEPS", steps);
        doppel.restart().unwrap();
        doppel.wait_for("dr", "it has caught up", |p| p.lag == Some(0));
        round(&source, &mut doppel, steps)
    };
    let deaths = (0..20).take_while(&mut dies).count();
    let log = doppel.log().unwrap();
    assert!(deaths < 20 && !log.contains("panicked"), "{log}");
    deaths
}

#[test]
fn in_stop_and_in_the_alignment_of_the_next_start() {
    let deaths = at_each_step(|source, doppel, round| {
        let epoch = leader_epoch(doppel, "t");
        set_position(doppel, "t", 9);
        let died = survive(doppel, "stop", "STOPPED");
        let status = doppel.describe("dr").remove(0);
        assert_eq!(status.failover_offset, Some(1));
        assert_eq!(status.aborted_transactions.len(), 1);
        // The record, one marker and one reset.
        assert_eq!(doppel.wire().stable("t", 0), (3, vec![0]));
        assert_eq!(
            (leader_epoch(doppel, "t"), position(doppel)),
            (epoch + 1000, 1)
        );

        set_position(doppel, "t", 3);
        let died_again = survive(doppel, "start", "MIRRORING");
        assert_eq!(doppel.wire().log("t", 0), source.wire().log("t", 0));
        assert_eq!(doppel.wire().stable("t", 0), (0, vec![]));
        let cut = ["ABORT", "PRODUCER_RESET"];
        assert_eq!(doppel.diverged("t", 0), vec![cut; round + 1]);
        assert_eq!(position(doppel), 1);
        assert_read_only(doppel, "t");
        died || died_again
    });
    assert!(deaths >= 8, "{deaths}");
}

#[test]
fn in_pause_resume_and_resync() {
    let deaths = at_each_step(|source, doppel, round| {
        let mut died = survive(doppel, "pause", "PAUSED");
        assert_read_only(doppel, "t");
        died |= survive(doppel, "resume", "MIRRORING");

        let epoch = leader_epoch(doppel, "t");
        set_position(doppel, "t", 1);
        died |= survive(doppel, "resync", "MIRRORING");
        doppel.wait_for_end("dr", 1);
        assert_eq!(doppel.wire().log("t", 0), source.wire().log("t", 0));
        assert_eq!(doppel.diverged("t", 0), vec![["value"]; round + 1]);
        assert_eq!(position(doppel), 0);
        assert!(leader_epoch(doppel, "t") > epoch);
        died
    });
    assert!(deaths >= 7, "{deaths}");
}
