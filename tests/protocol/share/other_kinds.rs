//! One ID names one kind of group, and a share group never turns into another.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, OffsetDeleteRequest,
    ShareGroupDescribeRequest,
};

use super::offsets::{delete, member_at_3};
use super::queue::Queue;
use crate::groups::broker;
use crate::groups::calls::*;
use crate::rig::calls::{name, text};
use crate::rig::share::start_offsets;

#[test]
fn the_calls_of_consumer_groups_leave_a_share_group_alone_even_when_it_is_empty() {
    let (broker, own) = (broker(), "share-kind");
    let mut queue = Queue::new(broker.address(), own, 1);
    let mut member = member_at_3(&mut queue);
    for state in ["share Stable", "share Empty"] {
        let mut classic = Classic::new(broker.wire(), own, own);
        let joined = classic.wire.call(9, &classic.request);
        assert_eq!(code(joined.error_code), Some(InconsistentGroupProtocol));
        classic.request.member_id = text("stranger");
        let synced = classic.wire.call(4, &classic.sync_request(&[]));
        let codes = [
            code(synced.error_code),
            classic.heartbeat(),
            classic.leave(),
        ];
        assert_eq!(codes, [Some(UnknownMemberId); 3]);
        let mut consumer = Consumer::new(broker.wire(), own, "m", &[own]);
        assert_eq!(consumer.send_epoch(0), Some(GroupIdNotFound));

        let wire = &mut queue.wire;
        let commits = commit(wire, 9, &commit_request(own, own, &[(0, 1)]));
        assert_eq!(commits, [(0, Some(GroupIdNotFound))]);
        assert_eq!(committed(wire, own), []);
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(name(own))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let removal = OffsetDeleteRequest::default()
            .with_group_id(group_id(own))
            .with_topics(vec![topic]);
        let as_classic = DescribeGroupsRequest::default().with_groups(vec![group_id(own)]);
        let as_consumer =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(own)]);
        let codes = [
            wire.call(0, &removal).error_code,
            wire.call(6, &as_classic).groups[0].error_code,
            wire.call(1, &as_consumer).groups[0].error_code,
        ];
        assert_eq!(codes.map(code), [Some(GroupIdNotFound); 3]);

        assert_eq!(standing(wire, own).unwrap(), state);
        assert_eq!(queue.start_offsets(), [(0, 3)]);
        if state == "share Stable" {
            member.leave(&mut queue.wire);
        }
    }
}

#[test]
fn the_calls_of_share_groups_leave_each_other_kind_alone() {
    let (broker, topic) = (broker(), "share-unkind");
    let mut queue = Queue::new(broker.address(), topic, 1);
    let groups = ["unshared-classic", "unshared-consumer", "unshared-empty"];
    for group in groups {
        commit(&mut queue.wire, 9, &commit_request(group, topic, &[(0, 7)]));
    }
    Classic::new(broker.wire(), groups[0], topic).settle("mine");
    Consumer::new(broker.wire(), groups[1], "m", &[topic]).beat();
    let join = queue.stranger().heartbeat;
    for group in groups {
        let wire = &mut queue.wire;
        let describe = ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let codes = [
            code(
                wire.call(1, &join.clone().with_group_id(group_id(group)))
                    .error_code,
            ),
            code(wire.call(1, &describe).groups[0].error_code),
            delete(wire, 0, group, &[topic]).err(),
        ];
        assert_eq!(codes, [Some(GroupIdNotFound); 3], "{group}");
        assert!(start_offsets(wire, group).is_empty());
        assert_eq!(committed(wire, group), [(0, 7)]);
    }
}
