use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    ApiKey, DeleteGroupsRequest, ListGroupsRequest, ShareGroupDescribeRequest,
};

use super::queue::{Queue, delivered};
use crate::groups::broker;
use crate::groups::calls::{code, group_id, standing};
use crate::protocol::versions::advertised;
use crate::rig::calls::{name, text};
use crate::rig::share::{ACCEPT, RELEASE};

#[test]
fn a_share_group_is_described_at_every_version() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-shown", 2);
    let mut member = queue.stranger();
    member.heartbeat.rack_id = Some(text("east"));
    member.join(&mut queue.wire);
    let epoch = member.heartbeat.member_epoch;
    for version in advertised(&mut queue.wire, ApiKey::ShareGroupDescribe) {
        let mut describe = |group| {
            let request =
                ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
            queue.wire.call(version, &request).groups.remove(0)
        };
        let mut group = describe("share-shown");
        let words = [&*group.group_state, &group.assignor_name];
        assert_eq!((group.error_code, words), (0, ["Stable", "simple"]));
        assert_eq!((group.group_epoch, group.assignment_epoch), (epoch, epoch));
        assert_eq!(group.members.len(), 1);
        let shown = &mut group.members[0];
        assert_eq!(shown.member_id, member.heartbeat.member_id);
        assert_eq!((shown.member_epoch, &*shown.client_id), (epoch, "tests"));
        assert_eq!(shown.rack_id, Some(text("east")));
        assert!(shown.client_host.starts_with("/127."), "{shown:?}");
        assert_eq!(shown.subscribed_topic_names, [name("share-shown")]);
        let assigned = &mut shown.assignment.topic_partitions[0];
        assigned.partitions.sort_unstable();
        assert_eq!(assigned.topic_id, member.topic.0);
        assert_eq!(assigned.topic_name, name("share-shown"));
        assert_eq!(assigned.partitions, [0, 1]);

        assert_eq!(
            code(describe("share-none").error_code),
            Some(GroupIdNotFound)
        );
        assert_eq!(code(describe("").error_code), Some(InvalidGroupId));
    }
}

#[test]
fn a_share_group_is_listed_under_its_own_type() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-listed", 1);
    let mut member = queue.member();
    let list = |queue: &mut Queue, kind| {
        let request = ListGroupsRequest::default().with_types_filter(vec![text(kind)]);
        let mut groups = queue.wire.call(5, &request).groups.into_iter();
        let found = groups.find(|it| it.group_id.as_str() == "share-listed");
        found.map(|it| format!("{} {} {}", it.group_type, it.protocol_type, it.group_state))
    };
    assert_eq!(list(&mut queue, "Share").unwrap(), "share share Stable");
    assert_eq!(list(&mut queue, "consumer"), None);
    member.leave(&mut queue.wire);
    assert_eq!(list(&mut queue, "share").unwrap(), "share share Empty");
}

#[test]
fn only_an_empty_group_is_deleted_and_its_start_offsets_go_with_it() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-deleted", 1);
    queue.append(2);
    let mut member = queue.member();
    assert_eq!(member.take(2), delivered(0..2, 1));
    assert_eq!(member.acknowledge(0, &[(0, 0, ACCEPT)]), None);
    assert_eq!(member.acknowledge(0, &[(1, 1, RELEASE)]), None);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(&queue.name)]);
    let delete = |queue: &mut Queue| code(queue.wire.call(2, &request).results[0].error_code);
    assert_eq!(delete(&mut queue), Some(NonEmptyGroup));
    assert_eq!(queue.start_offsets(), [(0, 1)]);

    member.leave(&mut queue.wire);
    assert_eq!(delete(&mut queue), None);
    assert_eq!(standing(&mut queue.wire, "share-deleted"), None);
    assert_eq!(queue.start_offsets(), []);
    assert_eq!(delete(&mut queue), Some(GroupIdNotFound));
}
