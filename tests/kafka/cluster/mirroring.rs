//! Three nodes mirror three Kafka brokers, and both sides lose leaders.

use anyhow::ensure;
use serde_json::json;

use super::{ALL, replicated};
use crate::alignment::{await_replicas, write};
use crate::crashes::wait_for_new_records;
use crate::peer::{Isolation, Java, Load, assert_replicated, fixture, shared};
use crate::rig::cluster::Cluster;
use crate::rig::{assert_names, count, eventually};

fn mirroring(source: &str, topics: &str) -> Cluster {
    let cluster = Cluster::start_with(3, |_, node| replicated(node));
    cluster.mirror_everywhere(source, topics);
    cluster
}

#[test]
fn every_replica_ends_equal_to_the_source_after_leaders_are_killed_on_both_sides() {
    const TOPIC: &str = "both-sides-die";
    let mut kafka = shared::cluster_alone();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let load = Load::start(&java, &source, TOPIC);
    let mut cluster = mirroring(&source, &format!("{TOPIC},{}", fixture::PATTERN));

    for round in 0..count(1, 6) {
        // Broker 1 is Kafka's only controller.
        let (partition, broker) = (round % Load::PARTITIONS, 3 - round % 2);
        java.move_leader(&source, (TOPIC, partition), broker);
        cluster.await_in_sync(&[TOPIC, "__mirror_state"]);
        let node = cluster[1].wire().topic(TOPIC).partitions[partition]
            .leader_id
            .0;
        let witness = node % 3 + 1;
        wait_for_new_records(&java, &source, &cluster[witness], TOPIC);

        kafka.kill(broker).unwrap();
        cluster[node].kill().unwrap();
        eventually("another broker leads", || {
            let partitions = java.describe_topic(&source, TOPIC)?.partitions;
            let has_moved = partitions
                .iter()
                .all(|it| it.leader.is_some_and(|it| it != broker));
            ensure!(has_moved, "{partitions:?}");
            Ok(())
        });
        wait_for_new_records(&java, &source, &cluster[witness], TOPIC);
        cluster[node].restart().unwrap();
        kafka.restart(broker).unwrap();
    }
    load.stop();

    for topic in fixture::TOPICS.into_iter().chain([TOPIC]) {
        cluster.await_in_sync(&[topic]);
        assert_replicated(&java, &source, &cluster, &ALL, topic);
    }
    // Each replica works out for itself which transactions are aborted.
    let there = java.consume(&source, TOPIC, Isolation::Committed);
    for id in ALL.into_iter().take(count(1, 3)) {
        let order = format!("{id},{},{}", id % 3 + 1, (id + 1) % 3 + 1);
        cluster[id]
            .cli(&format!("cluster reassign --topics {TOPIC} --to {order}"))
            .succeeds();
        cluster[id]
            .cli(&format!("cluster elect --topics {TOPIC}"))
            .succeeds();
        let here = java.consume(cluster[id].address(), TOPIC, Isolation::Committed);
        assert!(
            there == here,
            "read_committed consumers disagree on node {id}"
        );
    }
    let statuses = cluster[1].wait_for("dr", "all is well", |it| {
        it.state == "MIRRORING" && it.lag == Some(0) && it.error_message.is_none()
    });
    assert!(statuses.iter().all(|it| it.missed_ranges.is_empty()));
    cluster.nodes.iter().for_each(|it| it.assert_nothing_cut());
}

#[test]
#[ignore = "it restarts two Kafka brokers; .ci/full runs it"]
fn a_replica_that_is_down_during_an_unclean_election_holds_the_recovery_until_it_is_back_or_gone() {
    const TOPICS: [&str; 2] = ["election-moved", "election-waits"];
    let mut kafka = shared::cluster_alone();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let config = json!({"unclean.leader.election.enable": "true", "retention.ms": "-1"});
    for topic in TOPICS {
        java.create_assigned(&source, topic, &[vec![2, 3]], config.clone());
        write(&kafka, 2, (topic, 0), "a b c");
    }
    let mut cluster = mirroring(&source, &TOPICS.join(","));

    await_replicas(&kafka, &TOPICS, &[2, 3]);
    kafka.terminate(3).unwrap();
    await_replicas(&kafka, &TOPICS, &[2]);
    for topic in TOPICS {
        write(&kafka, 2, (topic, 0), "lost too");
        assert_replicated(&java, &source, &cluster, &ALL, topic);
    }
    cluster[3].kill().unwrap();
    kafka.terminate(2).unwrap();
    kafka.restart(3).unwrap();
    await_replicas(&kafka, &TOPICS, &[3]);
    TOPICS
        .iter()
        .for_each(|topic| write(&kafka, 3, (topic, 0), "D E F"));
    kafka.restart(2).unwrap();

    let statuses = cluster[1].wait_for("dr", "both wait for node 3", |it| {
        it.state == "ULE_RECOVERY" && it.awaited_replicas == [3]
    });
    assert_eq!(statuses[0].destination_offset, Some(3));
    assert_names(
        &cluster[2].cli("mirror describe dr").succeeds().stdout,
        &["node 3"],
    );
    let [moved, waits] = TOPICS;
    cluster[1]
        .cli(&format!("cluster reassign {moved}-0 --to 1,2"))
        .succeeds();
    assert_replicated(&java, &source, &cluster, &[1, 2], moved);
    assert_eq!(cluster[1].describe("dr")[1].state, "ULE_RECOVERY");

    cluster[3].restart().unwrap();
    assert_replicated(&java, &source, &cluster, &ALL, waits);
    for node in &cluster.nodes {
        assert_eq!(node.diverged(waits, 0), [["lost", "too"]]);
    }
}
