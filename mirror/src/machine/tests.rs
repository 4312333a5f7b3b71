use doppel_net::admin::PartitionState::*;
use doppel_replica::fetcher::Halt;
use doppel_runtime::{NodeId, ProducerId, TopicId};
use doppel_storage::batch::BatchError;
use kafka_protocol::ResponseError;

use super::*;

const POLICY: RetryPolicy = RetryPolicy {
    first_backoff: Duration::from_millis(100),
    longest_backoff: Duration::from_millis(300),
    attempts: 3,
};

fn lead(broker: i32, epoch: i32) -> Lead {
    let (broker, epoch) = (NodeId(broker), LeaderEpoch(epoch));
    Lead { broker, epoch }
}

/// A machine, and a world that does what it says, on a virtual clock.
struct World {
    machine: Machine,
    facts: Facts,
    /// The log as a crash would leave it.
    durable_log: LogFacts,
    states: Vec<PartitionState>,
}

impl World {
    /// `MIRRORING`, with 100 records of which 60 are durable, and one transaction open.
    fn mirroring() -> Self {
        let log = LogFacts {
            end: Offset(0),
            last_epoch: LeaderEpoch(2),
            is_durable: true,
            in_transaction: false,
            last_reset: None,
            open_transactions: Vec::new(),
        };
        let facts = Facts {
            now_ms: 0,
            desired: Desired::Mirroring,
            leader_epoch: LeaderEpoch(12),
            source: Whereabouts::Led(lead(1, 2)),
            fetching: None,
            source_end: None,
            source_end_is_final: false,
            log: Some(log.clone()),
        };
        let mut world = Self {
            machine: Machine::new(None, POLICY),
            facts,
            durable_log: log,
            states: Vec::new(),
        };
        world.settle();
        world.machine.aligned();
        world.hear(150);
        world.settle();
        assert_eq!(std::mem::take(&mut world.states), [LogAlignment, Mirroring]);

        world.durable_log.end = Offset(60);
        world.durable_log.open_transactions.push(FailoverAbort {
            producer_id: ProducerId(7),
            producer_epoch: 0,
            first_offset: Offset(50),
        });
        world.facts.log = Some(world.durable_log.clone());
        (world.log().end, world.log().is_durable) = (Offset(100), false);
        world
    }

    fn log(&mut self) -> &mut LogFacts {
        self.facts.log.as_mut().unwrap()
    }

    fn record(&self) -> &StateRecord {
        self.machine.record().unwrap()
    }

    fn hear(&mut self, offset: i64) {
        let (offset, at_ms) = (Offset(offset), self.facts.now_ms);
        self.facts.source_end = Some(SourceEnd { offset, at_ms });
    }

    fn halt(&mut self, halt: Halt) -> Action {
        let (lead, end) = (self.facts.fetching.unwrap(), self.log().end);
        self.machine.halted(halt, lead, end, self.facts.now_ms);
        self.settle()
    }

    /// Does one action, unless it is to wait.
    fn step(&mut self) -> Action {
        let action = self.machine.next(&self.facts);
        match action.clone() {
            Action::Store(record) => {
                self.states.push(record.state);
                self.machine.stored(record);
            }
            Action::RaiseLeaderEpoch(epoch) => {
                assert_eq!(self.facts.fetching, None);
                self.facts.leader_epoch = epoch;
            }
            Action::Fetch { from, .. } => {
                assert!(from.epoch <= self.facts.leader_epoch);
                self.machine.fetch_began();
                self.facts.fetching = Some(from);
            }
            Action::StopFetching => self.facts.fetching = None,
            Action::SkipTo(offset) => self.log().end = offset,
            Action::Sync => {
                self.log().is_durable = true;
                self.durable_log = self.log().clone();
            }
            Action::EndProducers => {
                let log = self.log();
                let reset = log.end + std::mem::take(&mut log.open_transactions).len() as i64;
                (log.last_reset, log.end, log.is_durable) = (Some(reset), reset + 1, false);
            }
            Action::Wait { .. } => {}
        }
        action
    }

    fn settle(&mut self) -> Action {
        let mut actions = std::iter::repeat_with(|| self.step()).take(20);
        let wait = actions.find(|action| matches!(action, Action::Wait { .. }));
        wait.expect("the machine comes to rest")
    }

    fn crash(&mut self, loses_unsynced: bool) {
        self.machine = Machine::new(self.machine.record().cloned(), POLICY);
        (self.facts.fetching, self.facts.source_end) = (None, None);
        self.facts.source = Whereabouts::Unknown(None);
        if loses_unsynced {
            self.facts.log = Some(self.durable_log.clone());
        }
    }
}

#[test]
fn a_crash_at_any_step_of_a_failover_ends_in_the_same_place() {
    for (steps, loses_unsynced) in (0..10).flat_map(|steps| [(steps, false), (steps, true)]) {
        let mut world = World::mirroring();
        world.facts.desired = Desired::Stopped;
        (0..steps).for_each(|_| drop(world.step()));
        let fixed = world.record().failover.clone();
        world.crash(loses_unsynced);
        world.settle();

        let failover = world.record().failover.clone().unwrap();
        assert!(fixed.is_none_or(|fixed| fixed == failover));
        assert_eq!(
            failover.offset,
            Offset(if loses_unsynced && steps < 3 { 60 } else { 100 })
        );
        assert_eq!((world.record().state, failover.aborted.len()), (Stopped, 1));
        assert_eq!(world.facts.leader_epoch, LeaderEpoch(1012));
        // One marker and one reset, and both are durable.
        assert_eq!(world.durable_log.end, failover.offset + 2);
        assert_eq!(world.record().source_end.unwrap().offset, Offset(150));
    }
}

#[test]
fn a_mirrored_reset_does_not_stand_in_for_the_failovers_own() {
    let mut world = World::mirroring();
    world.log().last_reset = Some(Offset(99));
    world.facts.desired = Desired::Stopped;
    world.settle();
    assert_eq!(world.log().last_reset, Some(Offset(101)));
}

#[test]
fn the_leader_epoch_passes_the_sources_before_fetching_goes_on() {
    let mut world = World::mirroring();
    world.facts.source = Whereabouts::Led(lead(2, 12));
    world.settle();
    assert_eq!(
        (world.facts.fetching, &world.states[..]),
        (Some(lead(2, 12)), &[][..])
    );

    world.facts.source = Whereabouts::Led(lead(2, 13));
    world.settle();
    assert_eq!(world.states, [EpochFencing, LogAlignment]);
    assert_eq!(world.facts.leader_epoch, LeaderEpoch(23));
    world.halt(Halt::EpochAhead(LeaderEpoch(40)));
    assert_eq!(world.facts.leader_epoch, LeaderEpoch(50));
    assert_eq!(world.facts.fetching, Some(lead(2, 13)));
}

#[test]
fn a_moving_leader_is_retried_for_ever_and_a_new_one_at_once() {
    let mut world = World::mirroring();
    let moved = Halt::Refused(ResponseError::NotLeaderOrFollower.code());
    for _ in 0..50 {
        let Action::Wait {
            until_ms: Some(until_ms),
        } = world.halt(moved.clone())
        else {
            panic!("it does not back off");
        };
        assert!(until_ms - world.facts.now_ms <= 5000);
        world.facts.now_ms = until_ms;
        world.settle();
    }
    world.halt(moved);
    world.facts.source = Whereabouts::Led(lead(2, 3));
    world.settle();
    assert_eq!(
        (world.facts.fetching, world.record().state),
        (Some(lead(2, 3)), Mirroring)
    );
}

#[test]
fn other_errors_back_off_then_fail_until_recovered() {
    let mut world = World::mirroring();
    let mut waits = Vec::new();
    while let Action::Wait {
        until_ms: Some(until_ms),
    } = world.halt(Halt::BadBatch(BatchError::Truncated))
    {
        waits.push(until_ms - std::mem::replace(&mut world.facts.now_ms, until_ms));
        world.settle();
        // That the last good batch still matches does not mend the next one.
        world.machine.aligned();
        world.machine.progressed(Offset(100));
    }
    assert_eq!((waits, world.record().state), (vec![100, 200, 300], Failed));

    world.crash(false);
    world.facts.source = Whereabouts::Led(lead(1, 2));
    world.settle();
    assert_eq!(world.facts.fetching, None);
    assert!(world.machine.recover());
    world.settle();
    assert!(world.facts.fetching.is_some() && world.record().failure.is_none());
}

#[test]
fn a_diverged_or_replaced_source_fails_at_once_and_can_still_be_stopped() {
    for replaced in [false, true] {
        let mut world = World::mirroring();
        if replaced {
            world.facts.source = Whereabouts::Replaced(TopicId::random());
            world.settle();
        } else {
            world.halt(Halt::Diverged(Offset(90)));
        }
        assert_eq!((world.record().state, world.facts.fetching), (Failed, None));
        world.facts.desired = Desired::Stopped;
        world.settle();
        assert_eq!(
            world.record().failover.as_ref().unwrap().offset,
            Offset(100)
        );
    }
}

#[test]
fn what_the_sources_retention_took_is_reported_once() {
    let mut world = World::mirroring();
    let overtaken = |offset, start| Halt::OutOfRange {
        offset: Offset(offset),
        source_start: Offset(start),
    };
    // The batch to compare has expired, and nothing after it.
    world.halt(overtaken(99, 100));
    assert_eq!(world.record().missed_ranges, []);
    world.halt(overtaken(100, 130));
    world.halt(overtaken(130, 140));
    let (from, to) = (Offset(100), Offset(140));
    assert_eq!(world.record().missed_ranges, [OffsetRange { from, to }]);
    assert_eq!(world.log().end, to);
}

#[test]
fn the_sources_end_is_stored_seldom_but_at_once_when_the_source_is_lost() {
    let mut world = World::mirroring();
    for second in 1..=61 {
        world.facts.now_ms = second * 1000;
        world.hear(150 + second);
        world.settle();
    }
    assert_eq!(world.states.len(), 2);
    world.facts.source_end_is_final = true;
    world.settle();
    assert_eq!(world.record().source_end, world.facts.source_end);
}

#[test]
fn compaction_during_an_absence_is_reported_and_fails_a_partition_with_an_open_transaction() {
    for (in_transaction, state) in [(false, Mirroring), (true, Failed)] {
        let mut world = World::mirroring();
        world.log().in_transaction = in_transaction;
        world.halt(Halt::Compacted { to: Offset(150) });
        let (from, to) = (Offset(100), Offset(150));
        assert_eq!(world.record().missed_ranges, [OffsetRange { from, to }]);
        assert_eq!(world.record().state, state);
        world.machine.recover();
        world.settle();
        assert!(world.facts.fetching.is_some());
    }
}
