//! What kafka-transactions.sh calls.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{ApiKey, ListTransactionsRequest, WriteTxnMarkersRequest};

use super::super::versions::advertised;
use super::client::answer;
use crate::Broker;
use crate::rig::batch::TIMESTAMP;
use crate::rig::calls::{name, text};

#[test]
fn list_transactions_filters_at_every_version() {
    let broker = Broker::start();
    let [idle, mut busy] =
        ["txn-list-idle", "txn-list-busy"].map(|id| broker.wire().transactional(id));
    busy.add_offsets(3, "txn-list").unwrap();
    let ours = ListTransactionsRequest::default()
        .with_producer_id_filters(vec![idle.producer_id.into(), busy.producer_id.into()]);
    let states = |names: &[&str]| {
        ours.clone()
            .with_state_filters(names.iter().copied().map(text).collect())
    };
    let pattern = |pattern| {
        ours.clone()
            .with_transactional_id_pattern(Some(text(pattern)))
    };
    let (both, mut wire) = (
        ["txn-list-busy Ongoing", "txn-list-idle Empty"],
        broker.wire(),
    );
    let cases = [
        (0, ours.clone(), &both[..]),
        (0, states(&["Ongoing", "Dead"]), &both[..1]),
        (0, states(&["ongoing"]), &[]),
        // One that has never begun a transaction began it at -1.
        (1, ours.clone().with_duration_filter(3_600_000), &both[1..]),
        (2, pattern("txn-.*y"), &both[..1]),
        (2, pattern("list"), &[]),
        (2, pattern(""), &both),
    ];
    for version in advertised(&mut wire, ApiKey::ListTransactions) {
        for (_, request, expected) in cases.iter().filter(|case| case.0 <= version) {
            let listed = wire.call(version, request).transaction_states.into_iter();
            let mut listed = Vec::from_iter(
                listed.map(|it| format!("{} {}", it.transactional_id.0, it.transaction_state)),
            );
            listed.sort();
            assert_eq!(listed, *expected, "v{version} {request:?}");
        }
    }
    assert_eq!(
        wire.call(0, &states(&["Dead", "ongoing"]))
            .unknown_state_filters,
        [text("ongoing")]
    );
    assert_eq!(
        answer(wire.call(2, &pattern("a)(b")).error_code),
        Err(InvalidRegularExpression)
    );
}

#[test]
fn a_transaction_and_its_producer_are_described() {
    let (broker, topic) = (Broker::start(), "txn-describe");
    broker.wire().create_topic(topic, 1);
    let mut client = broker.wire().transactional(topic);
    for api in [ApiKey::DescribeTransactions, ApiKey::DescribeProducers] {
        assert_eq!(advertised(&mut client.wire, api), 0..=0);
    }
    assert_eq!(client.describe().transaction_start_time_ms, -1);
    (0..2).for_each(|sequence| client.write(12, topic, 0, sequence).unwrap());
    let open = client.describe();
    assert_eq!(
        (
            open.producer_id.0,
            open.producer_epoch,
            open.transaction_timeout_ms
        ),
        (client.producer_id, 0, 600_000)
    );
    assert!(open.transaction_start_time_ms > TIMESTAMP);
    assert_eq!(
        (open.topics[0].topic.as_str(), &*open.topics[0].partitions),
        (topic, &[0][..])
    );
    let it = client.wire.producers(topic, 0).active_producers.remove(0);
    assert_eq!(
        (it.producer_id.0, it.last_timestamp),
        (client.producer_id, TIMESTAMP)
    );
    assert_eq!(
        (
            it.producer_epoch,
            it.last_sequence,
            it.coordinator_epoch,
            it.current_txn_start_offset
        ),
        (0, 1, -1, 0)
    );

    client.end(5, true).unwrap();
    assert_eq!(client.describe().topics, []);
    let it = client.wire.producers(topic, 0).active_producers.remove(0);
    assert_eq!(
        (
            it.producer_epoch,
            it.last_sequence,
            it.coordinator_epoch,
            it.current_txn_start_offset
        ),
        (1, -1, 0, -1)
    );

    for (topic, partition, error) in [
        (topic, 1, UnknownTopicOrPartition),
        ("txn-no-topic", 0, UnknownTopicOrPartition),
        ("a/b", 0, InvalidTopicException),
    ] {
        assert_eq!(
            answer(client.wire.producers(topic, partition).error_code),
            Err(error)
        );
    }
    for (id, error) in [("txn-no-id", TransactionalIdNotFound), ("", InvalidRequest)] {
        client.id = text(id).into();
        assert_eq!(answer(client.describe().error_code), Err(error));
    }
}

#[test]
fn an_operator_aborts_a_transaction_with_a_marker() {
    let (broker, topic) = (Broker::start(), "txn-operator");
    let mut wire = broker.wire();
    wire.create_topic(topic, 1);
    assert_eq!(advertised(&mut wire, ApiKey::WriteTxnMarkers), 1..=1);
    let mut client = broker.wire().transactional(topic);
    client.init(4).unwrap();
    client.write(12, topic, 0, 0).unwrap();
    for (partition, epoch, coordinator_epoch, result, stable) in [
        (1, 1, 5, Err(UnknownTopicOrPartition), (0, vec![])),
        (0, 0, 5, Err(InvalidProducerEpoch), (0, vec![])),
        (0, 1, 5, Ok(()), (2, vec![0])),
        (0, 1, 4, Err(TransactionCoordinatorFenced), (2, vec![0])),
    ] {
        let named = WritableTxnMarkerTopic::default()
            .with_name(name(topic))
            .with_partition_indexes(vec![partition]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(client.producer_id.into())
            .with_producer_epoch(epoch)
            .with_coordinator_epoch(coordinator_epoch)
            .with_topics(vec![named]);
        let response = wire.call(
            1,
            &WriteTxnMarkersRequest::default().with_markers(vec![marker]),
        );
        assert_eq!(
            answer(response.markers[0].topics[0].partitions[0].error_code),
            result
        );
        assert_eq!(wire.stable(topic, 0), stable);
    }
}

#[test]
fn the_coordinators_log_has_kafkas_records() {
    let (broker, id) = (Broker::start(), "txn-record");
    broker.wire().create_topic(id, 3);
    let mut client = broker.wire().transactional(id);
    client.write(12, id, 2, 0).unwrap();
    let time = client.describe().transaction_start_time_ms.to_be_bytes();
    let key = [b"\0\0\0\x0a", id.as_bytes()].concat();
    let (version, epoch, ongoing) = ([0, 1], [0, 0], [1]);
    let value = [
        &version[..],
        &client.producer_id.to_be_bytes(),
        &epoch,
        &client.timeout_ms.to_be_bytes(),
        &ongoing,
        b"\x02\x0btxn-record\x02\0\0\0\x02\0",
        &time,
        &time,
        // One tag: the client's transaction version.
        &[1, 2, 2, 0, 2],
    ]
    .concat();
    let record = [&key[..], &[2 * value.len() as u8], &value].concat();

    let (topic, wire) = ("__transaction_state", &mut client.wire);
    let mut batches =
        (0..wire.topic(topic).partitions.len() as i32).flat_map(|it| wire.log(topic, it));
    assert!(batches.any(|batch| batch.0.windows(record.len()).any(|bytes| bytes == record)));
}
