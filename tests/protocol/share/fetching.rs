use doppel_net::share::ShareFetchResponse;

use super::queue::{Queue, delivered};
use crate::groups::broker;
use crate::rig::share::{ACCEPT, RELEASE, deliveries};

fn ranges(response: &ShareFetchResponse) -> Vec<(i64, i64)> {
    let acquired = response.topics[0].partitions[0].acquired.iter();
    acquired
        .map(|it| (it.first_offset, it.last_offset))
        .collect()
}

#[test]
fn the_limits_on_records_and_on_a_range_are_rounded_up_to_whole_batches() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-rounded", 1);
    for _ in 0..5 {
        queue.append(3);
    }
    let mut member = queue.member();
    let first = member.fetch_some(|it| it.max_records = 4);
    assert_eq!(ranges(&first), [(0, 5)]);
    let rest = member.fetch_some(|it| it.batch_size = 4);
    assert_eq!(ranges(&rest), [(6, 11), (12, 14)]);
}

#[test]
fn a_fetch_takes_the_batches_that_fit_and_at_least_one() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-max-bytes", 1);
    let [size, ..] = [(); 4].map(|()| queue.append(1));
    let mut member = queue.member();
    let first = member.fetch_some(|it| it.max_bytes = 1);
    assert_eq!(deliveries(&first), delivered(0..1, 1));
    let more = member.fetch_some(|it| it.max_bytes = 3 * size - 1);
    assert_eq!(deliveries(&more), delivered(1..3, 1));
}

#[test]
fn a_waiting_fetch_ends_once_enough_is_produced() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-long-poll", 1);
    let size = queue.append(1);
    let mut member = queue.member();
    assert_eq!(member.take(1), delivered(0..1, 1));
    member.begin_waiting(1);
    queue.append(1);
    assert_eq!(member.end_waiting(), delivered(1..2, 1));

    member.begin_waiting(2 * size);
    queue.append(1);
    assert!(member.wire.is_waiting());
    queue.append(1);
    assert_eq!(member.end_waiting(), delivered(2..4, 1));
}

#[test]
fn a_fetch_takes_less_than_its_least_when_its_wait_is_over() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-min-bytes", 1);
    queue.append(1);
    let response = queue.member().fetch_some(|it| it.min_bytes = 1 << 20);
    assert_eq!(deliveries(&response), delivered(0..1, 1));
}

#[test]
fn nothing_is_delivered_from_2000_offsets_past_the_start_until_the_start_moves() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-in-flight", 1);
    for records in [1000, 1000, 10] {
        queue.append(records);
    }
    let [mut member, mut other] = [(); 2].map(|()| queue.member());
    assert_eq!(member.take(2000), delivered(0..2000, 1));
    assert_eq!(other.poll(10), []);
    assert_eq!(member.acknowledge(0, &[(1000, 1999, ACCEPT)]), None);
    assert_eq!(other.poll(10), []);

    assert_eq!(member.acknowledge(0, &[(0, 999, RELEASE)]), None);
    assert_eq!(other.take(1000), delivered(0..1000, 2));
    member.begin_waiting(1);
    assert_eq!(other.acknowledge(0, &[(0, 999, ACCEPT)]), None);
    assert_eq!(member.end_waiting(), delivered(2000..2010, 1));
}
