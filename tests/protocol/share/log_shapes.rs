//! Where a group begins, and what it makes of transactions, holes and deleted records.

use anyhow::ensure;

use super::queue::{EARLIEST, Queue, delivered, records};
use crate::Broker;
use crate::groups::broker;
use crate::protocol::retention::keyed::{HOUR_MS, delete_before, keyed, now_ms, wait_for_words};
use crate::protocol::transactions::client::Client;
use crate::rig::share::{ACCEPT, RELEASE};
use crate::rig::{Wire, eventually};

/// Leaves a committed record at 0, an aborted one at 2, one of an open transaction at 4, and a plain one.
fn write_transactions(address: &str, queue: &mut Queue) -> Client {
    let mut client = Wire::connect(address).transactional(&queue.name);
    for (sequence, ending) in (0..).zip([Some(true), Some(false), None]) {
        // Kafka shows a transaction as complete a moment before it takes the next.
        eventually("the partition is added", || {
            Ok(client.add(3, &queue.name, &[0])[0]?)
        });
        client.write(9, &queue.name, 0, sequence).unwrap();
        if let Some(commit) = ending {
            client.end(3, commit).unwrap();
        }
    }
    queue.append(1);
    client
}

#[test]
fn by_default_a_group_begins_at_the_end() {
    let broker = broker();
    let forever = [("retention.ms", "-1")];
    let mut queue = Queue::configured(broker.address(), "share-latest", 1, &[], &forever);
    queue.append(3);
    let mut member = queue.member();
    // The end is looked up during some fetch, and no answer says which.
    let first = eventually("a new record is delivered", || {
        queue.append(1);
        let taken = member.poll(1);
        ensure!(!taken.is_empty(), "none has come");
        Ok(taken[0].1)
    });
    assert!(first >= 3, "{first}");
}

#[test]
fn a_group_can_begin_some_time_back() {
    let broker = broker();
    let back = [("share.auto.offset.reset", "by_duration:PT2H")];
    let mut queue = Queue::with(broker.address(), "share-by-duration", &back);
    for (hours, words) in [(3, "a=old"), (1, "a=recent"), (0, "a=new")] {
        (queue.wire).append(&queue.name, 0, &keyed(now_ms() - hours * HOUR_MS, words));
    }
    assert_eq!(queue.member().consume(2), "1:recent 2:new");
}

#[test]
fn by_default_aborted_and_open_transactions_are_delivered() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-uncommitted", 1);
    write_transactions(broker.address(), &mut queue);
    let mut member = queue.member();
    assert_eq!(member.consume(4), "0:value 2:value 4:value 5:job");
    queue.assert_drained(&mut member);
}

#[test]
fn a_group_that_reads_committed_passes_over_the_aborted_and_waits_for_the_open() {
    let broker = broker();
    let isolation = [("share.isolation.level", "read_committed")];
    let mut queue = Queue::with(broker.address(), "share-committed", &isolation);
    let mut producer = write_transactions(broker.address(), &mut queue);
    let mut member = queue.member();
    assert_eq!(member.consume(1), "0:value");
    assert_eq!(records(&member.send_fetch(&member.fetch_request(10))), []);
    producer.end(3, true).unwrap();
    assert_eq!(member.consume(2), "4:value 5:job");
    queue.append(1);
    assert_eq!(member.consume(1), "7:job");
}

#[test]
fn the_holes_of_a_compacted_log_do_not_hold_a_group_back() {
    let broker = Broker::start_cleaning();
    let compacted = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "60000"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let mut queue = Queue::configured(broker.address(), "share-holes", 1, &[EARLIEST], &compacted);
    // The second batch leaves a hole that is longer than the limit on records in flight.
    let (now, many) = (now_ms(), ["b=1"; 2500].join(" "));
    for (hours, words) in [
        (2, "a=1 b=1 c=1"),
        (2, many.as_str()),
        (2, "b=2 d=1 d=2"),
        (1, "e=1"),
    ] {
        (queue.wire).append(&queue.name, 0, &keyed(now - hours * HOUR_MS, words));
    }
    let left = "0:a=1 2:c=1 2503:b=2 2505:d=2 2506:e=1";
    wait_for_words(&mut queue.wire, &queue.name, left);
    assert_eq!(queue.member().consume(5), "0:1 2:1 2503:2 2505:2 2506:1");
}

#[test]
fn a_group_goes_on_from_a_log_start_that_has_passed_it() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-overtaken", 1);
    for _ in 0..3 {
        queue.append(2);
    }
    let mut member = queue.member();
    assert_eq!(member.take(2), delivered(0..2, 1));
    assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    assert_eq!(delete_before(&mut queue.wire, &queue.name, 4), (0, 4));
    assert_eq!(member.take(2), delivered(4..6, 1));
    assert_eq!(member.acknowledge(0, &[(1, 1, ACCEPT)]), None);
    queue.assert_drained(&mut member);
}
