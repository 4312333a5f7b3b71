//! Groups, transactions and synced positions, with their coordinators and partitions on different nodes.

mod commits;
mod copying;
mod markers;
mod positions;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::OffsetFetchRequest;

use crate::groups::calls::{code, commit, commit_request, group_id};
use crate::rig::cluster::Cluster;
use crate::rig::{Wire, eventually};

pub const OFFSETS: &str = "__consumer_offsets";
const TRANSACTIONS: &str = "__transaction_state";
/// Groups, or transactional IDs, of the partitions 0, 1 and 2.
pub const IDS: [&str; 3] = ["c", "a", "b"];

/// Node 1 is the only voter, and no node is fenced for its silence. So only a test changes a leader.
pub fn steady(settings: &[(&str, &str)]) -> Cluster {
    let adjust = |node: NodeBuilder| {
        let node = (node.set("broker.session.timeout.ms", 600_000))
            .set("replica.lag.time.max.ms", 600_000)
            .set("group.initial.rebalance.delay.ms", 0);
        (settings.iter()).fold(node, |node, (key, value)| node.set(key, value))
    };
    let cluster = Cluster::with_voters(1, 3, |_, node| adjust(node));
    create_internal_topics(&cluster);
    cluster
}

/// Three voters, which soon notice a death.
fn alert(node: NodeBuilder) -> NodeBuilder {
    node.set("broker.session.timeout.ms", 1500)
        .set("broker.heartbeat.interval.ms", 100)
        .set("controller.quorum.fetch.timeout.ms", 1000)
        .set("controller.quorum.election.timeout.ms", 500)
        .set("min.insync.replicas", 2)
        .set("group.initial.rebalance.delay.ms", 0)
}

fn create_internal_topics(cluster: &Cluster) {
    for (kind, topic) in [(0, OFFSETS), (1, TRANSACTIONS)] {
        cluster.coordinator(1, kind, "any");
        for id in 1..=3 {
            cluster.await_partitions(id, topic, |it| it.isr_nodes.len() == 3);
        }
    }
}

/// The first of each partition's replicas leads it.
pub fn create(cluster: &Cluster, topic: &str, partitions: &[&[i32]]) {
    cluster.create_on(topic, partitions, &[]);
    for id in 1..=3 {
        cluster.await_partitions(id, topic, |it| it.leader_id.0 > 0);
    }
}

/// Gives a partition these replicas, and the first the lead.
pub fn place(cluster: &Cluster, topic: &str, index: i32, replicas: &[i32]) {
    let list = Vec::from_iter(replicas.iter().map(i32::to_string)).join(",");
    cluster[1]
        .cli(&format!("cluster reassign {topic}-{index} --to {list}"))
        .succeeds();
    cluster[1]
        .cli(&format!("cluster elect {topic}-{index}"))
        .succeeds();
    for id in 1..=3 {
        cluster.await_partitions(id, topic, |it| {
            let is_placed = it.leader_id.0 == replicas[0] && it.isr_nodes.len() == replicas.len();
            it.partition_index != index || is_placed
        });
    }
}

/// A change of the metadata is answered once all of node 1's shards have it, and so all before it.
pub fn await_shards(cluster: &Cluster) {
    cluster[1]
        .cli("config set --topic t retention.ms=-1")
        .succeeds();
}

/// For partition 0 of `t`.
fn try_commit(wire: &mut Wire, group: &str, offset: i64) -> Option<ResponseError> {
    commit(wire, 9, &commit_request(group, "t", &[(0, offset)]))[0].1
}

/// A busy machine can make a commit time out.
#[track_caller]
fn must_commit(wire: &mut Wire, group: &str, offset: i64) {
    eventually("the offset is committed", || {
        try_commit(wire, group, offset).map_or(Ok(()), |code| Err(code.into()))
    });
}

/// At whichever node coordinates the group.
#[track_caller]
pub(super) fn commit_anywhere(cluster: &Cluster, group: &str, offset: i64) {
    eventually("the offset is committed", || {
        let mut wire = cluster[cluster.coordinator(1, 0, group)].wire();
        try_commit(&mut wire, group, offset).map_or(Ok(()), |code| Err(code.into()))
    });
}

/// A group's offsets in the order of their partitions.
fn offsets(wire: &mut Wire, group: &str) -> Result<Vec<i64>, ResponseError> {
    let request = OffsetFetchRequest::default().with_group_id(group_id(group));
    let response = wire.call(7, &request.with_topics(None));
    let partitions = response.topics.iter().flat_map(|it| &it.partitions);
    let offsets = partitions.map(|it| it.committed_offset).collect();
    code(response.error_code).map_or(Ok(offsets), Err)
}

/// From whichever node coordinates the group, as node `asked` has it.
#[track_caller]
pub(super) fn await_offsets(cluster: &Cluster, asked: i32, group: &str, expected: &[i64]) {
    eventually(&format!("{group} is at {expected:?}"), || {
        let node = cluster.coordinator(asked, 0, group);
        let found = offsets(&mut cluster[node].wire(), group)?;
        ensure!(found == expected, "{found:?}");
        Ok(())
    });
}
