//! Groups that change from one protocol to the other.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;

use crate::groups::broker;
use crate::groups::calls::*;
use crate::rig::calls::text;

#[test]
fn an_empty_group_takes_the_protocol_of_its_next_member_and_keeps_its_offsets() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "turns");
    wire.create_topic(group, 1);
    for round in 0..2 {
        let mut classic = Classic::new(broker.wire(), group, group);
        classic.settle("");
        assert_eq!(
            (classic.generation, classic.commit(group, round)),
            (1, None)
        );
        assert_eq!(classic.leave(), None);

        let mut consumer = Consumer::new(broker.wire(), group, "m", &[group]);
        assert_eq!(consumer.beat(), (1, vec![0]));
        assert_eq!(consumer.send_epoch(-1), None);
        assert_eq!(standing(&mut wire, group).unwrap(), "consumer Empty");
        assert_eq!(committed(&mut wire, group), [(0, round)]);
    }
}

#[test]
fn a_classic_member_reads_on_while_its_group_is_upgraded_and_downgraded() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "online");
    wire.create_topic(group, 2);
    let mut classic = Classic::new(broker.wire(), group, group);
    classic.settle(assignment(group, &[0, 1]));
    let mut consumer = Consumer::new(broker.wire(), group, "m", &[group]);
    assert_eq!(consumer.beat(), (2, vec![]));
    assert_eq!(standing(&mut wire, group).unwrap(), "consumer Reconciling");

    // As a cooperative consumer does, it says what it owns, gives up one, and joins again.
    for (owned, generation) in [(&[0, 1][..], 1), (&[0], 2)] {
        assert_eq!(consumer.beat(), (2, vec![]));
        assert_eq!(classic.heartbeat(), Some(RebalanceInProgress));
        assert_eq!(classic.commit(group, 5), None);
        classic.request.protocols = vec![protocol("range", subscription(group, owned))];
        let joined = classic.join();
        assert_eq!((joined.generation_id, &*joined.leader), (generation, ""));
        assert_eq!(partitions_in(&classic.sync(&[])), BTreeSet::from([0]));
    }
    assert_eq!((classic.heartbeat(), consumer.beat()), (None, (2, vec![1])));
    classic.generation = 1;
    assert_eq!(classic.heartbeat(), Some(IllegalGeneration));
    assert_eq!(classic.commit(group, 6), Some(IllegalGeneration));
    classic.generation = 2;

    assert_eq!(consumer.send_epoch(-1), None);
    assert_eq!(
        standing(&mut wire, group).unwrap(),
        "classic PreparingRebalance"
    );
    assert_eq!(classic.heartbeat(), Some(RebalanceInProgress));
    let joined = classic.join();
    assert_eq!((joined.generation_id, joined.leader), (3, classic.id()));
    assert_eq!(committed(&mut wire, group), [(0, 5)]);
}

#[test]
fn a_static_member_changes_its_protocol_in_both_directions_without_a_rebalance() {
    let broker = broker();
    let (mut wire, group) = (broker.wire(), "rolled");
    wire.create_topic(group, 2);
    let instance = || Classic::new(broker.wire(), group, group).with_instance("one");
    instance().settle(assignment(group, &[0, 1]));

    let mut consumer = Consumer::new(broker.wire(), group, "m", &[group]);
    consumer.request.instance_id = Some(text("one"));
    assert_eq!(consumer.beat(), (1, vec![0, 1]));
    assert_eq!(consumer.send_epoch(-2), None);

    let mut classic = instance();
    assert_eq!(classic.join().generation_id, 1);
    assert_eq!(standing(&mut wire, group).unwrap(), "classic Stable");
    assert_eq!(partitions_in(&classic.sync(&[])), BTreeSet::from([0, 1]));
}

#[test]
fn only_consumers_mix() {
    let broker = broker();
    let mut worker = Classic::new(broker.wire(), "unmixed-connect", "t");
    worker.request.protocol_type = text("connect");
    worker.settle("");
    let mut garbled = Classic::new(broker.wire(), "unmixed-garbled", "t");
    garbled.settle("?");
    for group in ["unmixed-connect", "unmixed-garbled"] {
        let mut consumer = Consumer::new(broker.wire(), group, "m", &["t"]);
        assert_eq!(consumer.send_epoch(0), Some(GroupIdNotFound));
    }
    assert_eq!((worker.heartbeat(), garbled.heartbeat()), (None, None));

    Consumer::new(broker.wire(), "unmixed-consumer", "m", &["t"]).beat();
    let join = worker
        .request
        .clone()
        .with_group_id(group_id("unmixed-consumer"));
    let response = worker.wire.call(9, &join.with_member_id(text("")));
    assert_eq!(code(response.error_code), Some(InconsistentGroupProtocol));
}
