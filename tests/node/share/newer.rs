//! The scenarios that Kafka 4.1 cannot judge.

use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::UnknownTopicId;

use crate::groups::broker;
use crate::protocol::share;
use crate::protocol::share::queue::Queue;
use crate::rig::share::RELEASE;

#[test]
fn share_groups_behave_as_in_the_newest_kafka() {
    share::newer::run(broker().address());
}

/// Kafka leaves such a fetch waiting.
#[test]
fn a_waiting_share_fetch_ends_when_a_record_is_released() {
    let doppel = broker();
    let mut queue = Queue::new(doppel.address(), "woken", 1);
    let [mut member, mut other] = [(); 2].map(|()| queue.member());
    queue.append(1);
    assert_eq!(member.take(1), [(0, 0, 1)]);
    other.begin_waiting(1);
    assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    assert_eq!(other.end_waiting(), [(0, 0, 2)]);
}

/// Kafka fails the whole request with UNKNOWN_SERVER_ERROR.
#[test]
fn a_share_fetch_of_an_unknown_topic_id_has_an_error_of_its_own() {
    let doppel = broker();
    let mut member = Queue::new(doppel.address(), "known", 1).member();
    member.topic = TopicId::random();
    let response = member.send_fetch(&member.fetch_request(1));
    let codes = (
        response.error_code,
        response.topics[0].partitions[0].error_code,
    );
    assert_eq!(codes, (0, UnknownTopicId.code()));
}
