//! Any log loads or is called unreadable. A coordinator that has loaded one runs, and can read what it
//! writes from then on.

use std::sync::LazyLock;

use bytes::Bytes;
use doppel_cluster::{NodeSettings, TransactionSettings};
use doppel_coordinator::transaction::{Partitions, TransactionCoordinator, Version};
use doppel_coordinator::{Coordinator, Entry, Memory, Stored};
use doppel_runtime::ProducerId;

use super::groups::{self, World};
use crate::holding_at_most;
use crate::input::{join, pieces};

const ID: &str = "id";
const WEEK_MS: i64 = 7 * 24 * 3_600_000;

static TRANSACTIONS: LazyLock<TransactionSettings> =
    LazyLock::new(|| NodeSettings::default().transactions);

/// Keys and values in turn. A key's first byte says whether it is a marker, or in a transaction.
fn log_of(input: &[u8]) -> Vec<Stored> {
    let stored = |pair: &[&[u8]]| {
        let (&kind, key) = pair[0].split_first()?;
        let (producer, committed) = (ProducerId(1), kind & 1 == 1);
        if kind & 2 != 0 {
            return Some(Stored::Marker {
                producer,
                committed,
            });
        }
        let value = pair.get(1).filter(|it| !it.is_empty());
        let entry = Entry {
            key: Bytes::copy_from_slice(key),
            value: value.map(|it| Bytes::copy_from_slice(it)),
        };
        let transaction = committed.then_some(producer);
        Some(Stored::Entry { entry, transaction })
    };
    pieces(input).chunks(2).filter_map(stored).collect()
}

fn input_of(entries: impl IntoIterator<Item = Entry>) -> Vec<u8> {
    let pair = |it: Entry| {
        [
            [&[0], &it.key[..]].concat(),
            it.value.unwrap_or_default().into(),
        ]
    };
    join(entries.into_iter().flat_map(pair))
}

pub fn group_seeds() -> Vec<Vec<u8>> {
    let seed = |steps: Vec<u8>| {
        let mut world = World::load(Vec::new()).unwrap();
        pieces(&steps).into_iter().for_each(|it| _ = world.step(it));
        input_of(world.log.into_iter().filter_map(|stored| match stored {
            Stored::Entry { entry, .. } => Some(entry),
            Stored::Marker { .. } => None,
        }))
    };
    groups::seeds().into_iter().map(seed).collect()
}

/// The requests of one of the other part's seeds follow.
pub fn check_groups(input: &[u8]) -> bool {
    static STEPS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(groups::seeds);
    let (log, steps) = (log_of(input), &STEPS[input.len() % STEPS.len()]);
    let limit = (64 << 10) + 256 * input.len();
    let Some(mut world) = holding_at_most(limit, || World::load(log)) else {
        return false;
    };
    for step in pieces(steps).into_iter().chain([&[0, 200][..]]) {
        world.step(step);
    }
    world.require_a_sound_log();
    true
}

fn load_transactions(log: &[Stored]) -> Option<TransactionCoordinator> {
    let mut coordinator = TransactionCoordinator::new(TRANSACTIONS.clone(), Memory::default());
    (log.iter().try_for_each(|it| coordinator.replay(it.clone()))).ok()?;
    coordinator.start(1000);
    Some(coordinator)
}

/// Takes `ID` through a transaction, as far as its state allows.
fn transact(coordinator: &mut TransactionCoordinator, version: Version) -> Vec<Entry> {
    for ending in coordinator.take_effects() {
        coordinator.complete(&ending.id, 1000);
    }
    let unused = Some(ProducerId(9));
    if let Ok(producer) = coordinator.init_producer(ID, 60_000, None, unused, 1000) {
        let partitions = Partitions::from([("t".into(), [0, 2].into())]);
        let _ = coordinator.add_partitions(ID, producer, &partitions, version, 1000);
        let _ = coordinator.end(ID, producer, true, version, unused, 1000);
    }
    coordinator.on_time(WEEK_MS);
    let writes = coordinator.take_writes();
    writes.into_iter().flat_map(|it| it.entries).collect()
}

pub fn transaction_seeds() -> Vec<Vec<u8>> {
    let entries = [Version::Classic, Version::EpochBump]
        .map(|version| transact(&mut load_transactions(&[]).unwrap(), version));
    let alone = entries.concat().into_iter().map(|it| input_of([it]));
    alone.collect()
}

pub fn check_transactions(input: &[u8]) -> bool {
    let (mut log, limit) = (log_of(input), (64 << 10) + 256 * input.len());
    let Some(mut coordinator) = holding_at_most(limit, || load_transactions(&log)) else {
        return false;
    };
    let version = [Version::Classic, Version::EpochBump][input.len() % 2];
    let written = transact(&mut coordinator, version);
    let has_written = !written.is_empty();
    let transaction = None;
    log.extend((written.into_iter()).map(|entry| Stored::Entry { entry, transaction }));
    let loaded = load_transactions(&log).expect("it can read what it wrote");
    let [before, after] =
        [&coordinator, &loaded].map(|it| it.describe(ID).map(|it| (it.producer, it.state)));
    assert!(!has_written || before == after, "{before:?} is {after:?}");
    true
}
