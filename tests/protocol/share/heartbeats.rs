use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{ApiKey, ShareGroupHeartbeatRequest};

use super::queue::Queue;
use crate::groups::broker;
use crate::groups::calls::{await_standing, code, group_id, standing};
use crate::protocol::versions::advertised;
use crate::rig::calls::{name, text};
use crate::rig::eventually;
use crate::rig::share::Sharer;

/// Waits until `suits` each member's number of partitions, with each of four partitions' number of readers.
#[track_caller]
pub fn await_spread(
    queue: &mut Queue,
    members: &mut [Sharer],
    suits: impl Fn(usize, usize) -> bool,
) {
    eventually("the partitions are spread", || {
        let mut readers = [0; 4];
        for member in members.iter_mut() {
            assert_eq!(member.beat(&mut queue.wire).error_code, 0);
            (member.partitions.iter()).for_each(|&it| readers[it as usize] += 1);
        }
        let counts = Vec::from_iter(members.iter().map(|it| it.partitions.len()));
        let is_spread = counts
            .iter()
            .all(|&count| readers.iter().all(|&it| suits(count, it)));
        ensure!(is_spread, "{counts:?}, {readers:?}");
        Ok(())
    });
}

#[test]
fn a_member_joins_stays_and_leaves_at_every_version() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-beats", 2);
    for version in advertised(&mut queue.wire, ApiKey::ShareGroupHeartbeat) {
        let member = queue.member();
        let mut beat = member.heartbeat.clone();
        let full = queue.wire.call(version, &beat);
        assert_eq!(full.member_id.as_ref(), Some(&beat.member_id));
        assert_eq!(full.member_epoch, beat.member_epoch);
        assert_eq!(full.heartbeat_interval_ms, 200);
        let assigned = full.assignment.unwrap().topic_partitions;
        assert_eq!((assigned.len(), assigned[0].topic_id), (1, member.topic.0));
        assert_eq!(member.partitions, [0, 1]);

        beat.subscribed_topic_names = None;
        let brief = queue.wire.call(version, &beat);
        assert_eq!((brief.error_code, brief.assignment), (0, None));

        let left = queue
            .wire
            .call(version, &beat.clone().with_member_epoch(-1));
        assert_eq!((left.error_code, left.member_epoch), (0, -1));
        let late = queue.wire.call(version, &beat);
        assert_eq!(code(late.error_code), Some(UnknownMemberId));
    }
}

#[test]
fn a_refused_heartbeat_creates_no_group() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-refused", 1);
    let join = || queue.stranger().heartbeat;
    let with_topics = |topics| join().with_subscribed_topic_names(topics);
    let cases: [(ShareGroupHeartbeatRequest, _); 8] = [
        (join().with_member_id(text("")), InvalidRequest),
        (join().with_group_id(group_id(" ")), InvalidRequest),
        (join().with_rack_id(Some(text(""))), InvalidRequest),
        (with_topics(None), InvalidRequest),
        (with_topics(Some(Vec::new())), InvalidRequest),
        (join().with_member_epoch(-2), InvalidRequest),
        (join().with_member_epoch(1), GroupIdNotFound),
        (join().with_member_epoch(-1), GroupIdNotFound),
    ];
    for (request, expected) in cases {
        let response = queue.wire.call(1, &request);
        assert_eq!(code(response.error_code), Some(expected), "{request:?}");
    }
    assert_eq!(standing(&mut queue.wire, "share-refused"), None);
}

#[test]
fn a_member_may_be_one_epoch_behind_and_is_otherwise_fenced() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-epochs", 1);
    let mut member = queue.member();
    let mut epochs = vec![member.heartbeat.member_epoch];
    for _ in 0..2 {
        queue.member();
        epochs.push(member.beat(&mut queue.wire).member_epoch);
    }
    let mut send = |epoch| {
        let request = member.heartbeat.clone().with_member_epoch(epoch);
        let response = queue.wire.call(1, &request);
        code(response.error_code).map_or(Ok(response.member_epoch), Err)
    };
    assert_eq!(send(epochs[0]), Err(FencedMemberEpoch));
    assert_eq!(send(epochs[2] + 1), Err(FencedMemberEpoch));
    assert_eq!(send(epochs[1]), Ok(epochs[2]));
}

#[test]
fn every_member_has_a_partition_and_every_partition_a_member() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-spread", 4);
    let mut members = Vec::new();
    for count in [2, 8] {
        members.resize_with(count, || queue.member());
        await_spread(&mut queue, &mut members, |partitions, readers| {
            partitions > 0 && readers > 0
        });
    }
    (members.drain(1..)).for_each(|mut it| it.leave(&mut queue.wire));
    await_spread(&mut queue, &mut members, |partitions, _| partitions == 4);
}

#[test]
fn the_assignment_follows_the_subscription_and_a_topic_that_comes_later() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-moving", 1);
    let mut member = queue.member();
    member.heartbeat.subscribed_topic_names = Some(vec![name("share-later")]);
    assert_eq!(member.beat(&mut queue.wire).error_code, 0);
    assert_eq!(member.partitions, [0; 0]);

    queue.wire.create_topic("share-later", 3);
    member.join(&mut queue.wire);
    assert_eq!(member.partitions, [0, 1, 2]);
}

#[test]
fn a_silent_member_is_removed() {
    let broker = broker();
    let brief = [
        ("share.session.timeout.ms", "300"),
        ("share.heartbeat.interval.ms", "100"),
    ];
    let mut queue = Queue::with(broker.address(), "share-silent", &brief);
    let mut member = queue.stranger();
    // Until the group's own time-out is in force.
    eventually("the member has a partition", || {
        member.heartbeat.member_epoch = 0;
        let response = member.beat(&mut queue.wire);
        ensure!(member.partitions == [0], "{response:?}");
        Ok(())
    });
    await_standing(&mut queue.wire, "share-silent", "share Empty");
    let late = member.beat(&mut queue.wire);
    assert_eq!(code(late.error_code), Some(UnknownMemberId));
}
