//! Transactions whose partitions are on other nodes than their coordinator.

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};

use super::*;
use crate::protocol::transactions::client::{Answer, Client, answer};
use crate::rig::Doppel;
use crate::rig::calls::name;

/// Produce, TxnOffsetCommit and EndTxn, without and with an epoch bump for each transaction.
const PROTOCOLS: [(i16, i16, i16); 2] = [(9, 3, 3), (12, 5, 5)];

/// Has the producer talk to another node for a moment, and again while it is told to.
fn at(node: &Doppel, client: &mut Client, mut call: impl FnMut(&mut Client) -> Answer) -> Answer {
    let home = std::mem::replace(&mut client.wire, node.wire());
    let answer = eventually("the node has a final answer", || match call(client) {
        Err(code @ (NotEnoughReplicas | CoordinatorNotAvailable | CoordinatorLoadInProgress)) => {
            Err(code.into())
        }
        answer => Ok(answer),
    });
    client.wire = home;
    answer
}

#[track_caller]
fn await_closed(node: &Doppel, partition: i32) {
    eventually("no transaction is open", || {
        let answer = node.wire().fetch("t", partition, 0);
        let producers = node.wire().producers("t", partition).active_producers;
        ensure!(
            producers.iter().all(|it| it.current_txn_start_offset < 0),
            "{producers:?}"
        );
        ensure!(answer.last_stable_offset == answer.high_watermark);
        Ok(())
    });
}

#[test]
fn markers_reach_each_leader_by_themselves_and_only_once_they_are_committed_do_they_count() {
    let mut cluster = steady(&[]);
    create(&cluster, "t", &[&[2, 1], &[3, 1], &[2, 3]]);
    (0..2).for_each(|index| place(&cluster, TRANSACTIONS, index, &[1, 2]));
    let group = IDS[0];
    for (round, (produce, offsets, end)) in (0..).zip(PROTOCOLS) {
        place(&cluster, OFFSETS, 0, &[2, 3]);
        let mut client = cluster[1].wire().transactional(IDS[0]);
        if produce < 12 {
            let unknown = at(&cluster[2], &mut client, |it| it.write(produce, "t", 0, 0));
            assert_eq!(unknown, Err(InvalidTxnState));
            assert_eq!(client.add(3, "t", &[0, 1]), [Ok(()); 2]);
            client.add_offsets(3, group).unwrap();
        }
        for (node, partition) in [(2, 0), (3, 1)] {
            at(&cluster[node], &mut client, |it| {
                it.write(produce, "t", partition, 0)
            })
            .unwrap();
        }
        at(&cluster[2], &mut client, |it| {
            it.commit(offsets, group, "t", &[0], round)[0]
        })
        .unwrap();
        // The group's next coordinator finds the offset pending, and gets the marker.
        place(&cluster, OFFSETS, 0, &[3, 2]);
        client.end(end, true).unwrap();
        for (node, partition) in [(2, 0), (3, 1)] {
            let mut wire = cluster[node].wire();
            let end = wire.fetch("t", partition, 0).high_watermark;
            assert_eq!(wire.stable("t", partition), (end, vec![]));
        }
        assert_eq!(
            super::offsets(&mut cluster[3].wire(), group),
            Ok(vec![round])
        );
        client.epoch -= 1;
        let fenced = at(&cluster[2], &mut client, |it| it.write(produce, "t", 2, 0));
        assert_eq!(fenced, Err(InvalidProducerEpoch));
    }

    // One has a partition that the frozen node leads, and one that it follows.
    let [mut stuck, mut free] = [0, 1].map(|it| cluster[1].wire().transactional(IDS[it]));
    for (node, partition) in [(2, 0), (3, 1), (2, 2)] {
        at(&cluster[node], &mut stuck, |it| {
            it.write(12, "t", partition, 0)
        })
        .unwrap();
    }
    cluster[3].freeze().unwrap();
    let end = stuck.end_request(false);
    assert_eq!(stuck.wire.call(5, &end).error_code, 0);
    at(&cluster[2], &mut free, |it| it.write(12, "t", 0, 0)).unwrap();
    free.end(5, true).unwrap();
    await_closed(&cluster[2], 0);
    assert_eq!(cluster[2].wire().stable("t", 2), (0, vec![]));
    assert_eq!(stuck.describe().transaction_state.as_str(), "PrepareAbort");
    cluster[3].thaw().unwrap();
    stuck.wait_for("CompleteAbort");
    assert_eq!(cluster[2].wire().stable("t", 2).1, [0]);
    await_closed(&cluster[3], 1);
}

/// An abort of partition 0 of `t`, as the coordinator of partition 0 sends it.
fn late_marker(
    node: &Doppel,
    client: &Client,
    (epoch, round): (i32, u32),
    elected_in: i32,
) -> Answer {
    let tagged = |content: Vec<u8>| [(10_000, content.into())].into();
    let (mut wire, index) = (node.wire(), 0_i32);
    let log = wire.topic(TRANSACTIONS).topic_id;
    let topic = WritableTxnMarkerTopic::default()
        .with_name(name("t"))
        .with_partition_indexes(vec![0])
        .with_unknown_tagged_fields(tagged(elected_in.to_be_bytes().into()));
    let mandate = [
        &log.as_bytes()[..],
        &index.to_be_bytes(),
        &round.to_be_bytes(),
    ];
    let marker = WritableTxnMarker::default()
        .with_producer_id(client.producer_id.into())
        .with_producer_epoch(client.epoch)
        .with_coordinator_epoch(epoch)
        .with_topics(vec![topic])
        .with_unknown_tagged_fields(tagged(mandate.concat()));
    let request = WriteTxnMarkersRequest::default()
        .with_markers(vec![marker])
        .with_unknown_tagged_fields(tagged(5000_u32.to_be_bytes().into()));
    answer(wire.call(1, &request).markers[0].topics[0].partitions[0].error_code)
}

#[test]
fn a_late_marker_never_ends_the_next_transaction_and_a_mirrored_or_deleted_partition_gets_none() {
    let cluster = steady(&[]);
    create(&cluster, "t", &[&[3, 2]]);
    place(&cluster, TRANSACTIONS, 0, &[1, 2]);
    let mut client = cluster[1].wire().transactional(IDS[0]);
    // The older protocol keeps the producer's epoch, so that fences nothing.
    let begin = |client: &mut Client, sequence| {
        eventually(
            "the partition is added",
            || Ok(client.add(3, "t", &[0])[0]?),
        );
        at(&cluster[3], client, |it| it.write(9, "t", 0, sequence)).unwrap();
    };
    begin(&mut client, 0);
    client.end(3, false).unwrap();
    let described = cluster[3].wire().producers("t", 0);
    let first = (described.active_producers[0].coordinator_epoch, 0);

    // The coordinator is loaded again under the same election.
    for shard in 0..2 {
        cluster[1]
            .cli(&format!("placement move {TRANSACTIONS}-0 --shard {shard}"))
            .succeeds();
    }
    begin(&mut client, 1);
    client.end(3, false).unwrap();
    begin(&mut client, 2);
    let refusal = |mandate, elected_in| late_marker(&cluster[3], &client, mandate, elected_in);
    assert_eq!(refusal(first, 0), Err(TransactionCoordinatorFenced));
    let last = (first.0, u32::MAX);
    assert_eq!(refusal(last, 1), Err(NotLeaderOrFollower));
    assert_eq!(refusal((first.0 + 1, 0), 0), Err(NotLeaderOrFollower));

    // Its successor has written no marker yet.
    place(&cluster, TRANSACTIONS, 0, &[2, 1]);
    cluster[3]
        .cli("config set --topic t retention.ms=-1")
        .succeeds();
    assert_eq!(refusal(last, 0), Err(TransactionCoordinatorFenced));
    client.wire = cluster[2].wire();
    client.wait_for("Ongoing");

    let source = Doppel::start();
    source.create_topic("mirrored", 3);
    let create_mirror = format!("mirror create dr --source {}", source.address());
    cluster[1].cli(&create_mirror).succeeds();
    cluster[1]
        .cli("mirror start dr --topics mirrored")
        .succeeds();
    create(&cluster, "gone", &[&[3]]);
    for (topic, partitions) in [("mirrored", &[0, 1, 2][..]), ("gone", &[0])] {
        eventually("the partitions are added", || {
            Ok(client.add(3, topic, partitions)[0]?)
        });
    }
    crate::groups::calls::delete_topic(&mut cluster[1].wire(), "gone");
    client.end(3, true).unwrap();
    let mut wire = cluster[3].wire();
    assert_eq!(wire.markers("t", 0).last(), Some(&(client.epoch, true)));
    assert_eq!(wire.stable("t", 0).1.len(), 2);
    for partition in wire.topic("mirrored").partitions {
        let mut wire = cluster[partition.leader_id.0].wire();
        assert!(wire.log("mirrored", partition.partition_index).is_empty());
    }
}
