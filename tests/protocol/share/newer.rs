//! What Kafka has gained since its main release in these tests. Each test program calls [`run`] itself:
//! tests/kafka on the newest release, and only in the full form.

use anyhow::ensure;
use doppel_net::share::ShareFetchRequest;
use kafka_protocol::ResponseError::*;

use super::acknowledging::release_at_every_version;
use super::heartbeats::await_spread;
use super::offsets::{alter, alter_at_every_version, describe, describe_at_every_version};
use super::queue::{Queue, acknowledged, delivered};
use crate::groups::calls::{code, standing};
use crate::rig::calls::text;
use crate::rig::eventually;
use crate::rig::share::{ACCEPT, REJECT, RELEASE, RENEW, Sharer, deliveries};

const SCENARIOS: &[fn(&str)] = &[
    release_at_every_version,
    describe_at_every_version,
    alter_at_every_version,
    a_renewed_record_stays_with_its_member,
    a_group_can_forbid_renewal,
    a_fetch_can_ask_for_an_exact_number_of_records,
    the_lag_leaves_out_what_is_done_past_the_start,
    the_end_of_a_session_counts_as_a_delivery,
    records_that_fail_often_come_with_ever_fewer_others,
    a_group_has_its_own_limits_on_deliveries_and_locks,
    altering_creates_a_group_which_then_begins_there,
    a_known_member_can_join_again,
    partitions_are_spread_evenly,
    a_member_id_is_no_longer_than_a_uuid,
];

/// All scenarios at once, so that one failure hides no other. The broker has the rig's `SHORT_TIMERS`.
pub fn run(address: &str) {
    std::thread::scope(|scope| {
        for scenario in SCENARIOS {
            scope.spawn(move || scenario(address));
        }
    });
}

fn member_of_v2(queue: &mut Queue) -> Sharer {
    Sharer {
        version: 2,
        ..queue.member()
    }
}

fn a_renewed_record_stays_with_its_member(address: &str) {
    let mut queue = Queue::new(address, "share-renewed", 1);
    queue.append(3);
    let [mut member, mut other] = [(); 2].map(|()| member_of_v2(&mut queue));
    assert_eq!(member.take(3), delivered(0..3, 1));
    let request = member.acknowledge_request(0, &[(0, 1, RENEW), (2, 2, ACCEPT)]);
    let response = member.wire.call(2, &request);
    member.session_epoch += 1;
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
    assert_eq!(response.lock_timeout_ms, 900_000);
    assert_eq!(other.poll(3), []);
    assert_eq!(
        other.acknowledge(0, &[(0, 0, RENEW)]),
        Some(InvalidRecordState)
    );

    // A fetch must say that it renews, and must then ask for nothing.
    let mut fetch = member.acknowledging_fetch(&[(0, 1, RENEW)]);
    assert_eq!(
        acknowledged(&member.send_fetch(&fetch)),
        Some(InvalidRequest)
    );
    (fetch.is_renewal, fetch.session_epoch) = (true, member.session_epoch);
    assert_eq!(
        code(member.send_fetch(&fetch).error_code),
        Some(InvalidRequest)
    );
    queue.append(1);
    let renewed = member.send_fetch(&ShareFetchRequest {
        max_wait_ms: 0,
        min_bytes: 0,
        max_bytes: 0,
        max_records: 0,
        ..fetch
    });
    assert_eq!(
        (acknowledged(&renewed), deliveries(&renewed)),
        (None, vec![])
    );

    assert_eq!(member.acknowledge(0, &[(0, 1, RELEASE)]), None);
    assert_eq!(other.take(3), [(0, 0, 2), (0, 1, 2), (0, 3, 1)]);
}

fn a_group_can_forbid_renewal(address: &str) {
    let forbidden = [("share.renew.acknowledge.enable", "false")];
    let mut queue = Queue::with(address, "share-not-renewed", &forbidden);
    queue.append(1);
    let mut member = member_of_v2(&mut queue);
    assert_eq!(member.take(1), delivered(0..1, 1));
    assert_eq!(
        member.acknowledge(0, &[(0, 0, RENEW)]),
        Some(InvalidRecordState)
    );
    assert_eq!(member.acknowledge(0, &[(0, 0, ACCEPT)]), None);
}

fn a_fetch_can_ask_for_an_exact_number_of_records(address: &str) {
    let mut queue = Queue::new(address, "share-exact", 1);
    queue.append(5);
    queue.append(5);
    let mut member = member_of_v2(&mut queue);
    for offsets in [0..2, 2..4, 4..7] {
        let count = (offsets.end - offsets.start) as i32;
        let response = member.fetch_some(|it| (it.acquire_mode, it.max_records) = (1, count));
        assert_eq!(deliveries(&response), delivered(offsets, 1));
    }
}

fn the_lag_leaves_out_what_is_done_past_the_start(address: &str) {
    let own = "share-lag";
    let mut queue = Queue::new(address, own, 1);
    queue.append(10);
    let mut member = queue.member();
    assert_eq!(member.take(10), delivered(0..10, 1));
    assert_eq!(member.acknowledge(0, &[(0, 1, ACCEPT)]), None);
    let verdicts = [(3, 4, ACCEPT), (5, 5, RELEASE), (6, 6, REJECT)];
    assert_eq!(member.acknowledge(0, &verdicts), None);
    queue.append(2);
    eventually("the lag is that of the seven open records", || {
        let found = describe(&mut queue.wire, 1, own, own, &[0]);
        let partition = &found.topics[0].partitions[0];
        ensure!(
            (partition.start_offset, partition.lag) == (2, 7),
            "{found:?}"
        );
        Ok(())
    });
}

fn the_end_of_a_session_counts_as_a_delivery(address: &str) {
    let mut queue = Queue::new(address, "share-counted", 1);
    let [mut member, mut other] = [(); 2].map(|()| queue.member());
    queue.append(1);
    assert_eq!(member.take(1), delivered(0..1, 1));
    assert_eq!(other.poll(1), []);
    member.leave(&mut queue.wire);
    assert_eq!(other.take(1), delivered(0..1, 2));
}

fn records_that_fail_often_come_with_ever_fewer_others(address: &str) {
    let mut queue = Queue::new(address, "share-rationed", 1);
    queue.append(8);
    let mut member = queue.member();
    for (count, size) in (1..).zip([8, 8, 8, 4, 1]) {
        assert_eq!(
            deliveries(&member.fetch_some(|_| {})),
            delivered(0..size, count)
        );
        assert_eq!(member.acknowledge(0, &[(0, size - 1, RELEASE)]), None);
    }
}

fn a_group_has_its_own_limits_on_deliveries_and_locks(address: &str) {
    let limits = [
        ("share.delivery.count.limit", "2"),
        ("share.partition.max.record.locks", "100"),
    ];
    let mut queue = Queue::with(address, "share-limited", &limits);
    queue.append(100);
    queue.append(1);
    let mut member = queue.member();
    assert_eq!(deliveries(&member.fetch_some(|_| {})), delivered(0..100, 1));
    assert_eq!(
        member.acknowledge(0, &[(0, 0, RELEASE), (1, 99, ACCEPT)]),
        None
    );
    assert_eq!(deliveries(&member.fetch_some(|_| {})), delivered(0..1, 2));
    assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    assert_eq!(member.take(1), delivered(100..101, 1));
}

fn altering_creates_a_group_which_then_begins_there(address: &str) {
    let own = "share-prepared";
    let mut queue = Queue::new(address, own, 1);
    queue.append(2);
    queue.append(2);
    // Kafka's coordinator learns of a topic a moment after its leader.
    eventually("the start offset is set", || {
        let altered = alter(&mut queue.wire, 0, own, own, &[(0, 2)]);
        ensure!(altered == Ok(vec![None]), "{altered:?}");
        Ok(())
    });
    assert_eq!(standing(&mut queue.wire, own).unwrap(), "share Empty");
    assert_eq!(queue.member().take(2), delivered(2..4, 1));
}

fn a_known_member_can_join_again(address: &str) {
    let mut queue = Queue::new(address, "share-rejoined", 1);
    let mut member = queue.member();
    queue.member();
    let epoch = member.beat(&mut queue.wire).member_epoch;
    member.heartbeat.member_epoch = 0;
    let response = member.beat(&mut queue.wire);
    assert_eq!(response.error_code, 0, "{response:?}");
    assert!(response.member_epoch >= epoch, "{response:?}");
}

fn partitions_are_spread_evenly(address: &str) {
    let mut queue = Queue::new(address, "share-even", 4);
    let mut members = Vec::new();
    for (count, partitions_each, readers_each) in [(2, 2, 1), (8, 1, 2)] {
        members.resize_with(count, || queue.member());
        await_spread(&mut queue, &mut members, |partitions, readers| {
            partitions == partitions_each && readers == readers_each
        });
    }
}

fn a_member_id_is_no_longer_than_a_uuid(address: &str) {
    let mut queue = Queue::new(address, "share-long-id", 1);
    let mut member = queue.stranger();
    member.heartbeat.member_id = text(&"m".repeat(37));
    let codes = [
        member.beat(&mut queue.wire).error_code,
        member.send_fetch(&member.fetch_request(1)).error_code,
    ];
    assert_eq!(codes.map(code), [Some(InvalidRequest); 2]);
    member.heartbeat.member_id = text(&"m".repeat(36));
    member.join(&mut queue.wire);
    queue.assert_drained(&mut member);
}
