//! A seeded simulation of a cluster, on a virtual clock.
//!
//! The metadata's fold, the controller's duties, the leaders' ISR rules, the mirror's state machine and the
//! table of `__mirror_state` are the real ones. Around them are models of the logs, the followers, the source
//! and the network. Raft is taken to be correct: there is one sequence of images, which each node gets late,
//! with gaps, or not at all.
//!
//! `DOPPEL_SEED=N` replays one seed, and prints each record and state. `DOPPEL_SEEDS=N` runs so many.

mod driver;
mod faults;
mod invariants;
mod log;
mod mirror_rules;
mod network;
mod node;
mod operator;
mod replica;
mod source;
mod states;
mod topics;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use self::invariants::LACKS_COMMITTED;
use self::world::World;

const SHORT_SEEDS: u64 = 30;
const FULL_SEEDS: u64 = 1000;
/// The rarest symptom comes once in some hundreds.
const SEARCHED_SEEDS: u64 = 3000;

/// A rule that is broken on purpose, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    FollowersAcknowledgeUnsynced,
    FollowersAcknowledgeUnaligned,
    LeadersCountUnsynced,
    WipedDisksKeepTheirIds,
    RestartsSkipRegistration,
    LateIsrChangesCount,
    FollowersNeverTruncate,
    FollowersShowUnsynced,
    NewLeadersShowWhatTheyHeard,
    StoresIgnoreElections,
    StatesNeedNoCommit,
    MirrorsNeverCompare,
    EpochsAreNotRaised,
    LeadersServeBeforeTheyCut,
    CutsAwaitNoReplica,
    FailoverOffsetsAwaitNoReplica,
    ResetsNeedNoCommit,
    StopsIgnoreUncleanElections,
    CallsAreNeverRepeated,
}

fn seeds(short: u64, full: u64) -> Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    match number("DOPPEL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("DOPPEL_SEEDS").unwrap_or(if is_full { full } else { short }),
    }
}

#[test]
fn the_invariants_hold_under_faults_and_the_cluster_converges() {
    let (seeds, mut seen) = (seeds(SHORT_SEEDS, FULL_SEEDS), BTreeSet::new());
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let mut world = World::new(seed, None);
        if let Err(broken) = world.run() {
            failures.push(format!("seed {seed}, at {} ms: {broken}", world.now_ms));
        }
        seen.append(&mut world.history.seen);
        seen.append(&mut world.history.mirror.seen);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let common = [
        "commit",
        "controlled shutdown",
        "election",
        "election during a failover",
        "failover",
        "fenced leader",
        "missed cuts",
        "pause",
        "reassignment",
        "second run",
        "truncation",
        "unclean election",
        "unclean election at the source",
        "wiped disk",
    ];
    let rare = ["lost states", "moved failover"];
    for (least, events) in [(SHORT_SEEDS, &common[..]), (FULL_SEEDS, &rare)] {
        for event in events.iter().filter(|_| seeds.end - seeds.start >= least) {
            assert!(seen.contains(event), "no seed has had this: {event}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| {
        let mut world = World::new(7, None);
        world.run().unwrap();
        let images = Vec::from_iter(world.views.into_iter().map(|it| it.image));
        (world.now_ms, images, world.history.mirror.records)
    });
    assert!(first == second);
}

/// Each case names a seed that shows it. A change to the rules or the models may spoil that one, so the search
/// goes on from there, and prints the seed to put in its place.
#[test]
fn each_broken_rule_is_caught() {
    use Sabotage::*;
    let cases = [
        (FollowersAcknowledgeUnsynced, 0, LACKS_COMMITTED),
        (FollowersAcknowledgeUnaligned, 68, LACKS_COMMITTED),
        (LeadersCountUnsynced, 0, LACKS_COMMITTED),
        (WipedDisksKeepTheirIds, 0, LACKS_COMMITTED),
        (LateIsrChangesCount, 0, LACKS_COMMITTED),
        (FollowersShowUnsynced, 58, LACKS_COMMITTED),
        (RestartsSkipRegistration, 1, "two leaders"),
        (FollowersNeverTruncate, 0, "differ"),
        (FollowersNeverTruncate, 25, "have not converged"),
        (NewLeadersShowWhatTheyHeard, 0, "fell"),
        (StoresIgnoreElections, 33, "missed a stored state"),
        (StatesNeedNoCommit, 0, "missed a stored state"),
        (MirrorsNeverCompare, 28, "the source never had"),
        (EpochsAreNotRaised, 0, "above the leader epoch"),
        (LeadersServeBeforeTheyCut, 0, "got back what was cut"),
        (CutsAwaitNoReplica, 25, "goes on before"),
        (
            FailoverOffsetsAwaitNoReplica,
            290,
            "failover offset has moved",
        ),
        (ResetsNeedNoCommit, 2, "in sync without the reset"),
        (StopsIgnoreUncleanElections, 96, "writable without a reset"),
        (CallsAreNeverRepeated, 2, "has not settled"),
    ];
    let mut uncaught = Vec::new();
    for (sabotage, first, symptom) in cases {
        let shows_it = |seed| {
            let mut world = World::new(seed, Some(sabotage));
            world.checks_isrs = symptom == LACKS_COMMITTED;
            Some((seed, world.run().err().filter(|it| it.contains(symptom))?))
        };
        match (first..first + SEARCHED_SEEDS).find_map(shows_it) {
            Some((seed, _)) if seed == first => {}
            Some((seed, broken)) => println!("{sabotage:?} now needs seed {seed}: {broken}"),
            None => uncaught.push((sabotage, symptom)),
        }
    }
    assert_eq!(uncaught, []);
}
