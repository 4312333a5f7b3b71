//! Retention, DeleteRecords and compaction. Segments are rolled by their records' timestamps, since
//! Kafka takes no `segment.bytes` below 1 MiB.

mod compaction;
mod delete_records;
pub mod keyed;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use self::keyed::{HOUR_MS, keyed, now_ms, range, wait_for_range, wait_for_words};
use crate::Broker;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[ApiKey::DeleteRecords];

#[test]
fn old_segments_go_up_to_the_first_that_is_not_old() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "aged");
    let config = [("segment.ms", "60000"), ("retention.ms", "36000000")];
    wire.create_configured(topic, 1, &config);
    for (hours, words) in [(30, "a=1 b=1"), (20, "c=1"), (5, "d=1"), (40, "e=1")] {
        wire.append(topic, 0, &keyed(now - hours * HOUR_MS, words));
    }
    wait_for_words(&mut wire, topic, "3:d=1 4:e=1");
    assert_eq!(range(&mut wire, topic), (3, 5));
    let out_of_range = ResponseError::OffsetOutOfRange.code();
    assert_eq!(wire.fetch(topic, 0, 2).error_code, out_of_range);
    assert_eq!(wire.fetch(topic, 0, 3).log_start_offset, 3);
}

#[test]
fn an_idle_partition_is_emptied_and_goes_on_from_its_end() {
    let broker = Broker::start_cleaning();
    let (mut wire, topic) = (broker.wire(), "emptied");
    wire.create_configured(topic, 1, &[("retention.ms", "3600000")]);
    wire.append(topic, 0, &keyed(now_ms() - 2 * HOUR_MS, "a=1 b=1"));
    wait_for_range(&mut wire, topic, (2, 2));
    let answer = wire.offer(topic, 0, &keyed(now_ms(), "c=1"));
    assert_eq!((answer.base_offset, answer.log_start_offset), (2, 2));
    wait_for_words(&mut wire, topic, "2:c=1");
}

#[test]
fn a_partition_is_trimmed_to_no_less_than_its_size_limit() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "sized");
    let limit = (2 * keyed(now, "a=1").len() + 1).to_string();
    let config = [("segment.ms", "60000"), ("retention.bytes", &limit)];
    wire.create_configured(topic, 1, &config);
    for hours in (0..6).rev() {
        wire.append(topic, 0, &keyed(now - hours * HOUR_MS, "a=1"));
    }
    wait_for_range(&mut wire, topic, (3, 6));
}
