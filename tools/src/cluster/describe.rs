//! `cluster describe`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use doppel_net::admin::{ClusterState, Liveness, PartitionReplicas};
use doppel_net::{Connection, printable};
use doppel_runtime::{NodeId, TokioNetwork};
use futures::future::join_all;
use tokio::time::timeout;

use super::features::highest_common;
use super::{ids, state, watch};
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::units::count;

/// One dead node can leave thousands of partitions under-replicated.
const SHOWN_PARTITIONS: usize = 50;
const PROBE_TIME: Duration = Duration::from_secs(2);

/// Show the nodes, the voters, the controller, feature levels, and the partitions that need attention
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel cluster describe
  doppel cluster describe --all --json
  doppel cluster describe --wait --timeout 600    # between the restarts of a rolling restart")]
pub struct DescribeArgs {
    /// List every partition
    #[arg(long)]
    all: bool,
    /// First wait until every node is active, and no partition is offline or under-replicated
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "wait")]
    timeout: u32,
}

pub async fn run(client: &mut Client, args: DescribeArgs, json: bool) -> Result<()> {
    let patience = Some(Duration::from_secs(args.timeout.into()));
    let seen = match args.wait {
        true => Some(watch(client, patience, |it| trouble(it).is_none()).await?.1),
        false => None,
    };
    let seen = match seen {
        Some(seen) if !args.all => seen,
        _ => state(client, args.all).await?,
    };
    if seen.controller.is_none() {
        output::warn(format_args!(
            "no controller can be reached, so this is what node {} last knew. A majority of the \
             voters ({}) must run with their data{}",
            seen.answered_by,
            ids(&seen.voters),
            match &silent_nodes(client, &seen).await[..] {
                [] => String::new(),
                silent => format!("; there is no answer from node {}", ids(silent)),
            }
        ));
    }
    shared_address(&seen).iter().for_each(output::warn);
    match json {
        true => output::print_json(&seen)?,
        false => output::print(text(&seen, args.all))?,
    }
    match trouble(&seen).filter(|_| args.wait) {
        Some(trouble) => bail!("after {} s, {trouble}", args.timeout),
        None => Ok(()),
    }
}

async fn silent_nodes(client: &Client, state: &ClusterState) -> Vec<NodeId> {
    let probes = state.nodes.iter().map(async |node| {
        let connected = Connection::<TokioNetwork>::connect(&node.address, client.options());
        let answer = timeout(PROBE_TIME, connected).await;
        (!answer.is_ok_and(|it| it.is_ok())).then_some(node.id)
    });
    join_all(probes).await.into_iter().flatten().collect()
}

/// As after a file has been copied from one node to another.
fn shared_address(state: &ClusterState) -> Option<String> {
    let mut owners = HashMap::new();
    let mut active = state.nodes.iter().filter(|it| it.state == Liveness::Active);
    active.find_map(|node| {
        let (address, first) = (printable(&node.address), owners.insert(&node.address, node.id)?);
        Some(format!(
            "nodes {first} and {} both advertise {address}, so one cannot be reached; give each its own \
             advertised.listeners",
            node.id
        ))
    })
}

/// Why it is not safe to stop a node now.
pub fn trouble(state: &ClusterState) -> Option<String> {
    let away = state.nodes.iter().find(|it| it.state != Liveness::Active);
    let partitions = state.partitions.iter();
    let sick = partitions.filter(|it| it.leader.is_none() || it.under_replicated);
    match (state.controller, away, sick.count()) {
        (None, ..) => Some("the cluster has no controller".to_owned()),
        (_, Some(node), _) => Some(format!("node {} is {}", node.id, name(node.state))),
        (.., 0) => shared_address(state),
        (.., sick) => Some(format!(
            "the cluster has {} offline or under-replicated",
            count(sick, "partition")
        )),
    }
}

fn name(state: Liveness) -> &'static str {
    match state {
        Liveness::Active => "ACTIVE",
        Liveness::Leaving => "LEAVING",
        Liveness::Fenced => "FENCED",
    }
}

fn text(state: &ClusterState, all: bool) -> String {
    let head = format!(
        "Cluster:     {}\nController:  {}\nVoters:      {}",
        printable(&state.cluster_id),
        or_dash(state.controller),
        ids(&state.voters)
    );
    [head, nodes(state), features(state), partitions(state, all)].join("\n\n")
}

fn nodes(state: &ClusterState) -> String {
    let rows = state.nodes.iter().map(|node| {
        let role = match node.id {
            id if state.controller == Some(id) => "controller",
            id if state.voters.contains(&id) => "voter",
            _ => "observer",
        };
        vec![
            node.id.to_string(),
            name(node.state).to_owned(),
            role.to_owned(),
            node.address.clone(),
            or_dash(node.rack.as_ref()),
            node.leaders.to_string(),
            node.replicas.to_string(),
        ]
    });
    let header = [
        "NODE", "STATE", "ROLE", "ADDRESS", "RACK", "LEADERS", "REPLICAS",
    ];
    table(&header, rows)
}

fn features(state: &ClusterState) -> String {
    let rows = highest_common(state).into_iter().map(|(name, highest)| {
        let level = state.features.get(name).copied().unwrap_or(0);
        vec![name.to_owned(), level.to_string(), highest.to_string()]
    });
    table(&["FEATURE", "LEVEL", "ALL-NODES-SUPPORT"], rows)
}

fn partitions(state: &ClusterState, all: bool) -> String {
    let those =
        |test: fn(&&PartitionReplicas) -> bool| state.partitions.iter().filter(test).count();
    let mut text = format!(
        "{}: {} offline, {} under-replicated, {} moving.",
        count(state.partition_count, "partition"),
        those(|it| it.leader.is_none()),
        those(|it| it.leader.is_some() && it.under_replicated),
        those(|it| it.moving.is_some()),
    );
    let mut listed = Vec::from_iter(&state.partitions);
    if !all {
        listed.sort_by_key(|it| (it.leader.is_some(), !it.under_min_isr, it.moving.is_none()));
        listed.truncate(SHOWN_PARTITIONS);
    }
    let rows = listed.iter().map(|it| {
        vec![
            it.topic.clone(),
            it.partition.to_string(),
            condition(it).to_owned(),
            or_dash(it.leader),
            ids(&it.replicas),
            ids(&it.in_sync_replicas),
            or_dash(it.moving.as_ref().map(|moving| ids(&moving.to))),
        ]
    });
    let header = [
        "TOPIC",
        "PARTITION",
        "STATE",
        "LEADER",
        "REPLICAS",
        "IN-SYNC",
        "MOVING-TO",
    ];
    if !listed.is_empty() {
        text += &format!("\n{}", table(&header, rows));
    }
    if let more @ 1.. = state.partitions.len() - listed.len() {
        text += &format!("\n... and {more} more; --all lists them.");
    }
    text
}

fn condition(partition: &PartitionReplicas) -> &'static str {
    match partition {
        it if it.leader.is_none() => "offline",
        it if it.under_min_isr => "under-min-isr",
        it if it.under_replicated => "under-replicated",
        it if it.moving.is_some() => "moving",
        _ => "ok",
    }
}

#[test]
fn two_active_nodes_with_one_address_are_trouble() {
    let node = |id| serde_json::json!({ "id": id, "state": "ACTIVE", "address": "a:1", "features": {}, "leaders": 0, "replicas": 0 });
    let state = serde_json::json!({ "clusterId": "c", "answeredBy": 1, "controller": 1, "voters": [1],
        "nodes": [node(1), node(2)], "features": {}, "partitionCount": 0, "partitions": [] });
    let mut state: ClusterState = serde_json::from_value(state).unwrap();
    assert!(
        trouble(&state)
            .unwrap()
            .starts_with("nodes 1 and 2 both advertise a:1")
    );
    state.nodes[1].address = "b:1".to_owned();
    assert_eq!(trouble(&state), None);
}
