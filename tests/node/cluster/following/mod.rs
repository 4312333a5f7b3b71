//! Followers: what they copy, truncate and remove.

mod catching_up;
mod elections;
mod removal;

use anyhow::ensure;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};

use crate::rig::batch;
use crate::rig::calls::name;
use crate::rig::cluster::Cluster;
use crate::rig::eventually;

fn ids(nodes: &[i32]) -> Vec<BrokerId> {
    nodes.iter().copied().map(BrokerId).collect()
}

/// A topic of one partition, which the first of `nodes` leads.
#[track_caller]
fn create(cluster: &Cluster, topic: &str, nodes: &[i32], config: &[(&str, &str)]) {
    cluster.create_on(topic, &[nodes], config);
}

#[track_caller]
pub fn reassign(cluster: &Cluster, topic: &str, nodes: &[i32]) {
    let partition = ReassignablePartition::default().with_replicas(Some(ids(nodes)));
    let topic = ReassignableTopic::default()
        .with_name(name(topic))
        .with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(120_000)
        .with_topics(vec![topic]);
    let response = cluster[nodes[0]].wire().call(0, &request);
    assert_eq!(
        response.responses[0].partitions[0].error_code, 0,
        "{response:?}"
    );
}

/// With `acks=all`, once `leader` takes it.
#[track_caller]
fn append(cluster: &Cluster, leader: i32, topic: &str, batch: &[u8]) {
    let mut wire = cluster[leader].wire();
    eventually("the leader takes a batch", || {
        let answer = wire.offer(topic, 0, batch);
        ensure!(answer.error_code == 0, "{answer:?}");
        Ok(())
    });
}

#[track_caller]
fn write(cluster: &Cluster, leader: i32, topic: &str, value: &str) {
    append(cluster, leader, topic, &batch::plain(&[value]));
}

/// Waits until just `nodes` are in sync, and hold the same bytes from offset `start` to `end`.
#[track_caller]
fn await_equal(cluster: &Cluster, topic: &str, nodes: &[i32], (start, end): (i64, i64)) {
    cluster.await_partitions(nodes[0], topic, |it| {
        it.isr_nodes.len() == nodes.len() && ids(nodes).iter().all(|id| it.isr_nodes.contains(id))
    });
    eventually(&format!("the replicas of {topic} are equal"), || {
        let first = cluster[nodes[0]].held(topic, 0)?;
        ensure!(first.offsets == (start..end), "{:?}", first.offsets);
        for &node in &nodes[1..] {
            let other = cluster[node].held(topic, 0)?;
            ensure!(other == first, "node {node} has {:?}", other.offsets);
        }
        Ok(())
    });
}

#[track_caller]
fn await_leader(cluster: &Cluster, topic: &str, leader: i32) {
    cluster.await_partitions(leader, topic, |it| it.leader_id == leader);
}
