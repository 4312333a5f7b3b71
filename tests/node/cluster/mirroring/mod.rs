//! A mirror's partitions across the leaders and replicas of a cluster. Its source is a lone node.

mod cut_off_source;
mod cuts;
mod elections;
mod slow_source;
mod stopping;
mod two_clusters;

use anyhow::ensure;
use doppel_harness::NodeBuilder;

use crate::rig::cluster::Cluster;
use crate::rig::doppel::Status;
use crate::rig::{Doppel, batch, eventually};

const ALL: [i32; 3] = [1, 2, 3];

fn brisk(node: NodeBuilder) -> NodeBuilder {
    node.set("mirror.metadata.refresh.interval.ms", 200)
        .set("mirror.failed.retry.max.backoff.ms", 100)
        .set("mirror.failed.retry.max.attempts", 100_000)
}

fn cluster() -> Cluster {
    cluster_with(|node| node)
}

fn cluster_with(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> Cluster {
    Cluster::start_with(3, |_, node| {
        let node = (brisk(node).set("default.replication.factor", 3))
            .set("auto.leader.rebalance.enable", false)
            .set("broker.heartbeat.interval.ms", 100);
        adjust(node)
    })
}

/// Each topic has one partition, with the batches `a`, `b` and `c`.
fn source_with(topics: &[&str]) -> Doppel {
    let source = Doppel::start_with(|node| brisk(node).set("shards", 1));
    for topic in topics {
        source.wire().create_topic(topic, 1);
        write(&source, topic, "a b c");
    }
    source
}

/// One batch for each word.
#[track_caller]
fn write(leader: &Doppel, topic: &str, words: &str) {
    let mut wire = leader.wire();
    for word in words.split(' ') {
        eventually("the leader takes a batch", || {
            let answer = wire.offer(topic, 0, &batch::plain(&[word]));
            ensure!(answer.error_code == 0, "{answer:?}");
            Ok(())
        });
    }
}

/// Gives partition 0 just these replicas, and has the first lead.
#[track_caller]
fn place(cluster: &Cluster, topic: &str, nodes: &[i32]) {
    let (first, list) = (nodes[0], Vec::from_iter(nodes.iter().map(i32::to_string)));
    let line = format!("cluster reassign {topic}-0 --to {}", list.join(","));
    cluster[first].cli(&line).succeeds();
    eventually(&format!("node {first} leads {topic}-0"), || {
        let outcome = cluster[first].cli(&format!("cluster elect {topic}-0"));
        ensure!(leader_of(&cluster[first], topic) == first, "{outcome:?}");
        Ok(())
    });
}

fn leader_of(node: &Doppel, topic: &str) -> i32 {
    node.wire().topic(topic).partitions[0].leader_id.0
}

/// Waits until every partition of a topic passes `test`.
#[track_caller]
fn await_status(
    node: &Doppel,
    mirror: &str,
    topic: &str,
    test: impl Fn(&Status) -> bool,
) -> Status {
    eventually(&format!("{topic} is as expected"), || {
        let outcome = node.cli(&format!("mirror describe {mirror} --topics {topic} --json"));
        ensure!(outcome.status == Some(0), "{outcome:?}");
        let mut all: Vec<Status> = outcome.json();
        ensure!(!all.is_empty() && all.iter().all(&test), "{all:#?}");
        Ok(all.remove(0))
    })
}

fn says(status: &Status, words: &str) -> bool {
    (status.error_message.as_ref()).is_some_and(|it| it.contains(words))
}

#[track_caller]
fn await_in_sync(cluster: &Cluster, node: i32, topic: &str) {
    for topic in [topic, "__mirror_state"] {
        cluster.await_partitions(node, topic, |it| it.isr_nodes.len() == 3);
    }
}
