//! `kill -9` of either node, or of the command, around each call that `reverse` makes between them.

use std::sync::mpsc::channel;

use anyhow::ensure;

use super::{Running, assert_read_only, takes};
use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::mirroring::assert_same_topic;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, PATIENCE, count, eventually};

const DESCRIBE_HISTORY: i16 = 32018;
const HAND_OVER: i16 = 32021;
const REVERSE: &str = "mirror reverse dr --timeout 120";

/// The requests and answers of a `reverse` that never waits: look, plan, close, look, look (and then
/// stop), look, mirror, look. Waiting adds looks.
const FRAMES: usize = 16;
/// From this frame on, the command has been told that the node has begun.
const BEGUN: usize = 6;
/// Stands for the old source's first question about the logs. It has its mirror then, but not the topics.
const ALIGNING: usize = FRAMES;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Source,
    Destination,
    DestinationAndCommand,
    Command,
}

fn rounds() -> Vec<(usize, Victim)> {
    use Victim::*;
    let all = [Source, Destination, DestinationAndCommand, Command];
    match count(0, 1) {
        0 => vec![
            (4, DestinationAndCommand),
            (5, Source),
            (6, Command),
            (7, Destination),
            (9, Source),
            (10, DestinationAndCommand),
            (12, Source),
            (12, Destination),
            (13, Source),
            (ALIGNING, Source),
        ],
        _ => Vec::from_iter((0..=ALIGNING).flat_map(|frame| all.map(|victim| (frame, victim)))),
    }
}

/// Offers each side a record. The new one is asked first, so if both take theirs, both were writable.
#[track_caller]
fn probe(old: &Doppel, new: &Doppel, taken: &mut Vec<String>) {
    let value = format!("record {}", taken.len());
    let writable = [new, old].map(|node| takes(node, "orders", &value));
    assert_ne!(writable, [true, true]);
    taken.extend(writable.contains(&true).then_some(value));
}

#[test]
fn a_reverse_that_kill_9_interrupts_loses_nothing_and_never_has_two_writable_sides() {
    let (mut old, mut new) = (ProxiedSource::start(), ProxiedSource::start());
    old.node.wire().create_topic("orders", 2);
    new.node.mirror("dr", &old.address, "orders");
    let mut taken = Vec::new();
    for (frame, victim) in rounds() {
        eprintln!("killing {victim:?} at frame {frame}");
        probe(&old.node, &new.node, &mut taken);
        let position = [(0, taken.len() as i64)];
        let request = commit_request("billing", "orders", &position);
        let answers = commit(&mut coordinating(old.node.wire()), 8, &request);
        assert_eq!(answers, [(0, None)]);

        let ((reached, held), (release, released)) = (channel(), channel::<()>());
        let mut frames = 0;
        let (asked, api_key, place) = match frame {
            ALIGNING => (&new, DESCRIBE_HISTORY, 0),
            _ => (&old, HAND_OVER, frame),
        };
        asked.tamper(move |passing| {
            frames += usize::from(passing.api_key == api_key);
            if passing.api_key == api_key && frames == place + 1 {
                reached.send(()).unwrap();
                let _ = released.recv();
            }
            Verdict::Untouched
        });
        let mut command = Some(Running::start(&new.node, REVERSE));
        held.recv_timeout(PATIENCE).unwrap();
        probe(&old.node, &new.node, &mut taken);
        if matches!(victim, Victim::Command | Victim::DestinationAndCommand) {
            command = None;
        }
        let killed = match victim {
            Victim::Source => Some(&mut old.node),
            Victim::Destination | Victim::DestinationAndCommand => Some(&mut new.node),
            Victim::Command => None,
        };
        if let Some(node) = killed {
            node.kill().unwrap();
            drop(release);
            node.restart().unwrap();
        } else {
            drop(release);
        }
        probe(&old.node, &new.node, &mut taken);

        let outcome = command.map(Running::finish);
        if frame >= BEGUN && victim != Victim::DestinationAndCommand {
            outcome.map(|outcome| outcome.succeeds());
            eventually("it has finished without being repeated", || {
                let described = old.node.cli("mirror describe --json").stdout;
                ensure!(described.contains("MIRRORING"), "{described}");
                Ok(())
            });
        }
        new.node.cli(REVERSE).succeeds();
        assert_read_only(&old.node, "orders");
        let carried = committed(&mut coordinating(new.node.wire()), "billing");
        assert_eq!(carried, position);
        let before = taken.len();
        probe(&old.node, &new.node, &mut taken);
        assert_eq!(taken.len(), before + 1);
        assert_eq!(new.node.consume("orders", 0), taken);
        eventually("the old source follows", || {
            ensure!(old.node.consume("orders", 0) == taken);
            Ok(())
        });
        std::mem::swap(&mut old, &mut new);
    }
    eventually("the last reset records have arrived", || {
        ensure!(old.node.wire().log("orders", 1) == new.node.wire().log("orders", 1));
        Ok(())
    });
    assert_same_topic(&old.node, &new.node, "orders");
    for node in [&old.node, &new.node] {
        assert!(
            !node.data_dir().join("diverged").exists(),
            "something was cut"
        );
    }
}
