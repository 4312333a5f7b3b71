//! What a coordinator waits for, and what becomes of those who wait.

use kafka_protocol::messages::{EndTxnRequest, ListGroupsRequest, ListTransactionsRequest};

use super::*;
use crate::groups::calls::Classic;

#[test]
fn a_coordinator_waits_for_its_own_followers_and_sends_its_waiters_after_the_lead() {
    let mut cluster = steady(&[("offsets.commit.timeout.ms", "300")]);
    create(&cluster, "t", &[&[1]]);
    let [slow, free, far] = IDS;
    for (index, replicas) in [(0, [1, 2]), (1, [1, 3]), (2, [3, 1])] {
        place(&cluster, OFFSETS, index, &replicas);
    }
    place(&cluster, TRANSACTIONS, 0, &[1, 2]);
    let mut wire = cluster[1].wire();
    for (node, group) in [(1, slow), (1, free), (3, far)] {
        must_commit(&mut cluster[node].wire(), group, 1);
    }
    assert_eq!(try_commit(&mut wire, far, 2), Some(NotCoordinator));
    let mut producer = cluster[1].wire().transactional(slow);
    producer.write(12, "t", 0, 0).unwrap();
    let listed = [1, 2, 3].map(|id| {
        let mut wire = cluster[id].wire();
        let groups = wire.call(5, &ListGroupsRequest::default());
        let transactions = wire.call(1, &ListTransactionsRequest::default());
        assert_eq!((groups.error_code, transactions.error_code), (0, 0));
        (groups.groups.len(), transactions.transaction_states.len())
    });
    assert_eq!(listed, [(2, 1), (0, 0), (1, 0)]);

    // Nothing is shown or done that only the leader has.
    cluster[2].freeze().unwrap();
    let end = producer.end_request(true);
    producer.wire.send(5, &end);
    assert_eq!(
        try_commit(&mut wire, slow, 2),
        Some(CoordinatorNotAvailable)
    );
    assert_eq!(offsets(&mut wire, slow), Err(CoordinatorNotAvailable));
    must_commit(&mut wire, free, 2);
    for shard in 0..2 {
        cluster[1]
            .cli(&format!("placement move t-0 --shard {shard}"))
            .succeeds();
    }
    assert!(producer.wire.is_waiting());
    assert_eq!(wire.markers("t", 0), []);
    cluster[2].thaw().unwrap();
    assert_eq!(
        producer
            .wire
            .receive::<EndTxnRequest>(5)
            .unwrap()
            .error_code,
        0
    );
    producer.wait_for("CompleteCommit");
    assert_eq!(wire.stable("t", 0), (2, vec![]));
    await_offsets(&cluster, 1, slow, &[2]);
}

#[test]
fn members_follow_the_lead_and_go_on_while_too_few_replicas_take_no_commit() {
    let mut cluster = steady(&[("min.insync.replicas", "2")]);
    create(&cluster, "t", &[&[1]]);
    // The members' own first question is about partition 1 too.
    let group = IDS[1];
    place(&cluster, OFFSETS, 1, &[2, 1]);
    let [mut first, mut second] = [(); 2].map(|()| Classic::new(cluster[2].wire(), group, "t"));
    first.settle("all");
    assert_eq!(first.commit("t", 7), None);
    second.send_join();
    first.await_rebalance();
    place(&cluster, OFFSETS, 1, &[1, 2]);
    assert_eq!(code(second.joined().error_code), Some(NotCoordinator));
    assert_eq!(first.heartbeat(), Some(NotCoordinator));
    first.wire = cluster[1].wire();
    await_offsets(&cluster, 1, group, &[7]);
    assert_eq!(first.heartbeat(), None);

    cluster[2].terminate().unwrap();
    cluster.await_partitions(1, OFFSETS, |it| it.isr_nodes.iter().all(|id| id.0 != 2));
    await_shards(&cluster);
    assert_eq!(first.commit("t", 8), Some(CoordinatorNotAvailable));
    assert_eq!(first.heartbeat(), None);
    assert_eq!(offsets(&mut first.wire, group), Ok(vec![7]));
    cluster[2].restart().unwrap();
    eventually("commits are taken again", || {
        first.commit("t", 9).map_or(Ok(()), |code| Err(code.into()))
    });
}
