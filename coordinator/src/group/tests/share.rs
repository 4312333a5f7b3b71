//! Share groups. All progress is of partition 0 of `t`.

use doppel_runtime::Offset;
use kafka_protocol::ResponseError::{GroupMaxSizeReached, UnknownMemberId};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};

use super::synced::{BRIEF, MIRROR};
use super::*;
use crate::group::{Claim, Position, ShareFault, SourceOffset, SyncOutcome};
use crate::share_partition::Progress;

const SHARE_SESSION_MS: i32 = 45_000;
const DONE: u8 = u8::MAX;

/// Each run is a length, and a count of deliveries.
fn progress(start: i64, runs: &[(u16, u8)]) -> Progress {
    Progress::of(Offset(start), runs)
}

impl World {
    /// With epoch 0 the member subscribes to `t`.
    fn share_beat(&mut self, member: &str, epoch: i32) -> ShareGroupHeartbeatResponse {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(text(member))
            .with_member_epoch(epoch)
            .with_subscribed_topic_names((epoch == 0).then(|| vec![TopicName(text("t"))]));
        self.step(|groups, now_ms| groups.share_heartbeat(&request, &client(1), now_ms))
    }

    fn claim(&mut self, token: u64, reset_to: i64) -> Result<Progress, ShareFault> {
        let (partition, reset_to) = (self.partition(), Offset(reset_to));
        let elected_in = self.image.topic("t").unwrap().partitions[0].elected_in;
        let claim = Claim {
            token,
            elected_in,
            reset_to,
        };
        self.step(|groups, now_ms| groups.claim_progress(GROUP, partition, claim, now_ms))
    }

    fn store(&mut self, stamp: (u64, u64), progress: Progress) -> Result<(), ShareFault> {
        let partition = self.partition();
        self.step(|groups, now_ms| groups.store_progress(GROUP, partition, stamp, progress, now_ms))
    }

    /// What the next leader would find after a crash of the coordinator.
    fn found(&mut self) -> Result<Progress, ShareFault> {
        self.reload();
        self.claim(u64::MAX, -1)
    }

    fn set_start(&mut self, offset: i64) {
        let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(TopicName(text("t")))
            .with_partitions(vec![partition]);
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(group_id())
            .with_topics(vec![topic]);
        self.step(|groups, now_ms| groups.alter_start_offsets(&request, now_ms))
            .unwrap();
    }

    fn sync_start(&mut self, offset: i64, end: i64) -> SyncOutcome {
        self.sync_kind(true, (offset, -1), self.log_end((end, 3)))
    }

    /// Each member with its epoch and its partitions.
    fn shared_out(&mut self) -> Vec<(String, i32, Vec<i32>)> {
        let allowance = &mut Allowance::default();
        let group = self.step(|groups, _| groups.describe_share(&group_id(), allowance));
        let members = group.map(|it| it.members).unwrap_or_default().into_iter();
        Vec::from_iter(members.map(|it| {
            let topics = it.assignment.topic_partitions.into_iter();
            let partitions = topics.flat_map(|topic| topic.partitions).collect();
            (it.member_id.to_string(), it.member_epoch, partitions)
        }))
    }
}

#[test]
fn a_silent_member_is_removed_and_the_other_gets_its_partition() {
    let mut world = World::new(&[]);
    world.share_beat("silent", 0);
    let mut epoch = world.share_beat("live", 0).member_epoch;
    for (ms, partitions) in [(SHARE_SESSION_MS - 1, 1), (2, 2)] {
        world.pass(ms);
        epoch = world.share_beat("live", epoch).member_epoch;
        assert_eq!(world.shared_out()[0].2.len(), partitions);
    }
    assert_eq!(
        code(world.share_beat("silent", 1).error_code),
        Some(UnknownMemberId)
    );
    world.pass(SHARE_SESSION_MS + 1);
    assert_eq!(world.standing(), "share Empty");
}

#[test]
fn members_come_back_from_a_log_that_is_compacted_up_to_any_point() {
    for seed in 0..200 {
        let (mut world, mut rng) = (World::new(&[]), fastrand::Rng::with_seed(seed));
        let mut epochs = HashMap::<String, i32>::new();
        for _ in 0..30 {
            let member = rng.u8(..5).to_string();
            let epoch = match epochs.remove(&member) {
                Some(_) if rng.u8(..3) == 0 => -1,
                known => known.unwrap_or(0),
            };
            let answer = world.share_beat(&member, epoch);
            assert_eq!(code(answer.error_code), None, "seed {seed}");
            epochs.extend((epoch >= 0).then_some((member, answer.member_epoch)));
            if rng.u8(..4) == 0 {
                let before = world.shared_out();
                world.compact(rng.usize(..=world.log.len()), rng.bool());
                world.reload();
                assert_eq!(world.shared_out(), before, "seed {seed}");
            }
        }
        for (member, epoch) in &epochs {
            world.share_beat(member, *epoch);
        }
        let mut all = Vec::new();
        for (_, _, partitions) in world.shared_out() {
            assert!(!partitions.is_empty(), "seed {seed}");
            all.extend(partitions);
        }
        assert!(
            epochs.is_empty() || (all.contains(&0) && all.contains(&1)),
            "seed {seed}"
        );
    }
}

#[test]
fn the_first_start_offset_is_chosen_once_and_only_for_a_subscriber() {
    let mut world = World::new(&[]);
    assert_eq!(world.claim(1, 40), Err(ShareFault::NoSuchGroup));
    assert_eq!(world.log.len(), 0);
    world.share_beat("a", 0);
    assert_eq!(world.claim(1, 40), Ok(progress(40, &[])));
    assert_eq!(world.found(), Ok(progress(40, &[])));
}

#[test]
fn a_store_that_comes_late_undoes_nothing() {
    let mut world = World::new(&[]);
    world.share_beat("a", 0);
    world.claim(1, 0).unwrap();
    let newest = progress(10, &[(2, 1), (5, DONE), (3, 0), (1, 4)]);
    world.store((1, 2), newest.clone()).unwrap();
    world.reload();
    world.store((1, 1), progress(5, &[])).unwrap();
    assert_eq!(world.claim(2, 0), Ok(newest.clone()));
    assert_eq!(
        world.store((1, 3), progress(90, &[])),
        Err(ShareFault::Fenced)
    );
    world.compact(world.log.len(), true);
    assert_eq!(world.found(), Ok(newest));
}

#[test]
fn a_start_offset_that_an_operator_sets_ends_the_claim_and_the_deliveries() {
    let mut world = World::new(&[]);
    world.set_start(3);
    world.claim(1, 0).unwrap();
    world
        .store((1, 1), progress(10, &[(2, 1), (5, DONE)]))
        .unwrap();
    world.set_start(10);
    assert_eq!(
        world.store((1, 2), progress(90, &[])),
        Err(ShareFault::Fenced)
    );
    assert_eq!(world.found(), Ok(progress(10, &[])));
}

#[test]
fn a_share_group_and_its_start_offsets_never_expire() {
    let mut world = World::new(&BRIEF);
    world.set_start(3);
    world.pass(600_000);
    assert_eq!(world.found(), Ok(progress(3, &[])));
    world.step(|groups, _| groups.delete(GROUP)).unwrap();
    world.compact(world.log.len(), true);
    assert_eq!(world.log.len(), 0);
}

#[test]
fn a_synced_start_offset_makes_its_group_and_never_passes_the_end_of_the_log() {
    let mut world = World::mirroring(&[]);
    assert!(world.sync_start(90, 40).is_held);
    world.reload();
    assert_eq!(world.standing(), "share Empty");
    world.advance((50, 3));
    world.stop_mirror((60, 3));
    assert_eq!(world.found(), Ok(progress(60, &[])));
}

#[test]
fn a_cut_takes_back_what_was_done_past_it() {
    for (end, expected) in [
        (4, progress(4, &[])),
        (14, progress(10, &[(2, 1), (2, DONE)])),
    ] {
        let mut world = World::mirroring(&[]);
        world.set_start(0);
        world.claim(1, 0).unwrap();
        world
            .store((1, 1), progress(10, &[(2, 1), (5, DONE)]))
            .unwrap();
        world.order_cut(end);
        world.cut((end, 3), None);
        assert_eq!(
            world.store((1, 2), progress(90, &[])),
            Err(ShareFault::Fenced)
        );
        assert_eq!(world.found(), Ok(expected));
    }
}

#[test]
fn a_sync_leaves_a_group_of_the_other_kind_alone() {
    for is_share_here in [false, true] {
        let mut world = World::mirroring(&[]);
        let end = world.log_end((40, 3));
        world.sync_kind(is_share_here, (5, -1), end);
        let written = world.log.len();
        assert!(world.sync_kind(!is_share_here, (9, -1), end).is_other_kind);
        assert_eq!(world.log.len(), written);
    }
}

#[test]
fn a_sync_leaves_alone_what_members_here_have_done() {
    let mut world = World::mirroring(&[]);
    world.sync_start(5, 40);
    world.share_beat("a", 0);
    assert!(world.sync_start(6, 40).has_members);
    world.claim(1, 0).unwrap();
    world.store((1, 1), progress(20, &[])).unwrap();
    world.share_beat("a", -1);
    assert_eq!(world.sync_start(7, 40).committed_here, 1);
    assert_eq!(world.found(), Ok(progress(20, &[])));
}

#[test]
fn a_copy_expires_once_the_source_has_dropped_it_but_not_after_a_failover() {
    for (fails_over, standing) in [(false, ""), (true, "share Empty")] {
        let mut world = World::mirroring(&BRIEF);
        world.sync_start(5, 40);
        world.step(|groups, now_ms| groups.age_missing_offsets(MIRROR, |_, _| true, now_ms));
        world.pass(58_000);
        assert_eq!(world.standing(), "share Empty");
        if fails_over {
            world.stop_mirror((40, 3));
        }
        world.pass(600_000);
        assert_eq!(world.standing(), standing);
    }
}

#[test]
fn a_full_coordinator_refuses_more_runs_and_still_takes_fewer() {
    let mut world = World::new(&["group.coordinator.memory.bytes=1048576"]);
    world.set_start(0);
    world.claim(1, 0).unwrap();
    let ragged = progress(0, &[(1, 1), (1, DONE)].repeat(10_000));
    assert_eq!(world.store((1, 1), ragged), Err(ShareFault::NoRoom));
    world.store((1, 2), progress(20_000, &[])).unwrap();
    assert_eq!(world.found(), Ok(progress(20_000, &[])));
}

#[test]
fn a_stand_in_is_stored_once_and_gives_way_to_the_sources_start_offset() {
    let mut world = World::mirroring(&[]);
    let stand_in = |world: &mut World, offset| {
        let position = Position {
            offset: Offset(offset),
            epoch: LeaderEpoch::NONE,
        };
        let offset = SourceOffset {
            is_stand_in: true,
            ..SourceOffset::new(position, String::new())
        };
        let offered = [(world.partition(), offset)].into();
        let ends = [(world.partition(), world.log_end((40, 3)))].into();
        world.step(|groups, now_ms| groups.sync_offsets(GROUP, true, &offered, &ends, now_ms));
    };
    stand_in(&mut world, 10);
    stand_in(&mut world, 20);
    assert_eq!(world.found(), Ok(progress(10, &[])));
    world.sync_start(15, 40);
    stand_in(&mut world, 30);
    assert_eq!(world.found(), Ok(progress(15, &[])));
}

#[test]
fn without_room_for_new_targets_members_keep_theirs_and_a_newcomer_leaves_no_trace() {
    let mut world = World::new(&["group.coordinator.memory.bytes=1048576"]);
    let epoch = world.share_beat("old", 0).member_epoch;
    let before = world.shared_out();
    world.delete_topic("t");
    world.create_topic("t", 50_000);
    assert_eq!(
        code(world.share_beat("new", 0).error_code),
        Some(GroupMaxSizeReached)
    );
    let answer = world.share_beat("old", epoch);
    assert_eq!((answer.error_code, answer.member_epoch), (0, epoch));
    assert_eq!(world.shared_out().len(), before.len());

    world.share_beat("old", -1);
    world.step(|groups, _| groups.delete(GROUP)).unwrap();
    assert_eq!(
        code(world.share_beat("new", 0).error_code),
        Some(GroupMaxSizeReached)
    );
    world.reload();
    assert_eq!(world.standing(), "");
}
