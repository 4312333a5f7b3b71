//! Groups across crashes and moves, and under the node's settings.

#[path = "../rig/groups.rs"]
pub mod calls;

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{DeleteGroupsRequest, HeartbeatRequest, SyncGroupRequest};

use self::calls::*;
use crate::rig::{Doppel, count, eventually, share};

/// A node with the timers of the Kafka broker that `protocol::groups` also runs on.
pub fn broker() -> Doppel {
    broker_with(&[])
}

fn broker_with(settings: &[(&str, u32)]) -> Doppel {
    let timers = [
        ("offsets.topic.num.partitions", 1),
        ("group.initial.rebalance.delay.ms", 0),
        ("group.min.session.timeout.ms", 100),
        ("group.consumer.heartbeat.interval.ms", 200),
        ("group.consumer.min.heartbeat.interval.ms", 50),
        ("group.consumer.min.session.timeout.ms", 100),
    ];
    let settings = timers.iter().chain(share::SHORT_TIMERS).chain(settings);
    Doppel::start_with(|node| settings.fold(node, |node, (key, value)| node.set(key, value)))
}

fn crash(doppel: &mut Doppel) {
    doppel.kill().unwrap();
    doppel.restart().unwrap();
}

fn move_coordinator(doppel: &Doppel, shard: usize) {
    let line = format!("placement move __consumer_offsets-0 --shard {shard}");
    doppel.cli(&line).succeeds();
}

#[test]
fn members_and_offsets_outlive_crashes_and_moves() {
    let mut doppel = broker();
    doppel.create_topic("t", 2);
    let mut classic = Classic::new(doppel.wire(), "classic", "t").with_instance("one");
    classic.settle("mine");
    let [mut first, mut second] =
        ["a", "b"].map(|id| Consumer::new(doppel.wire(), "consumer", id, &["t"]));
    first.beat();
    second.beat();
    let owns_both = first.request.clone();
    assert_eq!(first.beat(), (1, vec![0]));

    for round in 0..count(4, 20) {
        assert_eq!(classic.commit("t", round as i64), None);
        match round % 4 {
            0 | 3 => crash(&mut doppel),
            shard => move_coordinator(&doppel, shard),
        }
        (classic.wire, first.wire, second.wire) = (doppel.wire(), doppel.wire(), doppel.wire());
        assert_eq!(
            (classic.heartbeat(), classic.sync(&[])),
            (None, "mine".into())
        );
        assert_eq!(committed(&mut classic.wire, "classic"), [(0, round as i64)]);
        assert_eq!(first.wire.call(1, &owns_both).member_epoch, 1);
        assert_eq!(second.beat(), (2, vec![]));
    }
    assert_eq!((first.beat(), second.beat()), ((2, vec![0]), (2, vec![1])));
}

#[test]
fn a_move_sends_waiting_members_to_look_for_their_coordinator() {
    let doppel = broker();
    let [mut leader, mut follower] = [(); 2].map(|()| Classic::new(doppel.wire(), "g", "t"));
    move_coordinator(&doppel, 0);
    leader.settle("all");
    follower.send_join();
    leader.await_rebalance();
    move_coordinator(&doppel, 1);
    assert_eq!(code(follower.joined().error_code), Some(NotCoordinator));
    assert_eq!(leader.heartbeat(), None);

    follower.request.member_id = Default::default();
    follower.send_join();
    leader.await_rebalance();
    assert_eq!(
        (leader.join().generation_id, follower.joined().generation_id),
        (2, 2)
    );
    follower.wire.send(4, &follower.sync_request(&[]));
    assert!(follower.wire.is_waiting());
    move_coordinator(&doppel, 2);
    let response = follower.wire.receive::<SyncGroupRequest>(4).unwrap();
    // If the move overtook the request, it met the generation before.
    let code = code(response.error_code);
    assert!(
        matches!(code, Some(NotCoordinator | UnknownMemberId)),
        "{code:?}"
    );
}

#[test]
fn a_member_that_does_not_come_back_after_a_crash_times_out() {
    let mut doppel = broker_with(&[("group.consumer.session.timeout.ms", 1000)]);
    let mut classic = Classic::new(doppel.wire(), "classic", "t").with_instance("one");
    classic.settle("");
    // The instance's successor is stored at once, with its shorter session.
    classic.request.member_id = Default::default();
    classic.request.session_timeout_ms = 1000;
    classic.join();
    Consumer::new(doppel.wire(), "consumer", "m", &["t"]).beat();
    crash(&mut doppel);
    await_standing(&mut doppel.wire(), "classic", "classic Empty");
    await_standing(&mut doppel.wire(), "consumer", "consumer Empty");
}

#[test]
fn what_was_deleted_stays_deleted_after_a_crash() {
    let mut doppel = broker_with(&[("offsets.topic.num.partitions", 50)]);
    let mut wire = doppel.wire();
    let early = wire.call(4, &HeartbeatRequest::default().with_group_id(group_id("g")));
    assert_eq!(code(early.error_code), Some(NotCoordinator));
    wire = coordinating(wire);
    let groups = Vec::from_iter((0..20).map(|number| format!("g{number}")));
    for (topic, offset) in [("kept", 1), ("reborn", 2)] {
        wire.create_topic(topic, 1);
        for group in &groups {
            commit(&mut wire, 9, &commit_request(group, topic, &[(0, offset)]));
        }
    }
    let doomed = groups[10..].iter().map(|group| group_id(group));
    wire.call(
        2,
        &DeleteGroupsRequest::default().with_groups_names(doomed.collect()),
    );
    delete_topic(&mut wire, "reborn");
    wire.create_topic("reborn", 1);
    crash(&mut doppel);
    let mut wire = doppel.wire();
    for (number, group) in groups.iter().enumerate() {
        let expected = Vec::from_iter((number < 10).then_some((0, 1)));
        assert_eq!(committed(&mut wire, group), expected);
        assert_eq!(standing(&mut wire, group).is_some(), number < 10);
    }
}

#[test]
fn an_expired_offset_goes_and_its_empty_group_with_it() {
    let doppel = broker_with(&[("offsets.retention.check.interval.ms", 100)]);
    doppel.create_topic("t", 1);
    let mut wire = coordinating(doppel.wire());
    for (group, retention_ms) in [("kept", -1), ("brief", 1)] {
        let request = commit_request(group, "t", &[(0, 1)]).with_retention_time_ms(retention_ms);
        assert_eq!(commit(&mut wire, 2, &request), [(0, None)]);
    }
    eventually("the group is gone", || {
        ensure!(standing(&mut wire, "brief").is_none());
        Ok(())
    });
    assert_eq!(committed(&mut wire, "kept"), [(0, 1)]);
}

#[test]
fn a_node_full_of_groups_serves_them_and_takes_another_once_one_is_deleted() {
    let mut doppel = broker_with(&[
        ("offsets.topic.num.partitions", 5),
        ("group.coordinator.memory.bytes", 1 << 20),
    ]);
    doppel.create_topic("t", 2);
    // Each counts 101,281 bytes with its offset, so nine fit in seven eighths.
    let name = |number: usize| format!("{number:020000}");
    let offer = |doppel: &Doppel, number, partition| {
        let request = commit_request(&name(number), "t", &[(partition, 1)]);
        commit(&mut coordinating(doppel.wire()), 9, &request)[0].1
    };
    assert!((0..9).all(|number| offer(&doppel, number, 0).is_none()));
    for shard in [0, 1] {
        move_coordinator(&doppel, shard);
    }
    for _ in 0..2 {
        // It has every coordinator loaded.
        standing(&mut doppel.wire(), "any");
        assert_eq!(offer(&doppel, 9, 0), Some(InvalidCommitOffsetSize));
        assert_eq!(standing(&mut doppel.wire(), &name(9)), None);
        crash(&mut doppel);
    }
    assert_eq!(offer(&doppel, 0, 1), None);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(&name(0))]);
    doppel.wire().call(2, &request);
    assert_eq!(offer(&doppel, 9, 0), None);
}
