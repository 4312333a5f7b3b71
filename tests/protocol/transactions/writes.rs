//! Transactional batches, and what readers see of them.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use super::super::versions::advertised;
use super::client::{answer, assert_unverified};
use crate::Broker;
use crate::rig::batch::{self, Stamp};
use crate::rig::calls::produce_request;

#[test]
fn a_write_needs_its_partition_in_the_transaction_or_adds_it_from_version_12() {
    let (broker, topic) = (Broker::start(), "txn-verify");
    broker.wire().create_topic(topic, 1);
    let mut client = broker.wire().transactional(topic);
    for version in advertised(&mut client.wire, ApiKey::Produce).skip(3) {
        client.init(4).unwrap();
        let refusal = Err(if version >= 11 {
            TransactionAbortable
        } else {
            InvalidTxnState
        });
        if version < 12 {
            assert_unverified(refusal, || client.write(version, topic, 0, 0));
            assert_eq!(client.add(3, topic, &[0]), [Ok(())]);
        }
        for sequence in [0, 1, 0] {
            assert_eq!(
                client.write(version, topic, 0, sequence),
                Ok(()),
                "v{version}"
            );
        }
        // A batch that was held up in the network must not open another transaction.
        let epoch = client.epoch;
        client.end(if version < 12 { 4 } else { 5 }, true).unwrap();
        let next_epoch = std::mem::replace(&mut client.epoch, epoch);
        let late = if version < 12 {
            refusal
        } else {
            Err(InvalidProducerEpoch)
        };
        assert_unverified(late, || client.write(version, topic, 0, 2));
        client.epoch = next_epoch;
        assert_eq!(
            client.wire.stable(topic, 0),
            (3 * i64::from(version - 2), vec![])
        );
    }
}

#[test]
fn the_last_stable_offset_waits_for_the_oldest_open_transaction() {
    let (broker, topic) = (Broker::start(), "txn-stable");
    let mut wire = broker.wire();
    wire.create_topic(topic, 1);
    let [mut first, mut second] =
        ["txn-stable-1", "txn-stable-2"].map(|id| broker.wire().transactional(id));
    wire.append(topic, 0, &batch::plain(&["outside"]));
    first.write(12, topic, 0, 0).unwrap();
    second.write(12, topic, 0, 0).unwrap();
    second.end(5, false).unwrap();
    assert_eq!(wire.stable(topic, 0).0, 1);
    first.end(5, true).unwrap();
    assert_eq!(wire.stable(topic, 0), (5, vec![2]));
}

#[test]
fn a_transactions_first_batch_is_the_first_that_its_producer_sent() {
    let (broker, topic) = (Broker::start(), "txn-first");
    broker.wire().create_topic(topic, 2);
    let mut client = broker.wire().transactional(topic);
    assert_unverified(Err(InvalidTxnState), || client.write(9, topic, 0, 4));
    assert_eq!(client.add(3, topic, &[0]), [Ok(())]);
    assert_eq!(client.write(9, topic, 0, 5), Err(OutOfOrderSequenceNumber));
    assert_eq!(client.write(9, topic, 0, 4), Ok(()));
    assert_eq!(client.write(12, topic, 1, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(client.write(12, topic, 1, 0), Ok(()));
}

#[test]
fn batches_that_do_not_fit_their_request_or_their_transaction_are_refused() {
    let (broker, topic) = (Broker::start(), "txn-misfits");
    broker.wire().create_topic(topic, 2);
    let mut client = broker.wire().transactional(topic);
    client.write(12, topic, 0, 0).unwrap();
    let (stamp, id) = (client.stamp(1), Some(client.id.clone()));
    let own = batch::transactional(stamp, &["a"]);
    let other = batch::transactional(Stamp { epoch: 9, ..stamp }, &["a"]);
    for (batches, id, error) in [
        (
            vec![own.clone(), batch::plain(&["a"])],
            None,
            TransactionalIdAuthorizationFailed,
        ),
        (vec![own, other], id.clone(), InvalidProducerIdMapping),
        (vec![batch::stamped(stamp, &["a"])], id, InvalidTxnState),
    ] {
        let request = produce_request(topic, (0..).zip(batches)).with_transactional_id(id);
        for partition in &client.wire.call(12, &request).responses[0].partition_responses {
            assert_eq!(answer(partition.error_code), Err(error));
        }
    }
    assert_eq!([0, 1].map(|it| client.wire.log(topic, it).len()), [1, 0]);
}
