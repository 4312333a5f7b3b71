//! Committing, fetching and deleting offsets.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{ApiKey, OffsetDeleteRequest, OffsetFetchRequest};

use crate::groups::broker;
use crate::groups::calls::*;
use crate::protocol::versions::advertised;
use crate::rig::calls::{name, text};
use crate::rig::{Wire, eventually};

/// The offset, leader epoch and metadata of partitions 0 and 9.
fn fetch(wire: &mut Wire, version: i16, group: &str, topic: &str) -> Vec<(i64, i32, String)> {
    macro_rules! rows {
        ($answer:expr) => {{
            assert_eq!(($answer.error_code, $answer.topics.len()), (0, 1));
            let rows = $answer.topics[0].partitions.iter().map(|it| {
                assert_eq!(it.error_code, 0);
                let metadata = it.metadata.as_deref().unwrap().to_owned();
                (it.committed_offset, it.committed_leader_epoch, metadata)
            });
            rows.collect()
        }};
    }
    let (request, indexes) = (OffsetFetchRequest::default(), vec![0, 9]);
    if version < 8 {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(name(topic))
            .with_partition_indexes(indexes);
        let request = request.with_group_id(group_id(group));
        let response = wire.call(version, &request.with_topics(Some(vec![topic])));
        return rows!(response);
    }
    let topic = OffsetFetchRequestTopics::default()
        .with_name(name(topic))
        .with_partition_indexes(indexes);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(group_id(group))
        .with_topics(Some(vec![topic]));
    let response = wire.call(version, &request.with_groups(vec![group]));
    rows!(response.groups[0])
}

#[test]
fn what_any_version_commits_every_version_fetches() {
    let broker = broker();
    let (mut wire, topic) = (coordinating(broker.wire()), "offset-versions");
    wire.create_topic(topic, 2);
    let none = (-1, -1, String::new());
    assert_eq!(
        fetch(&mut wire, 9, topic, "no-such-topic"),
        [none.clone(), none.clone()]
    );
    for version in advertised(&mut wire, ApiKey::OffsetCommit) {
        let offset = 100 + i64::from(version);
        let mut request = commit_request(topic, topic, &[(0, offset), (1, 1), (2, 1)]);
        let partitions = &mut request.topics[0].partitions;
        partitions[0].committed_leader_epoch = 7;
        partitions[0].committed_metadata = Some(text(&"é".repeat(4096)));
        partitions[1].committed_metadata = Some(text(&"e".repeat(4097)));
        let codes = [
            (2, Some(UnknownTopicOrPartition)),
            (0, None),
            (1, Some(OffsetMetadataTooLarge)),
        ];
        assert_eq!(commit(&mut wire, version, &request), codes);

        for asked in advertised(&mut wire, ApiKey::OffsetFetch) {
            let epoch = if version >= 6 && asked >= 5 { 7 } else { -1 };
            let expected = [(offset, epoch, "é".repeat(4096)), none.clone()];
            assert_eq!(fetch(&mut wire, asked, topic, topic), expected);
        }
        assert_eq!(committed(&mut wire, topic), [(0, offset)]);

        let lost =
            commit_request("offset-none", topic, &[(0, 1)]).with_generation_id_or_member_epoch(1);
        let expected = if version >= 9 {
            GroupIdNotFound
        } else {
            IllegalGeneration
        };
        assert_eq!(commit(&mut wire, version, &lost), [(0, Some(expected))]);
    }
    assert_eq!(standing(&mut wire, topic).unwrap(), "classic Empty");
}

#[test]
fn a_classic_group_takes_commits_only_from_members_of_its_generation() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "commit-classic");
    wire.create_topic(group, 1);
    let [mut member, mut other] = [(); 2].map(|()| Classic::new(broker.wire(), group, group));
    member.join();
    assert_eq!(member.commit(group, 1), Some(RebalanceInProgress));
    member.sync(&[]);
    assert_eq!(member.commit(group, 2), None);
    assert_eq!(other.commit(group, 3), Some(UnknownMemberId));
    other.send_join();
    member.await_rebalance();
    assert_eq!(member.commit(group, 4), None);
    member.generation += 1;
    assert_eq!(member.commit(group, 5), Some(IllegalGeneration));
    assert_eq!(committed(&mut wire, group), [(0, 4)]);
}

#[test]
fn a_consumer_group_checks_the_epoch_of_commits_and_fetches() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "commit-consumer");
    wire.create_topic(group, 1);
    let (epoch, _) = Consumer::new(broker.wire(), group, "m", &[group]).beat();
    for (version, member, epoch, expected) in [
        (9, "m", epoch, None),
        (9, "m", epoch + 1, Some(StaleMemberEpoch)),
        (9, "stranger", epoch, Some(UnknownMemberId)),
        (9, "", -1, Some(UnknownMemberId)),
        (8, "m", epoch, Some(UnsupportedVersion)),
    ] {
        let request = commit_request(group, group, &[(0, 1)])
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(epoch);
        assert_eq!(commit(&mut wire, version, &request), [(0, expected)]);
    }
    let askers = [
        (None, -1),
        (Some("m"), epoch),
        (Some("m"), 9),
        (Some("stranger"), epoch),
    ];
    let groups = askers.map(|(member, epoch)| {
        OffsetFetchRequestGroup::default()
            .with_group_id(group_id(group))
            .with_member_id(member.map(text))
            .with_member_epoch(epoch)
            .with_topics(None)
    });
    let response = wire.call(9, &OffsetFetchRequest::default().with_groups(groups.into()));
    let answers = response
        .groups
        .iter()
        .map(|it| (code(it.error_code), it.topics.len()));
    let expected = [
        (None, 1),
        (None, 1),
        (Some(StaleMemberEpoch), 0),
        (Some(UnknownMemberId), 0),
    ];
    assert_eq!(Vec::from_iter(answers), expected);
}

#[test]
fn offsets_can_be_deleted_unless_the_group_subscribes_to_their_topic() {
    let broker = broker();
    let mut wire = coordinating(broker.wire());
    assert_eq!(advertised(&mut wire, ApiKey::OffsetDelete), 0..=0);
    let topics = ["deleted-read", "deleted-unread"];
    for (topic, offset) in topics.into_iter().zip([1, 2]) {
        wire.create_topic(topic, 1);
        for group in ["deleted-classic", "deleted-consumer"] {
            commit(&mut wire, 9, &commit_request(group, topic, &[(0, offset)]));
        }
    }
    Classic::new(broker.wire(), "deleted-classic", topics[0]).settle("");
    Consumer::new(broker.wire(), "deleted-consumer", "m", &topics[..1]).beat();
    let mut worker = Classic::new(broker.wire(), "deleted-connect", "t");
    worker.request.protocol_type = text("connect");
    worker.settle("");

    let mut delete = |group: &str| {
        let topics = [topics[0], topics[1], "deleted-unknown"].map(|topic| {
            OffsetDeleteRequestTopic::default()
                .with_name(name(topic))
                .with_partitions(vec![OffsetDeleteRequestPartition::default()])
        });
        let request = OffsetDeleteRequest::default().with_group_id(group_id(group));
        let response = wire.call(0, &request.with_topics(topics.into()));
        let codes = response
            .topics
            .iter()
            .map(|it| code(it.partitions[0].error_code));
        (code(response.error_code), Vec::from_iter(codes))
    };
    assert_eq!(delete(""), (Some(InvalidGroupId), vec![]));
    assert_eq!(delete("deleted-none"), (Some(GroupIdNotFound), vec![]));
    assert_eq!(delete("deleted-connect"), (Some(NonEmptyGroup), vec![]));
    for group in ["deleted-classic", "deleted-consumer"] {
        let codes = vec![
            Some(UnknownTopicOrPartition),
            Some(GroupSubscribedToTopic),
            None,
        ];
        assert_eq!(delete(group), (None, codes));
        assert_eq!(committed(&mut worker.wire, group), [(0, 1)]);
    }
}

#[test]
fn a_deleted_topic_takes_its_offsets_with_it() {
    let broker = broker();
    let mut wire = coordinating(broker.wire());
    for (topic, offset) in [("taken-gone", 1), ("taken-kept", 2)] {
        wire.create_topic(topic, 1);
        commit(
            &mut wire,
            9,
            &commit_request("taken", topic, &[(0, offset)]),
        );
    }
    delete_topic(&mut wire, "taken-gone");
    eventually("the offset is gone", || {
        let offsets = committed(&mut wire, "taken");
        anyhow::ensure!(offsets == [(0, 2)], "{offsets:?}");
        Ok(())
    });
}
