//! A seeded simulation of a cluster, on a virtual clock.
//!
//! The metadata's fold, the controller's duties and the leaders' ISR rules are the real ones. Around them
//! are models of the logs, the followers and the network. Raft is taken to be correct: there is one
//! sequence of images, which each node gets late, with gaps, or not at all.
//!
//! `DOPPEL_SEED=N` replays one seed, and prints each record.

mod faults;
mod invariants;
mod network;
mod node;
mod replica;
mod world;

use std::ops::Range;

use self::world::World;

/// A safety rule that is broken on purpose, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    FollowersAcknowledgeUnsynced,
    LeadersCountUnsynced,
    WipedDisksKeepTheirIds,
    RestartsSkipRegistration,
    LateIsrChangesCount,
    FollowersNeverTruncate,
}

fn seeds(short: u64, full: u64) -> Range<u64> {
    if let Ok(seed) = std::env::var("DOPPEL_SEED") {
        let seed: u64 = seed.parse().expect("DOPPEL_SEED is a number");
        return seed..seed + 1;
    }
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    0..if is_full { full } else { short }
}

#[test]
fn the_invariants_hold_under_faults_and_the_cluster_converges() {
    let (seeds, mut seen) = (seeds(40, 3000), std::collections::BTreeSet::new());
    for seed in seeds.clone() {
        let mut world = World::new(seed, None);
        if let Err(broken) = world.run() {
            panic!("seed {seed}, at {} ms: {broken}", world.now_ms);
        }
        seen.append(&mut world.history.seen);
    }
    let expected = [
        "commit",
        "controlled shutdown",
        "election",
        "reassignment",
        "truncation",
        "unclean election",
        "wiped disk",
    ];
    if seeds.count() > 1 {
        assert_eq!(Vec::from_iter(seen), expected);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| {
        let mut world = World::new(7, None);
        world.run().unwrap();
        (world.now_ms, world.images)
    });
    assert!(first == second);
}

#[test]
fn each_broken_rule_is_caught() {
    use Sabotage::*;
    for (sabotage, symptoms) in [
        (FollowersAcknowledgeUnsynced, &["lacks a committed"][..]),
        (LeadersCountUnsynced, &["lacks a committed"]),
        (WipedDisksKeepTheirIds, &["lacks a committed"]),
        (RestartsSkipRegistration, &["two leaders"]),
        (LateIsrChangesCount, &["lacks a committed"]),
        (FollowersNeverTruncate, &["lacks a committed", "differ"]),
    ] {
        let mut outcomes = (0..200).map(|seed| World::new(seed, Some(sabotage)).run());
        let broken = outcomes.find_map(Result::err).unwrap_or_default();
        let is_named = symptoms.iter().any(|it| broken.contains(it));
        assert!(is_named, "{sabotage:?}: {broken:?}");
    }
}
