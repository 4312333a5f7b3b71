//! The mirror commands and the refresh, in clusters that lose nodes meanwhile.
//!
//! A cluster's first mirror by name is refreshed by its lowest active node.

mod any_node;
mod closures;
mod switching;

use std::process::Command;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use serde_json::Value;

use crate::rig::cluster::Cluster;
use crate::rig::{DOPPEL, Doppel, Outcome, batch, eventually, run};

fn quick(node: NodeBuilder) -> NodeBuilder {
    node.set("broker.heartbeat.interval.ms", 100)
        .set("broker.session.timeout.ms", 3000)
        .set("mirror.metadata.refresh.interval.ms", 500)
}

/// Needs no borrow of a node, which the test may then kill.
#[track_caller]
fn cli(bootstrap: &str, line: &str) -> Outcome {
    let mut command = Command::new(DOPPEL);
    command.args(line.split(' '));
    run(command.args(["--bootstrap-server", bootstrap]), "")
}

#[track_caller]
fn statuses(node: &Doppel, arguments: &str) -> Vec<Value> {
    let line = format!("mirror describe {arguments} --json");
    node.cli(&line).succeeds().json()
}

/// The leader of each partition, as node `id` has them.
#[track_caller]
fn leaders(cluster: &Cluster, id: i32, topic: &str) -> Vec<i32> {
    let partitions = cluster.await_partitions(id, topic, |it| it.leader_id.0 > 0);
    partitions.iter().map(|it| it.leader_id.0).collect()
}

/// Appends with `acks=all` at the leader that node `id` knows, which must be running.
#[track_caller]
fn append(cluster: &Cluster, id: i32, topic: &str, partition: i32, value: &str) {
    eventually("a record is taken", || {
        let leader = cluster[id].wire().topic(topic).partitions[partition as usize]
            .leader_id
            .0;
        ensure!(leader > 0, "it has no leader");
        let answer = (cluster[leader].wire()).offer(topic, partition, &batch::plain(&[value]));
        ensure!(answer.error_code == 0, "{answer:?}");
        Ok(())
    });
}

#[track_caller]
fn await_records(node: &Doppel, topic: &str, partition: i32, values: &[impl AsRef<str>]) {
    let line = format!("topic consume {topic} --partition {partition}");
    eventually("the records are there", || {
        let outcome = node.cli(&line);
        let is_same = outcome.stdout.lines().eq(values.iter().map(AsRef::as_ref));
        ensure!(is_same, "{:.500}", format!("{outcome:?}"));
        Ok(())
    });
}
