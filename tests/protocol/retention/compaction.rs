use super::keyed::{HOUR_MS, keyed, now_ms, range, wait_for_range, wait_for_words};
use crate::Broker;

/// A segment rolls each minute of record time, and any dirty one is compacted.
fn eager<'a>(more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [
        &[("segment.ms", "60000"), ("min.cleanable.dirty.ratio", "0")],
        more,
    ]
    .concat()
}

#[test]
fn the_last_record_of_each_key_stays_and_a_tombstone_goes_in_a_later_pass() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "compacted");
    let config = eager(&[("cleanup.policy", "compact"), ("delete.retention.ms", "0")]);
    wire.create_configured(topic, 1, &config);
    // Far past the default retention, which does not apply.
    let mut write =
        |days: i64, words| wire.append(topic, 0, &keyed(now - days * 24 * HOUR_MS, words));
    write(30, "a=1 b=1 c=1");
    write(30, "a=2 b");
    write(29, "c=2");
    wait_for_words(&mut broker.wire(), topic, "2:c=1 3:a=2 4:b 5:c=2");
    write(28, "a=3");
    wait_for_words(&mut broker.wire(), topic, "3:a=2 5:c=2 6:a=3");
    assert_eq!(range(&mut wire, topic), (0, 7));
}

#[test]
fn records_younger_than_the_least_lag_replace_nothing() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "compacted-late");
    let config = eager(&[
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", "36000000"),
    ]);
    wire.create_configured(topic, 1, &config);
    for (hours, words) in [(30, "a=1 b=1"), (20, "a=2"), (5, "b=2 a=3"), (1, "c=1")] {
        wire.append(topic, 0, &keyed(now - hours * HOUR_MS, words));
    }
    wait_for_words(&mut wire, topic, "1:b=1 2:a=2 3:b=2 4:a=3 5:c=1");
}

#[test]
fn the_greatest_lag_rolls_and_compacts_whatever_the_ratio() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "compacted-anyway");
    let config = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "1"),
        ("max.compaction.lag.ms", "3600000"),
    ];
    wire.create_configured(topic, 1, &config);
    wire.append(topic, 0, &keyed(now - 2 * HOUR_MS, "a=1 a=2"));
    wire.append(topic, 0, &keyed(now, "b=1"));
    wait_for_words(&mut wire, topic, "1:a=2 2:b=1");
}

#[test]
fn with_both_policies_even_a_last_value_expires() {
    let broker = Broker::start_cleaning();
    let (mut wire, now, topic) = (broker.wire(), now_ms(), "compacted-and-aged");
    let config = eager(&[
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "36000000"),
    ]);
    wire.create_configured(topic, 1, &config);
    wire.append(topic, 0, &keyed(now - 20 * HOUR_MS, "a=1"));
    wait_for_range(&mut wire, topic, (1, 1));
    wire.append(topic, 0, &keyed(now - 5 * HOUR_MS, "b=1 b=2"));
    wire.append(topic, 0, &keyed(now, "c=1"));
    wait_for_words(&mut wire, topic, "2:b=2 3:c=1");
}
