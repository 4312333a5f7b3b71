//! Offsets that a mirror writes. All are of partition 0 of `t`.

use doppel_cluster::{Cut, CutCause, Desired, MemberState, MirrorAgain, TopicMirror};
use doppel_runtime::{Offset, PartitionId};

use super::*;
use crate::Entry;
use crate::group::key::Key;
use crate::group::{Ceiling, History, LogEnd, Position, SourceOffset, SyncOutcome};

pub(super) const MIRROR: &str = "dr";
pub(super) const BRIEF: [&str; 2] = [
    "offsets.retention.minutes=1",
    "offsets.retention.check.interval.ms=1000",
];
const NOBODY: (&str, i32) = ("", -1);

/// An offset and its epoch.
type At = (i64, i32);

fn position((offset, epoch): At) -> Position {
    let (offset, epoch) = (Offset(offset), LeaderEpoch(epoch));
    Position { offset, epoch }
}

impl World {
    pub(super) fn mirroring(settings: &[&str]) -> Self {
        let mut world = Self::new(settings);
        world.start_mirror();
        world
    }

    pub(super) fn partition(&self) -> PartitionId {
        let topic = self.image.topic("t").unwrap().id;
        PartitionId { topic, index: 0 }
    }

    /// The leader epoch is 10 afterwards.
    fn start_mirror(&mut self) {
        if self.image.mirror(MIRROR).is_none() {
            let record = Record::CreateMirror {
                name: MIRROR.to_owned(),
                config: Default::default(),
                source_cluster_id: "source".to_owned(),
            };
            self.image.apply(&record).unwrap();
        }
        let record = Record::MirrorAgain(MirrorAgain {
            topic: self.partition().topic,
            after_run: self.image.topic("t").unwrap().run.number,
            at_ms: self.now_ms,
            mirror: TopicMirror {
                name: MIRROR.to_owned(),
                desired: Desired::Mirroring,
                source_topic_id: None,
            },
            partitions: vec![Partition::on(NodeId(1), LeaderEpoch(10)); 2],
            cuts: Vec::new(),
        });
        self.image.apply(&record).unwrap();
    }

    pub(super) fn stop_mirror(&mut self, end: At) {
        let record = Record::StopTopics {
            mirror: MIRROR.to_owned(),
            topics: vec![self.partition().topic],
            whole_mirror: false,
        };
        self.image.apply(&record).unwrap();
        self.cut(end, None);
    }

    pub(super) fn log_end(&self, end: At) -> LogEnd {
        let history = History::of(self.image.topic("t").unwrap(), 0).unwrap();
        let end = position(end);
        LogEnd { history, end }
    }

    pub(super) fn order_cut(&mut self, offset: i64) {
        let topic = self.image.topic("t").unwrap();
        let cut = Cut {
            number: topic.partitions[0].next_cut_number(),
            offset: Some(Offset(offset)),
            cause: CutCause::Failback,
        };
        let record = Record::CutPartitions {
            topic: topic.id,
            run: topic.run.number,
            cuts: vec![(0, cut)],
        };
        self.image.apply(&record).unwrap();
    }

    fn sync_offset(&mut self, source: At, end: At) -> SyncOutcome {
        self.sync_up_to(source, self.log_end(end))
    }

    fn sync_up_to(&mut self, source: At, log: LogEnd) -> SyncOutcome {
        self.sync_kind(false, source, log)
    }

    pub(super) fn sync_kind(&mut self, is_share: bool, source: At, log: LogEnd) -> SyncOutcome {
        let (position, metadata) = (position(source), String::new());
        let offered = [(self.partition(), SourceOffset::new(position, metadata))].into();
        let ends = [(self.partition(), log)].into();
        self.step(|groups, now_ms| groups.sync_offsets(GROUP, is_share, &offered, &ends, now_ms))
    }

    pub(super) fn advance(&mut self, end: At) {
        let ends = [(self.partition(), self.log_end(end))].into();
        self.step(|groups, _| groups.advance_offsets(MIRROR, &ends));
    }

    pub(super) fn cut(&mut self, end: At, lost_from: Option<i64>) {
        let mut ceiling = self.ceiling(end);
        ceiling.lost_from = lost_from.map(Offset);
        assert!(self.pull_back(ceiling));
    }

    fn ceiling(&self, end: At) -> Ceiling {
        Ceiling::new(&self.image, self.partition(), position(end)).unwrap()
    }

    /// Says whether the coordinator has taken it.
    fn pull_back(&mut self, ceiling: Ceiling) -> bool {
        let ceilings = [(self.partition(), ceiling)].into();
        let open = [1, 2].map(|id| (ProducerId(id), 0)).into();
        (self.step(|groups, _| groups.pull_back(&ceilings, &open))).is_empty()
    }

    fn shown(&mut self) -> Option<At> {
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(group_id())
            .with_topics(None);
        let allowance = &mut Allowance::default();
        let topics = self.step(|groups, _| groups.fetch_offsets(&request, false, allowance));
        let found = topics.unwrap().pop()?.partitions.remove(0);
        Some((found.committed_offset, found.committed_leader_epoch))
    }

    /// The position, which the log must give too.
    #[track_caller]
    fn stored(&mut self) -> Option<At> {
        let shown = self.shown();
        self.reload();
        assert_eq!(self.shown(), shown);
        shown
    }
}

#[test]
fn a_held_position_advances_to_the_sources_and_takes_its_epoch_only_there() {
    let mut world = World::mirroring(&[]);
    assert!(world.sync_offset((90, 7), (0, -1)).is_held);
    assert_eq!(world.stored(), Some((0, -1)));
    for (end, expected) in [((40, 3), (40, 3)), ((90, 6), (90, 7)), ((99, 8), (90, 7))] {
        world.advance(end);
        assert_eq!(world.stored(), Some(expected));
    }
    assert!(world.groups.synced_partitions(MIRROR, false).is_empty());
    // A power loss has taken the log's end.
    assert_eq!(world.groups.synced_partitions(MIRROR, true).len(), 1);
    world.advance((80, 6));
    assert_eq!(world.stored(), Some((80, 6)));
}

#[test]
fn a_failover_takes_a_held_position_as_far_as_the_records_have_come_and_no_further() {
    for (end, expected) in [((60, 4), (60, 4)), ((95, 8), (90, 7))] {
        let mut world = World::mirroring(&[]);
        world.sync_offset((90, 7), (40, 3));
        world.reload();
        world.stop_mirror(end);
        world.advance((200, 1010));
        assert_eq!(world.stored(), Some(expected));
    }
}

#[test]
fn a_sync_that_has_read_the_end_before_a_cut_or_a_failover_writes_nothing_after_it() {
    let cut: fn(&mut World) = |world| {
        world.order_cut(20);
        world.cut((20, 2), None);
    };
    let fail_over: fn(&mut World) = |world| world.stop_mirror((20, 2));
    let begin_anew: fn(&mut World) = |world| {
        world.stop_mirror((20, 2));
        world.start_mirror();
    };
    for change in [cut, fail_over, begin_anew] {
        let mut world = World::mirroring(&[]);
        world.sync_offset((90, 7), (30, 3));
        let stale = world.log_end((40, 3));
        change(&mut world);
        world.reload();
        assert!(world.sync_up_to((90, 7), stale).is_early);
        let ends = [(world.partition(), stale)].into();
        world.step(|groups, _| groups.advance_offsets(MIRROR, &ends));
        assert_eq!(world.stored(), Some((20, 2)));
    }
}

#[test]
fn a_late_pull_back_of_a_cut_or_of_an_earlier_leader_rewinds_nothing() {
    let mut world = World::mirroring(&[]);
    world.image.admit(NodeId(1));
    world.order_cut(20);
    let of_the_cut = world.ceiling((20, 2));
    world.stop_mirror((40, 3));
    let of_the_failover = world.ceiling((40, 3));
    world.commit(&commit_request("t", 70));
    assert!(!world.pull_back(of_the_cut));
    for state in [MemberState::Fenced, MemberState::Active] {
        let (node, epoch) = (NodeId(1), world.image.member(NodeId(1)).unwrap().epoch);
        (world
            .image
            .apply(&Record::SetNodeState { node, epoch, state }))
        .unwrap();
    }
    assert!(!world.pull_back(of_the_failover));
    assert_eq!(world.stored(), Some((70, -1)));
}

#[test]
fn a_topic_that_comes_back_with_its_id_has_no_offsets_even_if_its_deletion_was_never_seen() {
    for reloads in [false, true] {
        let mut world = World::new(&[]);
        for node in [1, 2] {
            world.image.admit(NodeId(node));
        }
        let id = world.partition().topic;
        for offset in [5, 6] {
            world.delete_topic("t");
            world.create_topic_as("t", id, 2);
            if reloads {
                world.reload();
            }
            assert_eq!(world.stored(), None);
            world.commit(&commit_request("t", offset));
            assert_eq!(world.stored(), Some((offset, -1)));
        }
    }
}

#[test]
fn what_has_not_changed_is_not_written() {
    for source in [(30, 2), (90, 7)] {
        let mut world = World::mirroring(&[]);
        world.sync_offset(source, (40, 3));
        world.pass(5000);
        world.reload();
        world.sync_offset(source, (40, 3));
        world.advance((40, 3));
        world.stop_mirror((40, 3));
        assert_eq!(world.log.len(), 1);
    }
}

#[test]
fn a_position_waits_until_the_leader_epoch_has_reached_its_own() {
    let mut world = World::mirroring(&[]);
    assert!(world.sync_offset((30, 11), (40, 3)).is_early);
    assert_eq!((world.stored(), world.standing()), (None, String::new()));
}

#[test]
fn a_member_that_joins_keeps_a_held_position_from_advancing_but_not_from_a_cut() {
    let mut world = World::mirroring(&[]);
    world.sync_offset((90, 7), (40, 3));
    world.settle::<1>();
    assert!(world.sync_offset((10, 1), (50, 3)).has_members);
    world.advance((50, 3));
    world.cut((45, 3), None);
    assert_eq!(world.shown(), Some((40, 3)));
    world.cut((20, 2), None);
    assert_eq!(world.stored(), Some((20, 2)));
}

#[test]
fn a_clients_commit_stands_for_the_run_that_it_was_made_in() {
    for retention_ms in [-1, 1_000_000] {
        let mut world = World::new(&[]);
        let commit = |offset| commit_request("t", offset).with_retention_time_ms(retention_ms);
        for _ in 0..2 {
            world.commit(&commit(5));
            world.start_mirror();
            world.reload();
            assert_eq!(world.sync_offset((30, 2), (40, 3)), SyncOutcome::default());
            assert_eq!(world.stored(), Some((30, 2)));
            world.commit(&commit(6));
            world.reload();
            assert_eq!(world.sync_offset((31, 2), (40, 3)).committed_here, 1);
            assert_eq!(world.stored(), Some((6, -1)));
            world.stop_mirror((40, 3));
        }
    }
}

#[test]
fn a_commit_that_is_pending_here_is_not_overtaken() {
    for (commits, expected) in [(true, (5, -1)), (false, (60, 3))] {
        let mut world = World::mirroring(&[]);
        world.sync_offset((90, 7), (40, 3));
        world.commit_for(1, NOBODY, 5);
        assert_eq!(world.sync_offset((91, 7), (50, 3)).committed_here, 1);
        world.advance((50, 3));
        world.stop_mirror((60, 3));
        world.reload();
        world.end_transaction(1, commits);
        assert_eq!(world.stored(), Some(expected));
    }
}

#[test]
fn pending_offsets_are_pulled_back_and_keep_their_order() {
    for (commits, expected) in [
        ([false, false], (40, 3)),
        ([true, false], (40, 3)),
        ([true, true], (7, -1)),
    ] {
        for committed in [70, 40] {
            let mut world = World::mirroring(&[]);
            let mut request = commit_request("t", committed);
            request.topics[0].partitions[0].committed_leader_epoch = 3;
            world.commit(&request);
            world.commit_for(1, NOBODY, 80);
            world.commit_for(2, NOBODY, 7);
            world.cut((40, 3), None);
            world.reload();
            world.end_transaction(2, commits[1]);
            world.end_transaction(1, commits[0]);
            assert_eq!(world.stored(), Some(expected));
        }
    }
}

#[test]
fn a_position_in_records_that_the_source_has_lost_stays_at_the_cut() {
    // The group may have committed again between the last sync and the election.
    for (synced, next) in [(92, (85, 4)), (90, (99, 3)), (70, (85, 4))] {
        let mut world = World::mirroring(&[]);
        world.sync_offset((synced, 3), (95, 3));
        world.cut((80, 3), Some(80));
        world.reload();
        world.advance((120, 4));
        assert_eq!(world.stored(), Some((synced.min(80), 3)));
        for _ in 0..2 {
            assert!(!world.sync_offset((92, 3), (120, 4)).is_held);
            assert_eq!(world.stored(), Some((80, 3)));
        }
        // Until it commits again.
        world.sync_offset(next, (120, 4));
        assert_eq!(world.stored(), Some(next));
    }
}

#[test]
fn a_position_in_records_that_are_fetched_again_comes_back() {
    // After a resync, and after an election that the group has heard of before the mirror.
    for (source, end, lost_from) in [((90, 3), (0, -1), None), ((90, 4), (80, 3), Some(80))] {
        let mut world = World::mirroring(&[]);
        world.sync_offset(source, (95, 3));
        world.cut(end, lost_from);
        assert_eq!(world.stored(), Some(end));
        world.sync_offset(source, (120, 4));
        assert_eq!(world.stored(), Some(source));
    }
}

#[test]
fn a_synced_offset_ages_only_from_the_failover_or_from_when_the_source_drops_it() {
    let fail_over: fn(&mut World) = |world| world.stop_mirror((40, 3));
    let drop_there: fn(&mut World) = |world| {
        world.step(|groups, now_ms| groups.age_missing_offsets(MIRROR, |_, _| true, now_ms));
    };
    for end in [fail_over, drop_there] {
        let mut world = World::mirroring(&BRIEF);
        world.sync_offset((30, 2), (40, 3));
        // The offsets of an empty classic group would otherwise count from when it emptied.
        world.settle::<1>();
        world.pass(SESSION_MS + REBALANCE_MS);
        assert_eq!(world.standing(), "classic Empty");
        drop_there(&mut world);
        world.sync_offset((30, 2), (40, 3));
        world.pass(600_000);
        end(&mut world);
        world.pass(58_000);
        assert_eq!(world.stored(), Some((30, 2)));
        world.pass(5000);
        assert_eq!((world.stored(), world.standing()), (None, String::new()));
    }
}

#[test]
fn a_record_without_mirroring_fields_is_a_clients_commit_from_before_the_run() {
    let mut world = World::mirroring(&[]);
    let value = Writer::new(4, true)
        .fixed(5_i64.to_be_bytes())
        .fixed(1_i32.to_be_bytes())
        .text("")
        .fixed(world.now_ms.to_be_bytes())
        .tags(&[(0, Writer::tag().fixed(world.partition().topic.0).finish())])
        .finish();
    let (key, value) = (Key::Offset("t".into(), 0).encode(GROUP), Some(value));
    let (entry, transaction) = (Entry { key, value }, None);
    world.log.push(Stored::Entry { entry, transaction });
    world.reload();
    assert_eq!(world.shown(), Some((5, 1)));
    world.sync_offset((30, 2), (40, 3));
    assert_eq!(world.stored(), Some((30, 2)));
}

#[test]
fn a_full_coordinator_takes_no_new_group_and_says_so() {
    let mut world = World::mirroring(&["group.coordinator.memory.bytes=1048576"]);
    let (position, metadata) = (position((30, 2)), "m".repeat(30_000));
    let offered = [(world.partition(), SourceOffset::new(position, metadata))].into();
    let ends = [(world.partition(), world.log_end((40, 3)))].into();
    let taken = (0..100).take_while(|group| {
        let id = group.to_string();
        let outcome =
            world.step(|groups, now| groups.sync_offsets(&id, false, &offered, &ends, now));
        !outcome.lacks_room
    });
    let taken = taken.count();
    assert!((20..35).contains(&taken), "{taken}");
    assert_eq!(world.log.len(), taken);
}
