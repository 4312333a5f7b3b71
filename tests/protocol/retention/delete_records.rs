use kafka_protocol::ResponseError;

use super::keyed::{delete_before, delete_request, keyed, now_ms, range, wait_for_words};
use crate::Broker;
use crate::rig::calls::list_offsets_request;

#[test]
fn every_version_moves_the_start_of_each_partition() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "trimmed-by-version");
    wire.create_topic(topic, 4);
    wire.append_to_all(topic, 4, &keyed(now_ms(), "a=1 b=1 c=1 d=1"));
    for version in 0..=2 {
        let start = i64::from(version) + 1;
        // The last offset for a partition counts.
        let offsets = [(0, 4), (0, start), (1, start), (2, -1), (3, 0), (4, 0)];
        let mut response = wire.call(version, &delete_request(topic, &offsets));
        let answers = response.topics.remove(0).partitions.into_iter();
        let mut answers =
            Vec::from_iter(answers.map(|it| (it.partition_index, it.error_code, it.low_watermark)));
        answers.sort_unstable();
        let unknown = ResponseError::UnknownTopicOrPartition.code();
        let expected = [
            (0, 0, start),
            (1, 0, start),
            (2, 0, 4),
            (3, 0, 0),
            (4, unknown, -1),
        ];
        assert_eq!(answers, expected, "v{version}");
    }
}

#[test]
fn a_start_inside_a_batch_hides_the_records_before_it_and_never_goes_back() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "trimmed-inside");
    wire.create_topic(topic, 1);
    wire.append(topic, 0, &keyed(now_ms(), "a=1 b=1 c=1"));
    assert_eq!(delete_before(&mut wire, topic, 2), (0, 2));
    assert_eq!(delete_before(&mut wire, topic, 1), (0, 2));
    assert_eq!(range(&mut wire, topic), (2, 3));
    let out_of_range = ResponseError::OffsetOutOfRange.code();
    assert_eq!(wire.fetch(topic, 0, 1).error_code, out_of_range);
    wait_for_words(&mut wire, topic, "2:c=1");
    let by_time = wire.call(6, &list_offsets_request(topic, &[0], 0));
    assert_eq!(by_time.topics[0].partitions[0].offset, 2);
}

#[test]
fn the_largest_timestamp_is_found_even_before_the_start() {
    let broker = Broker::start();
    let (mut wire, topic, now) = (broker.wire(), "trimmed-largest", now_ms());
    wire.create_topic(topic, 1);
    wire.append(topic, 0, &keyed(now, "a=1"));
    wire.append(topic, 0, &keyed(now - 1000, "b=1"));
    assert_eq!(delete_before(&mut wire, topic, 1), (0, 1));
    let response = wire.call(7, &list_offsets_request(topic, &[0], -3));
    let found = &response.topics[0].partitions[0];
    assert_eq!((found.offset, found.timestamp), (0, now));
}

#[test]
fn bad_offsets_and_topics_are_refused() {
    use ResponseError::{OffsetOutOfRange, PolicyViolation, UnknownTopicOrPartition};
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("untrimmed", 1);
    wire.append("untrimmed", 0, &keyed(now_ms(), "a=1"));
    wire.create_configured("untrimmed-compact", 1, &[("cleanup.policy", "compact")]);
    for (topic, offset, error) in [
        ("untrimmed", 2, OffsetOutOfRange),
        ("untrimmed", i64::MAX, OffsetOutOfRange),
        ("untrimmed", -2, OffsetOutOfRange),
        ("untrimmed", i64::MIN, OffsetOutOfRange),
        ("untrimmed-compact", 0, PolicyViolation),
        ("untrimmed-missing", 0, UnknownTopicOrPartition),
    ] {
        let answer = delete_before(&mut wire, topic, offset);
        assert_eq!(answer, (error.code(), -1), "{topic} at {offset}");
    }
    assert_eq!(range(&mut wire, "untrimmed"), (0, 1));
}
