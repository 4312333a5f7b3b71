//! One rule at a time.

use doppel_cluster::{CutCause, Desired};
use doppel_net::admin::OffsetRange;
use doppel_net::admin::PartitionState::*;
use doppel_replica::fetcher::Halt;
use doppel_runtime::{LeaderEpoch, Offset, TopicId};
use doppel_storage::batch::BatchError;
use kafka_protocol::ResponseError;

use super::source::{Kind, lead};
use super::world::World;
use crate::Realigned;
use crate::machine::Action;
use crate::source_view::Whereabouts;

fn range(from: i64, to: i64) -> OffsetRange {
    let (from, to) = (Offset(from), Offset(to));
    OffsetRange { from, to }
}

impl World {
    fn halt_and_settle(&mut self, halt: Halt) -> Option<i64> {
        self.halt(halt);
        self.settle()
    }
}

#[test]
fn a_mirrored_reset_does_not_stand_in_for_the_failovers_own() {
    let mut world = World::mirroring();
    world.write_at_source(Kind::Reset, 1);
    world.run();
    world.wanted.desired = Desired::Stopped;
    world.settle();
    assert_eq!(world.log.end(), Offset(152));
}

#[test]
fn the_leader_epoch_passes_the_sources_before_fetching_goes_on() {
    let mut world = World::mirroring();
    world.source.lead = lead(2, 12);
    world.settle();
    assert_eq!(
        (world.fetch.unwrap().lead, world.states.len()),
        (lead(2, 12), 0)
    );

    world.source.lead = lead(2, 13);
    world.settle();
    assert_eq!(world.states, [EpochFencing, LogAlignment]);
    assert_eq!(world.leader_epoch, LeaderEpoch(23));
    world.halt_and_settle(Halt::EpochAhead(LeaderEpoch(40)));
    assert_eq!(world.leader_epoch, LeaderEpoch(50));
    assert_eq!(world.fetch.unwrap().lead, lead(2, 13));
}

#[test]
fn a_failover_passes_an_epoch_that_was_seen_only_during_a_pause() {
    let mut world = World::mirroring();
    world.wanted.desired = Desired::Paused;
    world.source.lead = lead(2, 5000);
    world.settle();
    world.wanted.desired = Desired::Stopped;
    world.settle();
    assert_eq!(world.leader_epoch, LeaderEpoch(6000));
}

#[test]
fn a_moving_leader_is_retried_for_ever_and_a_new_one_at_once() {
    let mut world = World::mirroring();
    let moved = Halt::Refused(ResponseError::NotLeaderOrFollower.code());
    for _ in 0..50 {
        let until_ms = world.halt_and_settle(moved.clone()).expect("it backs off");
        assert!(until_ms - world.now_ms <= 5000);
        world.now_ms = until_ms;
        world.settle();
    }
    world.halt_and_settle(moved);
    world.source.lead = lead(2, 3);
    world.settle();
    assert_eq!(
        (world.fetch.unwrap().lead, world.state()),
        (lead(2, 3), Mirroring)
    );
}

#[test]
fn a_clock_that_is_set_back_does_not_lengthen_a_wait() {
    let mut world = World::mirroring();
    let moved = Halt::Refused(ResponseError::NotLeaderOrFollower.code());
    world.halt_and_settle(moved).expect("it backs off");
    world.now_ms -= 3_600_000;
    world.settle();
    assert!(world.fetch.is_some());
}

#[test]
fn other_errors_back_off_then_fail_until_recovered() {
    let mut world = World::mirroring();
    let mut waits = Vec::new();
    while let Some(until_ms) = world.halt_and_settle(Halt::BadBatch(BatchError::Truncated)) {
        waits.push(until_ms - std::mem::replace(&mut world.now_ms, until_ms));
        world.settle();
        // That the last good batch still matches does not mend the next one.
        world.fetch(0);
    }
    assert_eq!((waits, world.state()), (vec![100, 200, 300], Failed));

    world.crash(0);
    for desired in [Desired::Paused, Desired::Mirroring] {
        world.wanted.desired = desired;
        world.settle();
        assert_eq!((world.fetch, world.state()), (None, Failed));
    }
    assert!(world.machine.recover());
    world.settle();
    assert!(world.fetch.is_some() && world.record().failure.is_none());
}

#[test]
fn a_deleted_or_replaced_topic_fails_at_once_and_can_still_be_stopped() {
    for fate in [
        Whereabouts::Deleted,
        Whereabouts::Replaced(TopicId::random()),
    ] {
        let mut world = World::mirroring();
        world.source.fate = Some(fate);
        world.settle();
        assert_eq!((world.state(), world.fetch), (Failed, None));
        world.wanted.desired = Desired::Stopped;
        world.settle();
        assert_eq!(world.record().failovers()[0].offset, Offset(100));
    }
}

#[test]
fn a_mismatch_is_put_to_the_control_core_and_never_cut_unasked() {
    let answers = [
        (Realigned::Agrees, 4, Failed),
        (Realigned::Undecided("no route".into()), 50, Mirroring),
        (Realigned::Refused("no proof".into()), 1, Failed),
    ];
    for (answer, rounds, state) in answers {
        for halt in [Halt::Shorter, Halt::Diverged(Offset(90))] {
            let mut world = World::mirroring();
            for _ in 0..rounds {
                world.halt_and_settle(halt.clone());
                assert_eq!((world.fetch, world.state()), (None, Mirroring));
                world.answer(answer.clone());
                world.now_ms = world.settle().unwrap_or_default();
                world.settle();
            }
            assert_eq!((world.state(), world.log.end()), (state, Offset(100)));
        }
    }
}

#[test]
fn a_late_answer_is_not_taken_for_the_next_questions() {
    let mut world = World::mirroring();
    world.halt_and_settle(Halt::Shorter);
    for desired in [Desired::Paused, Desired::Mirroring] {
        world.wanted.desired = desired;
        world.settle();
    }
    world.halt_and_settle(Halt::Shorter);
    world.answer(Realigned::Refused("of an earlier log".into()));
    world.settle();
    assert_eq!((world.state(), world.fetch), (LogAlignment, None));
}

#[test]
fn what_the_sources_retention_took_is_reported_once_and_until_a_resync() {
    let mut world = World::mirroring();
    for start in [100, 130, 140] {
        world.source.start = start;
        while world.log.batches.len() < start || world.fetch.is_some_and(|it| it.compare) {
            world.fetch(0);
            world.settle();
            world.compare();
            world.settle();
        }
        assert_eq!(world.record().missed_ranges.is_empty(), start == 100);
    }
    assert_eq!(world.record().missed_ranges, [range(100, 140)]);
    assert_eq!(
        (world.log.end(), world.log.open_since()),
        (Offset(140), None)
    );

    world.order_cut(None, CutCause::Resync);
    world.run();
    assert_eq!(
        (world.log.start, world.record().missed_ranges.len()),
        (140, 0)
    );
}

#[test]
fn a_tail_that_the_source_never_had_is_cut_before_its_start_is_followed() {
    let mut world = World::mirroring();
    world.elect(1, 70);
    world.write_at_source(Kind::Plain, 60);
    world.source.start = 120;
    world.run();
    assert_eq!(
        (world.log.diverged.len(), world.log.end()),
        (20, Offset(140))
    );
    assert_eq!(world.record().missed_ranges, [range(80, 120)]);
}

#[test]
fn a_cut_that_leaves_nothing_does_not_hide_what_expires_after_it() {
    for (start, missed) in [(100, vec![]), (130, vec![range(100, 130)])] {
        let mut world = World::mirroring();
        (world.log.start, world.log.durable) = (100, 100);
        world.wanted.desired = Desired::Stopped;
        world.settle();
        world.source.start = start;
        world.start_again();
        world.settle();
        assert_eq!(world.log.end(), Offset(0));
        world.crash(0);
        world.run();
        assert_eq!(world.log.start, start);
        assert_eq!(world.record().missed_ranges, missed);
    }
}

#[test]
fn a_chosen_start_is_no_missed_range_and_leads_out_of_a_failure() {
    let mut world = World::mirroring();
    world.halt_and_settle(Halt::Shorter);
    world.answer(Realigned::Refused("too old".into()));
    world.settle();
    world.wanted.mirror_from = Some(Offset(120));
    assert_eq!(
        (world.record().state, world.state()),
        (Failed, LogAlignment)
    );
    world.run();
    assert_eq!((world.state(), world.log.start), (Mirroring, 120));
    assert_eq!(world.record().missed_ranges, []);
}

#[test]
fn a_cut_is_carried_out_before_a_pause_or_a_failover() {
    for (desired, end) in [(Desired::Paused, 40), (Desired::Stopped, 41)] {
        let mut world = World::mirroring();
        world.order_cut(Some(40), CutCause::UncleanElection);
        world.wanted.desired = desired;
        world.settle();
        assert_eq!(
            (world.log.end(), world.log.diverged.len()),
            (Offset(end), 60)
        );
    }
}

#[test]
fn a_partition_that_has_missed_a_forgotten_cut_begins_anew() {
    let mut world = World::mirroring();
    for at in [10, 90, 95] {
        world.order_cut(Some(at), CutCause::UncleanElection);
    }
    world.settle();
    assert_eq!((world.log.end(), world.record().cut), (Offset(0), 3));
}

#[test]
fn the_sources_end_is_stored_seldom_but_at_once_when_the_source_is_lost() {
    let mut world = World::mirroring();
    for second in 1..=61 {
        world.now_ms = second * 1000;
        world.write_at_source(Kind::Plain, 1);
        world.fetch(0);
        world.settle();
    }
    assert_eq!(world.states.len(), 2);
    world.source_end_is_final = true;
    world.settle();
    assert_eq!(world.record().source_end, world.heard);
}

#[test]
fn compaction_during_an_absence_is_reported_and_fails_a_partition_with_an_open_transaction() {
    for (last, state) in [(Kind::Marker, Mirroring), (Kind::Transactional, Failed)] {
        let mut world = World::mirroring();
        world.write_at_source(last, 1);
        world.run();
        world.halt(Halt::Compacted { to: Offset(200) });
        while !matches!(world.step(), Action::Store(_)) {}
        world.crash(usize::MAX);
        world.settle();
        assert_eq!(world.record().missed_ranges, [range(151, 200)]);
        assert_eq!(world.state(), state);
        world.machine.recover();
        world.settle();
        assert!(world.fetch.is_some());
    }
}

#[test]
fn a_pause_does_not_hide_compaction_that_has_just_been_found() {
    for (last, state) in [(Kind::Marker, Paused), (Kind::Transactional, Failed)] {
        let mut world = World::mirroring();
        world.write_at_source(last, 1);
        world.run();
        world.wanted.desired = Desired::Paused;
        world.halt_and_settle(Halt::Compacted { to: Offset(200) });
        assert_eq!(world.record().missed_ranges, [range(151, 200)]);
        assert_eq!(world.state(), state);
    }
}
