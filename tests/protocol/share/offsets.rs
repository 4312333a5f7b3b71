use doppel_net::share::{DescribeShareGroupOffsetsRequest, GroupOffsets, GroupQuery, TopicQuery};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, ApiKey, DeleteShareGroupOffsetsRequest,
};

use super::queue::{Queue, delivered};
use crate::groups::broker;
use crate::groups::calls::{Code, code, commit, commit_request, committed, group_id, standing};
use crate::protocol::versions::advertised;
use crate::rig::Wire;
use crate::rig::calls::{name, text};
use crate::rig::share::{ACCEPT, RELEASE, Sharer};

/// The refusal of a whole request, or else the code of each of its parts.
pub type Answer = Result<Vec<Code>, ResponseError>;

pub fn describe(
    wire: &mut Wire,
    version: i16,
    group: &str,
    topic: &str,
    partitions: &[i32],
) -> GroupOffsets {
    let topic = TopicQuery {
        name: text(topic),
        partitions: partitions.to_vec(),
    };
    let groups = vec![GroupQuery {
        group_id: text(group),
        topics: Some(vec![topic]),
    }];
    let mut response = wire.call(version, &DescribeShareGroupOffsetsRequest { groups });
    response.groups.remove(0)
}

/// The codes ascend by partition.
pub fn alter(
    wire: &mut Wire,
    version: i16,
    group: &str,
    topic: &str,
    starts: &[(i32, i64)],
) -> Answer {
    let partitions = starts.iter().map(|&(index, start)| {
        AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(index)
            .with_start_offset(start)
    });
    let topic = AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(name(topic))
        .with_partitions(partitions.collect());
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(group_id(group))
        .with_topics(vec![topic]);
    let response = wire.call(version, &request);
    let mut partitions = Vec::from_iter(response.responses.iter().flat_map(|it| &it.partitions));
    partitions.sort_by_key(|it| it.partition_index);
    let codes = partitions.iter().map(|it| code(it.error_code));
    code(response.error_code).map_or(Ok(codes.collect()), Err)
}

pub fn delete(wire: &mut Wire, version: i16, group: &str, topics: &[&str]) -> Answer {
    let topics = (topics.iter())
        .map(|it| DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(name(it)));
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(group_id(group))
        .with_topics(topics.collect());
    let response = wire.call(version, &request);
    let codes = response.responses.iter().map(|it| code(it.error_code));
    code(response.error_code).map_or(Ok(codes.collect()), Err)
}

/// A member that has accepted the first three of five records in partition 0.
pub fn member_at_3(queue: &mut Queue) -> Sharer {
    queue.append(5);
    let mut member = queue.member();
    member.partitions = vec![0];
    assert_eq!(member.take(5), delivered(0..5, 1));
    assert_eq!(member.acknowledge(0, &[(0, 2, ACCEPT)]), None);
    // Kafka stores a start offset only with the acknowledgement after the one that has moved it.
    assert_eq!(member.acknowledge(0, &[(3, 4, RELEASE)]), None);
    member
}

#[test]
fn start_offsets_are_described_at_every_version() {
    describe_at_every_version(broker().address());
}

pub fn describe_at_every_version(address: &str) {
    let own = "share-starts";
    let mut queue = Queue::new(address, own, 2);
    let member = member_at_3(&mut queue);
    assert_eq!(queue.start_offsets(), [(0, 3)]);
    for version in advertised(&mut queue.wire, ApiKey::DescribeShareGroupOffsets) {
        let mut starts = |group, topic, partitions: &[i32]| {
            let mut found = describe(&mut queue.wire, version, group, topic, partitions);
            assert_eq!(found.error_code, 0, "{found:?}");
            let mut topic = found.topics.remove(0);
            topic.partitions.sort_by_key(|it| it.index);
            let starts = topic
                .partitions
                .iter()
                .map(|it| (it.error_code, it.start_offset));
            (topic.id, Vec::from_iter(starts))
        };
        let (id, none) = (member.topic, (0, -1));
        assert_eq!(starts(own, own, &[0, 1]), (id, vec![(0, 3), none]));
        assert_eq!(starts("share-none", own, &[0]), (id, vec![none]));
        assert_eq!(
            starts(own, "share-none", &[0]),
            (Default::default(), vec![none])
        );
    }
}

/// Kafka 4.1 alters nothing, and reports nothing, for a topic that exists.
pub fn alter_at_every_version(address: &str) {
    for version in advertised(&mut Wire::connect(address), ApiKey::AlterShareGroupOffsets) {
        let own: &str = &format!("share-altered-{version}");
        let mut queue = Queue::new(address, own, 2);
        let mut member = member_at_3(&mut queue);
        let other = "unshared-altered";
        commit(&mut queue.wire, 9, &commit_request(other, own, &[(0, 7)]));
        for (group, expected) in [
            (own, NonEmptyGroup),
            (other, GroupIdNotFound),
            ("", InvalidGroupId),
        ] {
            assert_eq!(
                alter(&mut queue.wire, version, group, own, &[(0, 1)]),
                Err(expected)
            );
        }
        assert_eq!(queue.start_offsets(), [(0, 3)]);
        assert_eq!(committed(&mut queue.wire, other), [(0, 7)]);

        member.leave(&mut queue.wire);
        drop(member);
        let altered = alter(&mut queue.wire, version, own, own, &[(0, 1), (2, 1)]);
        assert_eq!(altered, Ok(vec![None, Some(UnknownTopicOrPartition)]));
        assert_eq!(queue.start_offsets(), [(0, 1)]);
        assert_eq!(queue.member().take(4), delivered(1..5, 1));
    }
}

#[test]
fn only_an_empty_groups_start_offsets_are_deleted_at_every_version() {
    let broker = broker();
    for version in advertised(&mut broker.wire(), ApiKey::DeleteShareGroupOffsets) {
        let own: &str = &format!("share-cleared-{version}");
        let mut queue = Queue::new(broker.address(), own, 1);
        let mut member = member_at_3(&mut queue);
        assert_eq!(
            delete(&mut queue.wire, version, own, &[own]),
            Err(NonEmptyGroup)
        );
        assert_eq!(queue.start_offsets(), [(0, 3)]);

        member.leave(&mut queue.wire);
        assert_eq!(
            delete(&mut queue.wire, version, own, &[own]),
            Ok(vec![None])
        );
        assert_eq!(queue.start_offsets(), []);
        let again = delete(&mut queue.wire, version, own, &[own, "share-none"]);
        assert_eq!(again, Ok(vec![Some(UnknownTopicOrPartition); 2]));
        assert_eq!(
            delete(&mut queue.wire, version, "share-none", &[own]),
            Err(GroupIdNotFound)
        );
        assert_eq!(
            delete(&mut queue.wire, version, "", &[own]),
            Err(InvalidGroupId)
        );
    }
}

#[test]
fn a_change_that_names_no_known_topic_neither_needs_nor_creates_a_group() {
    let broker = broker();
    let own = "share-untouched";
    let mut queue = Queue::new(broker.address(), own, 1);
    let altered = alter(&mut queue.wire, 0, own, "share-none", &[(0, 1)]);
    assert_eq!(altered, Ok(vec![Some(UnknownTopicOrPartition)]));
    assert_eq!(delete(&mut queue.wire, 0, own, &[]), Ok(vec![]));
    assert_eq!(standing(&mut queue.wire, own), None);
}
