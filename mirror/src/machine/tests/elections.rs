//! What other replicas, and elections here, add.

use doppel_cluster::{CutCause, Desired};
use doppel_net::admin::PartitionState::*;
use doppel_runtime::{NodeId, Offset};

use super::source::Kind;
use super::world::World;
use crate::machine::Action;

impl World {
    /// `MIRRORING` with 110 records, of which node 2 has 100 and node 3 has 105.
    fn uneven() -> Self {
        let mut world = Self::mirroring().replicated();
        world.fetch(10);
        world.follow(1, 5);
        world
    }

    /// Steps until the machine waits, while the followers do nothing.
    fn stall(&mut self) -> Action {
        let mut actions = std::iter::repeat_with(|| self.step()).take(40);
        let is_wait = |it: &Action| {
            matches!(
                it,
                Action::Wait { .. } | Action::AwaitCommit(_) | Action::AwaitReplicas(_)
            )
        };
        actions.find(is_wait).expect("the machine comes to rest")
    }

    fn failover_offset(&self) -> Option<i64> {
        Some(self.record().failover.as_ref()?.offset.0)
    }

    fn awaiting_node_3_after_a_cut() -> Self {
        let mut world = Self::mirroring().replicated();
        world.followers[1].is_up = false;
        world.elect(1, 70);
        world.write_at_source(Kind::Plain, 40);
        world.run();
        assert_eq!((world.state(), world.log.end()), (UleRecovery, Offset(80)));
        assert_eq!(world.next(), Action::AwaitReplicas(vec![NodeId(3)]));
        world
    }
}

#[test]
fn a_failover_waits_for_the_high_watermark_before_its_offset_and_before_it_opens() {
    let mut world = World::uneven();
    world.wanted.desired = Desired::Stopped;
    assert_eq!(world.stall(), Action::AwaitCommit(Offset(110)));
    assert_eq!(world.failover_offset(), None);
    world.replicate();
    assert_eq!(world.stall(), Action::AwaitCommit(Offset(112)));
    assert_eq!(
        (world.failover_offset(), world.state()),
        (Some(110), Stopping)
    );
    world.followers[1].is_up = false;
    world.settle();
    assert!(world.machine.is_writable(&world.wanted));
}

#[test]
fn a_failover_waits_for_an_in_sync_follower_that_may_have_a_longer_log() {
    let mut world = World::uneven();
    world.elect_here(0);
    world.leave_isr(0);
    world.wanted.desired = Desired::Stopped;
    assert_eq!(world.high_watermark(), world.log.end());
    assert_eq!(world.stall(), Action::AwaitReplicas(vec![NodeId(3)]));
}

#[test]
fn a_new_leader_finishes_a_failover_from_any_step_at_the_offset_that_was_stored() {
    for (steps, successor) in (0..16).flat_map(|steps| [(steps, 0), (steps, 1)]) {
        let mut world = World::uneven();
        (world.wanted.desired, world.position) = (Desired::Stopped, Offset(120));
        for _ in 0..steps {
            if let Action::AwaitCommit(_) = world.step() {
                world.replicate();
            }
        }
        let (stored, held) = (
            world.failover_offset(),
            world.followers[successor].log.end(),
        );
        world.elect_here(successor);
        world.settle();
        let offset = stored.unwrap_or(held.0);
        assert_eq!(
            (world.state(), world.failover_offset()),
            (Stopped, Some(offset))
        );
        assert_eq!((world.position.0, world.log.end().0), (offset, offset + 2));
        assert_eq!(stored.is_some(), steps > 4);
    }
}

#[test]
fn a_replica_that_is_elected_uncleanly_fails_over_where_its_own_log_ends() {
    for (leader, held) in [(None, 105), (Some(0), 110)] {
        let mut world = World::uneven();
        // With a leader that has 100, the one that is left behind is the longer.
        leader.into_iter().for_each(|at| world.elect_here(at));
        let absent = leader.unwrap_or(1);
        world.followers[absent].is_up = false;
        world.wanted.desired = Desired::Stopped;
        world.settle();
        world.append_own(Kind::Plain);
        world.position = world.log.end();
        assert_ne!(world.failover_offset(), Some(held));

        world.elect_here(absent);
        world.step();
        assert_eq!(world.state(), Stopping);
        world.settle();
        assert_eq!(
            (world.state(), world.failover_offset()),
            (Stopped, Some(held))
        );
        assert_eq!(
            (world.log.end().0, world.log.open_since()),
            (held + 2, None)
        );
        assert!(world.position.0 <= held);
    }
}

#[test]
fn an_unclean_election_after_a_failover_leaves_a_log_that_has_it_alone() {
    let mut world = World::uneven();
    world.wanted.desired = Desired::Stopped;
    world.settle();
    world.append_own(Kind::Transactional);
    world.position = world.log.end();
    world.replicate();
    world.leave_isr(0);
    world.elect_here(0);
    world.settle();
    assert_eq!(
        (world.state(), world.failover_offset()),
        (Stopped, Some(110))
    );
    assert_eq!(
        (world.position, world.log.open_since()),
        (Offset(113), Some(112))
    );
}

#[test]
fn the_recovery_from_an_unclean_election_waits_for_every_replica_under_any_leader() {
    let mut world = World::awaiting_node_3_after_a_cut();
    world.elect_here(0);
    world.run();
    assert_eq!(
        world.next(),
        Action::AwaitReplicas(vec![NodeId(1), NodeId(3)])
    );
    world.followers[0].is_up = true;
    for reassigns in [false, true] {
        let mut world = world.clone();
        match reassigns {
            true => world.replace(1, 4),
            false => world.followers[1].is_up = true,
        }
        world.run();
        world.replicate();
        assert_eq!((world.state(), world.log.end()), (Mirroring, Offset(120)));
        assert_eq!(world.followers[1].log.batches, world.log.batches);
    }
}

#[test]
fn no_command_waits_behind_that_recovery() {
    for (desired, state) in [(Desired::Paused, Paused), (Desired::Stopped, Stopped)] {
        let mut world = World::awaiting_node_3_after_a_cut();
        world.wanted.desired = desired;
        world.settle();
        assert_eq!(world.state(), state);
    }
    let mut world = World::awaiting_node_3_after_a_cut();
    world.order_cut(None, CutCause::Resync);
    world.run();
    assert_eq!((world.state(), world.log.end()), (Mirroring, Offset(120)));
}

#[test]
fn a_new_leader_that_is_still_empty_has_missed_only_what_came_after_the_first_fetch() {
    for (start, missed) in [(50, vec![]), (55, vec![(50, 55)])] {
        let mut world = World::new().replicated();
        world.write_at_source(Kind::Plain, 60);
        world.source.start = 50;
        for _ in 0..3 {
            world.stall();
            world.fetch(10);
        }
        assert_eq!((world.state(), world.log.end()), (Mirroring, Offset(60)));
        world.source.start = start;
        world.elect_here(0);
        world.run();
        let ranges = world.record().missed_ranges.iter();
        assert_eq!(
            Vec::from_iter(ranges.map(|it| (it.from.0, it.to.0))),
            missed
        );
    }
}

#[test]
fn a_store_that_lands_late_is_fenced_after_an_election_and_else_read_back() {
    for elects in [false, true] {
        let mut world = World::uneven();
        world.wanted.desired = Desired::Paused;
        let Action::Store(pausing) = world.next() else {
            panic!("a state is stored first");
        };
        world.machine.store_failed();
        if elects {
            world.elect_here(0);
        }
        assert_eq!(world.step(), Action::Load);
        assert_eq!(world.land(&pausing), !elects);
        world.wanted.desired = Desired::Stopped;
        world.settle();
        assert_eq!(world.states[0], if elects { Stopping } else { Pausing });
        assert_eq!(world.state(), Stopped);
    }
}
