//! Random commands, faults, crashes and elections. The world checks each action, and afterwards the partition
//! must reach what is asked of it.

use std::collections::HashSet;

use doppel_cluster::{CutCause, Desired};
use doppel_net::admin::PartitionState::{self, *};
use doppel_replica::fetcher::Halt;
use doppel_storage::batch::BatchError;
use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::source::{Batch, Kind, offset};
use super::world::World;
use crate::machine::Action;
use crate::source_view::Whereabouts;
use crate::{Realigned, StateRecord};

struct Model {
    world: World,
    rng: Rng,
    /// The action that has taken effect, and has not been reported done.
    under_way: Option<Action>,
    /// Stores whose callers have given up, or are gone.
    late: Vec<StateRecord>,
    /// What clients have written.
    written: Vec<Batch>,
}

impl Model {
    fn drive(&mut self) {
        if let Some(action) = self.under_way.take() {
            return self.world.finish(action);
        }
        let action = self.world.next();
        let is_at_once = matches!(action, Action::Fetch { .. } | Action::Realign(_));
        match action {
            Action::Wait { until_ms } => self.world.now_ms = until_ms.unwrap_or(self.world.now_ms),
            Action::Store(record) if self.rng.u8(..8) == 0 => {
                self.world.check(&record);
                self.world.machine.store_failed();
                self.late.push(*record);
            }
            // It fails, as on a full disk.
            _ if self.rng.u8(..10) == 0 => {}
            _ if is_at_once => drop(self.world.step()),
            action => {
                self.world.perform(&action);
                self.under_way = Some(action);
            }
        }
    }

    fn command(&mut self) {
        let world = &mut self.world;
        if world.wanted.desired == Desired::Stopped {
            if world.state() == Stopped {
                world.start_again();
            }
            return;
        }
        match self.rng.u8(..12) {
            0..2 => world.wanted.desired = Desired::Stopped,
            2..4 => world.wanted.desired = Desired::Paused,
            4..8 => world.wanted.desired = Desired::Mirroring,
            8 => world.order_cut(None, CutCause::Resync),
            9 => world.wanted.mirror_from = Some(offset(world.source.batches.len() / 2)),
            _ if world.wanted.desired == Desired::Mirroring => drop(world.machine.recover()),
            _ => {}
        }
    }

    fn fault(&mut self) {
        let (world, rng) = (&mut self.world, &mut self.rng);
        match rng.u8(..12) {
            0 => world.elect(rng.i32(1..15), 0),
            1 | 2 => world.elect(1, rng.usize(1..8)),
            3 => world.source.is_reachable = rng.u8(..3) > 0,
            4 => world.source.fate = (rng.u8(..4) == 0).then_some(Whereabouts::Deleted),
            5 => world.source.start = rng.usize(world.source.start..=world.source.batches.len()),
            6 => world.halt(Halt::BadBatch(BatchError::Truncated)),
            7 => world.halt(Halt::Refused(ResponseError::NotLeaderOrFollower.code())),
            8 if !world.questions.is_empty() => world.answer(Realigned::Refused("no".into())),
            // A move to another shard.
            9 if self.under_way.is_none() => {
                world.fetch = None;
                world.questions.clear();
                world.machine.ask_again();
            }
            _ => {
                self.under_way = None;
                world.crash(rng.usize(..4));
                // A lone node's writes end with its process. Elsewhere the election fences them.
                self.late.retain(|_| !world.followers.is_empty());
            }
        }
    }

    fn befall_replicas(&mut self) {
        let (world, rng) = (&mut self.world, &mut self.rng);
        if !self.late.is_empty() && rng.u8(..4) == 0 && self.under_way.is_none() {
            world.land(&self.late.swap_remove(rng.usize(..self.late.len())));
        }
        let Some(at) = rng.choice(0..world.followers.len()) else {
            return;
        };
        let is_in_sync = !world.wanted.out_of_sync.contains(&world.followers[at].node);
        match rng.u8(..40) {
            0..2 => world.followers[at].is_up = false,
            2..8 => world.followers[at].is_up = true,
            8..10 => world.leave_isr(at),
            10..13 if is_in_sync || rng.u8(..3) == 0 => {
                self.under_way = None;
                world.elect_here(at);
            }
            _ => world.follow(at, rng.usize(..6)),
        }
        world.commit();
    }

    fn use_locally(&mut self) {
        let world = &mut self.world;
        if world.machine.is_writable(&world.wanted) {
            world.append_own(Kind::Plain);
            world.log.durable = world.log.batches.len();
            self.written.extend(world.log.batches.last().unwrap());
        }
        // Only what is durable, since nothing pulls a position back after a mere crash.
        if matches!(world.state(), Mirroring | Stopped) {
            world.position = offset(world.log.durable).min(world.high_watermark());
        }
    }

    fn happen(&mut self) {
        const KINDS: [Kind; 4] = [Kind::Plain, Kind::Transactional, Kind::Marker, Kind::Reset];
        match self.rng.u8(..130) {
            0..56 => self.drive(),
            56..68 => self.world.fetch(self.rng.usize(..6)),
            68..73 => self.world.compare(),
            73..83 => (self.world).write_at_source(KINDS[self.rng.usize(..4)], 1),
            83..87 => self.use_locally(),
            87..89 => self.world.log.durable = self.world.log.batches.len(),
            89..93 => self.command(),
            93..100 => self.fault(),
            _ => self.befall_replicas(),
        }
        self.world.now_ms += 20;
    }

    fn check_the_end(mut self) -> Vec<PartitionState> {
        if let Some(action) = self.under_way.take() {
            self.world.finish(action);
        }
        let mut world = self.world;
        // Whatever has happened, these two need neither the source, nor an answer, nor the replicas that are down.
        for (desired, states) in [
            (Desired::Paused, [Paused, Failed]),
            (Desired::Stopped, [Stopped; 2]),
        ] {
            let mut cut_off = world.clone();
            if cut_off.wanted.desired != Desired::Stopped || desired == Desired::Stopped {
                (cut_off.wanted.desired, cut_off.source.is_reachable) = (desired, false);
                cut_off.settle();
                assert!(states.contains(&cut_off.state()), "{}", cut_off.state());
            }
        }

        (world.source.is_reachable, world.source.fate) = (true, None);
        world.followers.iter_mut().for_each(|it| it.is_up = true);
        // A source that stays behind is a reason to fail.
        let reached = world.wanted.mirror_from.max(Some(world.log.end()));
        world.write_at_source(Kind::Plain, reached.unwrap_or_default().0 as usize + 1);
        if world.wanted.desired == Desired::Stopped {
            world.settle();
            world.start_again();
        }
        world.wanted.desired = Desired::Mirroring;
        world.run();
        world.machine.recover();
        world.run();
        assert_eq!(world.record().failure, None);
        assert_eq!((world.state(), world.divergence()), (Mirroring, None));
        assert_eq!(world.log.batches.len(), world.source.batches.len());
        world.replicate();
        let (log, others) = (&world.log, world.followers.iter().map(|it| &it.log));
        for other in others.clone() {
            let from = log.start.max(other.start);
            assert_eq!(other.batches[from..], log.batches[from..]);
        }
        for batch in &self.written {
            let mut logs = others.clone().chain([log]);
            assert!(
                logs.any(|it| it.diverged.contains(batch)),
                "{batch:?} is lost"
            );
        }
        world.states
    }
}

#[test]
fn a_partition_keeps_the_rules_and_converges_whatever_happens() {
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    let mut seen = HashSet::new();
    for seed in 0..if is_full { 100_000 } else { 2400 } {
        let run = std::panic::catch_unwind(|| {
            let mut model = Model {
                world: match seed % 3 {
                    0 => World::new(),
                    _ => World::new().replicated(),
                },
                rng: Rng::with_seed(seed),
                under_way: None,
                late: Vec::new(),
                written: Vec::new(),
            };
            (0..model.rng.u32(..1000)).for_each(|_| model.happen());
            model.check_the_end()
        });
        seen.extend(run.unwrap_or_else(|_| panic!("seed {seed} fails")));
    }
    assert_eq!(seen.len(), 9, "it reaches only {seen:?}");
}
