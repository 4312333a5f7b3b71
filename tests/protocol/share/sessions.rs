use doppel_net::share::{ForgottenTopic, ShareFetchRequest};
use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::*;

use super::queue::{Queue, acknowledged, delivered};
use crate::groups::broker;
use crate::groups::calls::{Code, code};
use crate::rig::batch;
use crate::rig::share::{ACCEPT, Delivery, RELEASE, Sharer};

/// What ShareFetch and ShareAcknowledge say to an acceptance of offset 0 with this session epoch.
fn accept_at(member: &mut Sharer, epoch: i32) -> [Code; 2] {
    let mut fetch = member.acknowledging_fetch(&[(0, 0, ACCEPT)]);
    let mut acknowledge = member.acknowledge_request(0, &[(0, 0, ACCEPT)]);
    (fetch.session_epoch, acknowledge.session_epoch) = (epoch, epoch);
    [
        code(member.wire.call(member.version, &fetch).error_code),
        code(member.wire.call(member.version, &acknowledge).error_code),
    ]
}

/// Kafka 4.1 does not count a delivery whose session has ended, and later releases do.
fn offsets(deliveries: Vec<Delivery>) -> Vec<i64> {
    deliveries.into_iter().map(|it| it.1).collect()
}

#[test]
fn a_request_with_a_wrong_epoch_changes_nothing() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-wrong-epoch", 1);
    queue.append(1);
    let mut member = queue.member();
    assert_eq!(member.take(1), delivered(0..1, 1));
    assert_eq!(member.poll(1), []);
    let next = member.session_epoch;
    for wrong in [next - 1, next + 1, -2] {
        let codes = accept_at(&mut member, wrong);
        assert_eq!(codes, [Some(InvalidShareSessionEpoch); 2], "{wrong}");
    }
    let opening = [Some(InvalidRequest), Some(InvalidShareSessionEpoch)];
    assert_eq!(accept_at(&mut member, 0), opening);

    assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    assert_eq!(member.take(1), delivered(0..1, 2));
}

#[test]
fn a_member_without_a_session_can_only_open_one() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-no-session", 1);
    queue.append(1);
    let mut member = queue.member();
    for epoch in [1, -1] {
        let codes = accept_at(&mut member, epoch);
        assert_eq!(codes, [Some(ShareSessionNotFound); 2], "{epoch}");
    }
    assert_eq!(member.take(1), delivered(0..1, 1));
}

#[test]
fn a_member_that_opens_its_session_again_keeps_its_records() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-reopened", 1);
    queue.append(2);
    let mut member = queue.member();
    assert_eq!(member.take(2), delivered(0..2, 1));
    member.session_epoch = 0;
    assert_eq!(member.poll(2), []);
    assert_eq!(member.acknowledge(0, &[(0, 1, ACCEPT)]), None);
    queue.assert_drained(&mut member);
}

#[test]
fn a_session_reads_its_partitions_until_they_are_forgotten() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-forgotten", 2);
    let mut member = queue.member();
    assert_eq!(member.poll(1), []);
    member.partitions.clear();
    let forgetting = ShareFetchRequest {
        forgotten_topics: vec![ForgottenTopic {
            id: member.topic,
            partitions: vec![0],
        }],
        ..member.fetch_request(1)
    };
    assert_eq!(member.send_fetch(&forgetting).error_code, 0);

    (queue.wire).append_to_all(&queue.name, 2, &batch::plain(&["job"]));
    assert_eq!(member.take(1), [(1, 0, 1)]);
    assert_eq!(member.poll(1), []);
    member.partitions = vec![0];
    assert_eq!(member.take(1), [(0, 0, 1)]);
}

#[test]
fn either_request_closes_a_session_and_releases_what_it_does_not_acknowledge() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-closed", 1);
    queue.append(3);
    let [mut first, mut second, mut third] = [(); 3].map(|()| queue.member());
    assert_eq!(first.take(3), delivered(0..3, 1));
    first.session_epoch = -1;
    assert_eq!(first.acknowledge(0, &[(0, 0, ACCEPT)]), None);
    assert_eq!(offsets(second.take(2)), [1, 2]);

    second.session_epoch = -1;
    let closed = second.send_fetch(&second.acknowledging_fetch(&[(1, 1, ACCEPT)]));
    assert_eq!(acknowledged(&closed), None);
    assert_eq!(offsets(third.take(1)), [2]);
    for closed in [&mut first, &mut second] {
        assert_eq!(accept_at(closed, -1), [Some(ShareSessionNotFound); 2]);
    }
}

#[test]
fn a_connection_that_ends_releases_its_records() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-hung-up", 1);
    let [mut first, mut second] = [(); 2].map(|()| queue.member());
    queue.append(2);
    assert_eq!(first.take(2), delivered(0..2, 1));
    assert_eq!(second.poll(2), []);
    drop(first);
    assert_eq!(offsets(second.take(2)), [0, 1]);
}

#[test]
fn an_unknown_partition_has_an_error_of_its_own() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-unknown", 1);
    queue.append(1);
    let mut member = queue.member();
    member.partitions = vec![1];
    let response = member.send_fetch(&member.fetch_request(1));
    let partition = &response.topics[0].partitions[0];
    assert_eq!(code(partition.error_code), Some(UnknownTopicOrPartition));
    assert_eq!(
        member.acknowledge(1, &[(0, 0, ACCEPT)]),
        Some(UnknownTopicOrPartition)
    );

    member.partitions = vec![0, 1];
    assert_eq!(member.take(1), delivered(0..1, 1));
    member.topic = TopicId::random();
    assert_eq!(
        member.acknowledge(0, &[(0, 0, ACCEPT)]),
        Some(UnknownTopicId)
    );
}
