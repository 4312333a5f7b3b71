//! A crash between any two steps leads to the same result as none.

use doppel_cluster::{CutCause, Desired};
use doppel_net::admin::PartitionState::{self, *};
use doppel_runtime::{LeaderEpoch, Offset};

use super::source::Kind;
use super::world::World;

/// Gives the world that did not crash.
fn crash_at_each_step(mut before: World, state: PartitionState) -> World {
    before.log.durable = before.log.batches.len();
    let mut unharmed = before.clone();
    unharmed.run();
    assert_eq!(unharmed.state(), state);
    for (steps, kept) in (0..20).flat_map(|steps| [(steps, 0), (steps, 1), (steps, 2)]) {
        let mut world = before.clone();
        (0..steps).for_each(|_| drop(world.step()));
        world.crash(kept);
        world.run();
        let result = |world: &World| {
            let batches = world.log.batches.iter().flatten();
            (
                (world.state(), world.position, world.record().failovers()),
                Vec::from_iter(batches.map(|batch| (batch.kind, batch.epoch))),
                world.log.diverged.clone(),
            )
        };
        assert_eq!(result(&world), result(&unharmed), "{steps}, {kept}");
    }
    unharmed
}

#[test]
fn in_a_failover() {
    let mut world = World::mirroring();
    (world.wanted.desired, world.position) = (Desired::Stopped, Offset(120));
    world.source.is_reachable = false;
    let world = crash_at_each_step(world, Stopped);
    let failover = world.record().failover.clone().unwrap();
    assert_eq!((failover.offset, failover.aborted.len()), (Offset(100), 1));
    assert_eq!((world.position, world.log.durable), (Offset(100), 102));
    assert_eq!(world.leader_epoch, LeaderEpoch(1012));
    assert_eq!(world.record().source_end.unwrap().offset, Offset(150));
}

#[test]
fn before_a_failovers_sync_only_what_was_durable_counts_as_mirrored() {
    for steps in 0..10 {
        let mut world = World::mirroring();
        world.wanted.desired = Desired::Stopped;
        (0..steps).for_each(|_| drop(world.step()));
        world.crash(0);
        world.settle();
        let offset = world.record().failover.as_ref().unwrap().offset;
        assert_eq!(offset, Offset(if steps < 3 { 60 } else { 100 }));
    }
}

#[test]
fn in_a_pause_and_its_end() {
    let mut world = World::mirroring();
    world.wanted.desired = Desired::Paused;
    let mut world = crash_at_each_step(world, Paused);
    assert_eq!(
        (world.log.end(), &world.states[..]),
        (Offset(100), &[Pausing, Paused][..])
    );
    world.wanted.desired = Desired::Mirroring;
    assert_eq!(crash_at_each_step(world, Mirroring).log.end(), Offset(150));
}

#[test]
fn in_the_recovery_from_an_unclean_election() {
    let mut world = World::mirroring();
    world.position = Offset(95);
    world.elect(1, 70);
    world.write_at_source(Kind::Plain, 40);
    world.settle();
    world.fetch(1);
    world.settle();
    world.compare();
    let world = crash_at_each_step(world, Mirroring);
    assert_eq!(world.states[..3], [UleRecovery, LogAlignment, Mirroring]);
    assert_eq!((world.position, world.log.diverged.len()), (Offset(80), 20));
    assert_eq!((world.divergence(), world.log.end()), (None, Offset(120)));
    assert_eq!(
        world.leader_epoch,
        LeaderEpoch(13),
        "consumers must look again"
    );
}

#[test]
fn in_a_resync() {
    let mut world = World::mirroring();
    world.order_cut(None, CutCause::Resync);
    let world = crash_at_each_step(world, Mirroring);
    assert_eq!(
        (world.log.diverged.len(), world.log.end()),
        (100, Offset(150))
    );
}

#[test]
fn in_the_alignment_of_a_new_run() {
    let mut world = World::mirroring();
    world.wanted.desired = Desired::Stopped;
    world.settle();
    world.append_own(Kind::Plain);
    world.position = Offset(103);
    world.start_again();
    assert!(!world.machine.is_writable(&world.wanted));
    let world = crash_at_each_step(world, Mirroring);
    assert_eq!((world.position, world.log.diverged.len()), (Offset(100), 3));
    assert_eq!(world.record().failover, None);
    assert_eq!(world.record().failovers()[0].offset, Offset(100));
}
