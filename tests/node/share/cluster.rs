//! Three nodes, with the partition's leader and the group's coordinator on different ones.

use doppel_net::share::ShareAcknowledgeRequest;
use kafka_protocol::ResponseError::CoordinatorNotAvailable;

use super::*;
use crate::cluster::coordinators::{IDS, OFFSETS, await_shards, create, place, steady};
use crate::cluster::following::reassign;
use crate::group_commands::describe;
use crate::rig::cluster::Cluster;

/// Its coordinator is partition 1.
const GROUP: &str = IDS[1];

/// A member holds all ten records of `t`. The first of each list of replicas leads.
fn holding(topic: &[i32], coordinator: &[i32], settings: &[(&str, &str)]) -> (Cluster, Sharer) {
    let cluster = steady(&[&PATIENT[..], settings].concat());
    create(&cluster, "t", &[topic]);
    place(&cluster, OFFSETS, 1, coordinator);
    let (leader, coordinator) = (&cluster[topic[0]], &cluster[coordinator[0]]);
    eventually("the leader takes the records", || {
        let answer = leader.wire().offer("t", 0, &batch::plain(&["value"; 10]));
        ensure!(answer.error_code == 0, "{answer:?}");
        Ok(())
    });
    set_start(coordinator, GROUP, 0);
    let mut member = Sharer::new(leader.wire(), GROUP, "t");
    member.join(&mut coordinator.wire());
    assert_eq!(member.take(10), fresh(0..10));
    (cluster, member)
}

/// The start offset and the lag, from whichever node coordinates the group.
#[track_caller]
fn progress(cluster: &Cluster) -> [Option<i64>; 2] {
    let partition = &describe(&cluster[1], GROUP)["partitions"][0];
    ["offset", "lag"].map(|field| partition[field].as_i64())
}

/// The coordinator is node 1, which has lost its only follower. The leader is node 3.
fn holding_without_enough_replicas() -> (Cluster, Sharer) {
    let (mut cluster, mut member) = holding(&[3], &[1, 2], &[("min.insync.replicas", "2")]);
    assert_eq!(member.acknowledge(0, &[(0, 1, ACCEPT)]), None);
    cluster[2].terminate().unwrap();
    cluster.await_partitions(1, OFFSETS, |it| it.isr_nodes.iter().all(|id| id.0 != 2));
    await_shards(&cluster);
    (cluster, member)
}

#[test]
fn kill_9_of_the_leader_and_then_of_the_coordinator_loses_no_record_and_repeats_no_accepted_one() {
    let (mut cluster, mut member) = holding(&[2, 1], &[3, 1], &[]);
    let verdicts = [
        (0, 2, ACCEPT),
        (3, 3, RELEASE),
        (6, 6, ACCEPT),
        (7, 7, REJECT),
    ];
    assert_eq!(member.acknowledge(0, &verdicts), None);

    cluster[2].kill().unwrap();
    cluster.await_partitions(1, "t", |it| it.leader_id.0 == 1);
    reconnect(&mut member, cluster[1].wire());
    let again = [(0, 3, 2), (0, 4, 1), (0, 5, 1), (0, 8, 1), (0, 9, 1)];
    assert_eq!(member.take(5), again);
    assert_eq!(
        member.acknowledge(0, &[(3, 4, ACCEPT), (8, 8, ACCEPT)]),
        None
    );

    cluster[3].kill().unwrap();
    cluster.await_partitions(1, OFFSETS, |it| it.leader_id.0 == 1);
    assert_eq!(progress(&cluster), [Some(5), Some(2)]);
    // The member is still one, and still holds the rest.
    assert_eq!(member.beat(&mut cluster[1].wire()).error_code, 0);
    assert_eq!(member.poll(10), []);
    assert_eq!(
        member.acknowledge(0, &[(5, 5, ACCEPT), (9, 9, RELEASE)]),
        None
    );
    assert_eq!(member.take(1), [(0, 9, 2)]);
    assert_eq!(progress(&cluster), [Some(9), Some(1)]);
}

#[test]
fn a_frozen_leader_that_wakes_confirms_nothing_and_undoes_no_newer_progress() {
    let (mut cluster, mut old) = holding(&[2, 3], &[1], &[]);
    cluster[2].freeze().unwrap();
    // The node finds this in its socket together with the news that it leads no more.
    let late = old.acknowledge_request(0, &[(0, 0, ACCEPT), (8, 8, ACCEPT)]);
    old.wire.send(old.version, &late);
    reassign(&cluster, "t", &[3]);
    cluster.await_partitions(3, "t", |it| it.leader_id.0 == 3);
    let mut new = Sharer::new(cluster[3].wire(), GROUP, "t");
    new.join(&mut cluster[1].wire());
    assert_eq!(new.take(10), fresh(0..10));
    assert_eq!(new.acknowledge(0, &[(0, 5, ACCEPT)]), None);

    cluster[2].thaw().unwrap();
    let answer = old
        .wire
        .receive::<ShareAcknowledgeRequest>(old.version)
        .unwrap();
    assert_ne!(answer.topics[0].partitions[0].error_code, 0, "{answer:?}");
    assert_eq!(progress(&cluster), [Some(6), Some(4)]);
    // The new leader has kept its claim, and so its locks.
    assert_eq!(new.acknowledge(0, &[(6, 9, ACCEPT)]), None);
    assert_eq!(progress(&cluster), [Some(10), Some(0)]);
}

#[test]
fn an_acknowledgement_is_not_confirmed_until_the_coordinator_has_enough_replicas_again() {
    let (mut cluster, mut member) = holding_without_enough_replicas();
    let request = member.acknowledge_request(0, &[(2, 4, ACCEPT)]);
    member.wire.send(member.version, &request);
    assert!(member.wire.is_waiting());
    assert_eq!(start(&cluster[1], GROUP), Some(2));

    cluster[2].restart().unwrap();
    let answer = member
        .wire
        .receive::<ShareAcknowledgeRequest>(member.version);
    match answer.unwrap().topics[0].partitions[0].error_code {
        0 => assert_eq!(start(&cluster[1], GROUP), Some(5)),
        // On a busy machine the replica is back too late.
        code => assert_eq!(code, CoordinatorNotAvailable.code()),
    }
    await_start(&cluster[1], GROUP, 5);
}

#[test]
#[ignore = "it outwaits the 15 seconds that an acknowledgement is given"]
fn an_acknowledgement_that_could_not_be_stored_fails_and_its_records_come_again_after_a_crash() {
    let (mut cluster, mut member) = holding_without_enough_replicas();
    assert_eq!(
        member.acknowledge(0, &[(2, 4, ACCEPT)]),
        Some(CoordinatorNotAvailable)
    );
    cluster[3].kill().unwrap();
    for node in [2, 3] {
        cluster[node].restart().unwrap();
    }
    reconnect(&mut member, cluster[3].wire());
    assert_eq!(member.take(8), fresh(2..10));
}
