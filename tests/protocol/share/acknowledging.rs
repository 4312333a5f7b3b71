use doppel_net::share::AcknowledgementBatch;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use super::queue::{LOCK_DURATION, Queue, acknowledged, delivered};
use crate::groups::broker;
use crate::groups::calls::code;
use crate::protocol::versions::advertised;
use crate::rig::Wire;
use crate::rig::share::{ACCEPT, REJECT, RELEASE, RENEW, deliveries};

#[test]
fn only_released_records_come_again_at_every_version() {
    release_at_every_version(broker().address());
}

pub fn release_at_every_version(address: &str) {
    let versions = |api| advertised(&mut Wire::connect(address), api);
    assert_eq!(
        versions(ApiKey::ShareFetch),
        versions(ApiKey::ShareAcknowledge)
    );
    for version in versions(ApiKey::ShareFetch) {
        let mut queue = Queue::new(address, &format!("share-verdicts-{version}"), 1);
        queue.append(5);
        let mut member = queue.member();
        member.version = version;
        assert_eq!(member.take(5), delivered(0..5, 1));
        let verdicts = [(0, 0, ACCEPT), (1, 3, RELEASE), (4, 4, REJECT)];
        assert_eq!(member.acknowledge(0, &verdicts), None);
        assert_eq!(member.take(3), delivered(1..4, 2));

        // In a fetch, and with a type for each offset.
        let mut fetch = member.acknowledging_fetch(&[(1, 3, ACCEPT)]);
        fetch.topics[0].partitions[0].acknowledgements[0].types = vec![REJECT, RELEASE, ACCEPT];
        let response = member.send_fetch(&fetch);
        assert_eq!(acknowledged(&response), None);
        let mut again = deliveries(&response);
        if again.is_empty() {
            again = member.take(1);
        }
        assert_eq!(again, delivered(2..3, 3));
        assert_eq!(member.acknowledge(0, &[(2, 2, ACCEPT)]), None);
        queue.assert_drained(&mut member);
    }
}

#[test]
fn one_record_that_is_not_held_refuses_all_of_a_partitions_acknowledgements() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-not-held", 1);
    let [mut member, mut other] = [(); 2].map(|()| queue.member());
    queue.append(2);
    assert_eq!(member.take(2), delivered(0..2, 1));
    queue.append(2);
    assert_eq!(other.take(2), delivered(2..4, 1));
    assert_eq!(other.acknowledge(0, &[(3, 3, ACCEPT)]), None);

    for (offset, expected) in [
        (2, InvalidRecordState),
        (3, InvalidRecordState),
        (4, InvalidRequest),
    ] {
        let ranges = [(0, 1, ACCEPT), (offset, offset, ACCEPT)];
        assert_eq!(member.acknowledge(0, &ranges), Some(expected), "{offset}");
        let response = member.send_fetch(&member.acknowledging_fetch(&ranges));
        assert_eq!(acknowledged(&response), Some(expected), "{offset}");
    }
    assert_eq!(
        other.acknowledge(0, &[(3, 3, RELEASE)]),
        Some(InvalidRecordState)
    );

    assert_eq!(member.acknowledge(0, &[(0, 1, RELEASE)]), None);
    assert_eq!(other.acknowledge(0, &[(2, 2, RELEASE)]), None);
    assert_eq!(member.take(3), delivered(0..3, 2));
}

#[test]
fn an_acknowledgement_before_the_start_offset_is_passed_over() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-passed-over", 1);
    queue.append(2);
    let mut member = queue.member();
    assert_eq!(member.take(2), delivered(0..2, 1));
    assert_eq!(member.acknowledge(0, &[(0, 1, ACCEPT)]), None);
    assert_eq!(member.acknowledge(0, &[(0, 1, RELEASE)]), None);
    assert_eq!(
        member.acknowledge(0, &[(2, 2, ACCEPT)]),
        Some(InvalidRecordState)
    );
    queue.assert_drained(&mut member);
}

#[test]
fn a_partition_that_nobody_has_fetched_takes_no_acknowledgement() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-unfetched", 2);
    let mut member = queue.member();
    member.partitions = vec![0];
    assert_eq!(member.poll(1), []);
    let refusal = member.acknowledge(1, &[(0, 0, ACCEPT)]);
    assert_eq!(refusal, Some(UnknownTopicOrPartition));
}

#[test]
fn malformed_acknowledgements_change_nothing() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-malformed", 1);
    queue.append(4);
    let mut member = queue.member();
    assert_eq!(member.take(4), delivered(0..4, 1));
    let cases: [(i64, i64, &[i8]); 8] = [
        (3, 2, &[ACCEPT]),
        (0, 0, &[ACCEPT]),
        (2, 3, &[]),
        (2, 3, &[ACCEPT; 3]),
        (2, i64::MAX, &[ACCEPT; 2]),
        (2, 3, &[ACCEPT, 5]),
        (2, 3, &[-1]),
        (2, 3, &[RENEW]),
    ];
    for (first_offset, last_offset, types) in cases {
        let mut request = member.acknowledge_request(0, &[(0, 1, ACCEPT)]);
        let batches = &mut request.topics[0].partitions[0].acknowledgements;
        batches.push(AcknowledgementBatch {
            first_offset,
            last_offset,
            types: types.to_vec(),
        });
        let response = member.wire.call(member.version, &request);
        member.session_epoch += 1;
        let refusal = code(response.topics[0].partitions[0].error_code);
        assert_eq!(refusal, Some(InvalidRequest), "{request:?}");
    }
    assert_eq!(member.acknowledge(0, &[(0, 3, RELEASE)]), None);
    assert_eq!(member.take(4), delivered(0..4, 2));
}

#[test]
fn a_record_whose_lock_runs_out_goes_to_another_member() {
    let broker = broker();
    let brief = [(LOCK_DURATION, "1000")];
    let mut queue = Queue::with(broker.address(), "share-timed-out", &brief);
    let [mut slow, mut other] = [(); 2].map(|()| queue.member());
    queue.append(1);
    let response = slow.fetch_some(|_| {});
    assert_eq!(response.lock_timeout_ms, 1000);
    assert_eq!(deliveries(&response), delivered(0..1, 1));
    assert_eq!(other.take(1), delivered(0..1, 2));
    assert_eq!(
        slow.acknowledge(0, &[(0, 0, ACCEPT)]),
        Some(InvalidRecordState)
    );
}

#[test]
fn a_record_is_given_up_on_after_five_deliveries() {
    let broker = broker();
    let mut queue = Queue::new(broker.address(), "share-given-up", 1);
    queue.append(1);
    let mut member = queue.member();
    for count in 1..=5 {
        assert_eq!(member.take(1), delivered(0..1, count));
        assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    }
    queue.assert_drained(&mut member);
}
