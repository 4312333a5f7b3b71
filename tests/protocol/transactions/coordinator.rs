//! Epochs, fencing and the ends of transactions.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest};

use super::super::versions::advertised;
use crate::Broker;
use crate::rig::calls::{name, text};

fn fenced(knows_the_code: bool) -> Result<(), ResponseError> {
    Err(if knows_the_code {
        ProducerFenced
    } else {
        InvalidProducerEpoch
    })
}

#[test]
fn init_producer_id_raises_the_epoch_at_every_version_and_knows_a_retry() {
    let broker = Broker::start();
    let mut client = broker.wire().transactional("txn-init");
    let producer_id = client.producer_id;
    for version in advertised(&mut client.wire, ApiKey::InitProducerId) {
        assert_eq!(client.init(version), Ok(()));
        assert_eq!(
            (client.producer_id, client.epoch),
            (producer_id, version + 1)
        );
        if version >= 3 {
            client.epoch -= 2;
            assert_eq!(client.init(version), fenced(version >= 4));
            client.epoch += 1;
            assert_eq!((client.init(version), client.epoch), (Ok(()), version + 1));
        }
    }
    client.producer_id += 1;
    assert_eq!(client.init(4), Err(ProducerFenced));
    client.producer_id = -1;
    assert_eq!(client.init(4), Err(InvalidRequest));
    for timeout_ms in [-1, 0, 900_001] {
        client.timeout_ms = timeout_ms;
        assert_eq!(client.init(0), Err(InvalidTransactionTimeout));
    }
    client.id = text("").into();
    assert_eq!(client.init(0), Err(InvalidRequest));
}

#[test]
fn add_partitions_takes_all_or_none_at_every_version() {
    let (broker, topic) = (Broker::start(), "txn-add");
    broker.wire().create_topic(topic, 7);
    let mut client = broker.wire().transactional(topic);
    for version in advertised(&mut client.wire, ApiKey::AddPartitionsToTxn) {
        let own = i32::from(version);
        let refused = [Err(OperationNotAttempted), Err(UnknownTopicOrPartition)];
        assert_eq!(client.add(version, topic, &[6, 7]), refused);
        assert_eq!(client.add(version, topic, &[own, own]), [Ok(()); 2]);
        if version >= 4 {
            let verified = client.add_or_verify(version, topic, &[own, 6], true);
            assert_eq!(verified, [Ok(()), Err(TransactionAbortable)]);
        } else {
            let internal = client.add(version, "__transaction_state", &[0]);
            assert_eq!(internal, [Err(TopicAuthorizationFailed)]);
        }
        client.epoch += 1;
        assert_eq!(client.add(version, topic, &[6]), [fenced(version >= 2)]);
        (client.producer_id, client.epoch) = (client.producer_id + 1, client.epoch - 1);
        assert_eq!(
            client.add(version, topic, &[6]),
            [Err(InvalidProducerIdMapping)]
        );
        client.producer_id -= 1;
    }
    let mut added = client.describe().topics.remove(0).partitions;
    added.sort_unstable();
    assert_eq!(added, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn add_offsets_adds_the_groups_partition_at_every_version() {
    let broker = Broker::start();
    let mut client = broker.wire().transactional("txn-add-offsets");
    for version in advertised(&mut client.wire, ApiKey::AddOffsetsToTxn) {
        assert_eq!(client.add_offsets(version, "txn-add-offsets"), Ok(()));
        assert_eq!(
            client.describe().topics[0].topic.as_str(),
            "__consumer_offsets"
        );
        client.epoch += 1;
        assert_eq!(
            client.add_offsets(version, "txn-add-offsets"),
            fenced(version >= 2)
        );
        client.epoch -= 1;
        client.end(3, true).unwrap();
    }
}

#[test]
fn end_txn_marks_every_partition_once_at_every_version() {
    let (broker, topic) = (Broker::start(), "txn-end");
    broker.wire().create_topic(topic, 4);
    let mut client = broker.wire().transactional(topic);
    let mut expected = Vec::new();
    for version in advertised(&mut client.wire, ApiKey::EndTxn) {
        client.init(4).unwrap();
        assert_eq!(
            client.end(version, true),
            Err(InvalidTxnState),
            "v{version}"
        );
        for commit in [true, false] {
            assert_eq!(client.add(3, topic, &[0, 1, 2]), [Ok(()); 3]);
            let epoch = client.epoch;
            client.epoch -= 1;
            assert_eq!(client.end(version, commit), fenced(version >= 2));
            for (commit, result) in [
                (commit, Ok(())),
                (!commit, Err(InvalidTxnState)),
                (commit, Ok(())),
            ] {
                client.epoch = epoch;
                assert_eq!(client.end(version, commit), result, "v{version}");
            }
            assert_eq!(client.epoch, epoch + i16::from(version >= 5));
            expected.push((client.epoch, commit));
        }
    }
    for partition in 0..3 {
        assert_eq!(client.wire.markers(topic, partition), expected);
    }
    assert_eq!(client.wire.markers(topic, 3), []);
}

#[test]
fn an_empty_transaction_can_be_aborted_only_with_an_epoch_bump() {
    let broker = Broker::start();
    let mut client = broker.wire().transactional("txn-empty");
    assert_eq!(client.end(4, false), Err(InvalidTxnState));
    for epoch in 1..3 {
        assert_eq!((client.end(5, false), client.epoch), (Ok(()), epoch));
        assert_eq!(client.end(5, true), Err(InvalidTxnState));
    }
    client.id = text("txn-never-seen").into();
    assert_eq!(client.end(5, false), Err(InvalidProducerIdMapping));
}

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_fences_it() {
    let (broker, topic) = (Broker::start(), "txn-fence");
    broker.wire().create_topic(topic, 2);
    let mut old = broker.wire().transactional(topic);
    old.write(12, topic, 0, 0).unwrap();
    assert_eq!(old.init(0), Err(ConcurrentTransactions));
    let mut new = broker.wire().transactional(topic);
    assert_eq!((new.producer_id, new.epoch), (old.producer_id, 2));
    assert_eq!(new.wire.stable(topic, 0), (2, vec![0]));

    assert_eq!(old.write(12, topic, 0, 1), Err(InvalidProducerEpoch));
    assert_eq!(old.write(12, topic, 1, 0), Err(InvalidProducerEpoch));
    assert_eq!(old.end(5, true), Err(ProducerFenced));
    assert_eq!(old.init(4), Err(ProducerFenced));
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_may_begin_again() {
    let (broker, topic) = (Broker::start(), "txn-timeout");
    broker.wire().create_topic(topic, 1);
    let mut client = broker.wire().transactional(topic);
    client.timeout_ms = 1000;
    client.init(4).unwrap();
    assert_eq!(client.add(3, topic, &[0]), [Ok(())]);
    client.wait_for("CompleteAbort");
    assert_eq!(client.wire.markers(topic, 0), [(2, false)]);
    assert_eq!(client.write(9, topic, 0, 0), Err(InvalidProducerEpoch));
    assert_eq!(client.end(3, true), Err(ProducerFenced));
    assert_eq!(client.end(5, true), Err(InvalidTxnState));
    assert_eq!((client.init(4), client.epoch), (Ok(()), 2));
}

#[test]
fn a_deleted_topic_does_not_hold_up_its_transaction() {
    let (broker, kept, deleted) = (Broker::start(), "txn-kept", "txn-deleted");
    let mut client = broker.wire().transactional(kept);
    for topic in [kept, deleted] {
        client.wire.create_topic(topic, 1);
        client.write(12, topic, 0, 0).unwrap();
    }
    let delete = DeleteTopicsRequest::default()
        .with_topic_names(vec![name(deleted)])
        .with_timeout_ms(120_000);
    assert_eq!(client.wire.call(5, &delete).responses[0].error_code, 0);
    client.end(5, true).unwrap();
    assert_eq!(client.wire.stable(kept, 0), (2, vec![]));
}
