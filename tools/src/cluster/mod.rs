//! `doppel cluster`: its arguments, and what its commands share.

pub mod describe;
mod elect;
mod features;
mod members;
mod reassign;
mod selection;
mod throttle;

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use doppel_net::admin::{ClusterState, DescribeNodes, NodeState};
use doppel_runtime::NodeId;
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::output::or_dash;
use crate::topic::retry::Retries;

pub const EXAMPLES: &str = "\
Examples:
  doppel cluster describe
  doppel cluster reassign --spread --replication-factor 3
  doppel cluster reassign --drain 2
  doppel cluster elect
  doppel cluster add-voter 4";

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Subcommand)]
pub enum ClusterCommand {
    Describe(describe::DescribeArgs),
    Reassign(reassign::ReassignArgs),
    Elect(elect::ElectArgs),
    /// Give a running node a vote in the metadata quorum
    #[command(after_help = "Examples:\n  doppel cluster add-voter 4")]
    AddVoter(OneNode),
    /// Take a node's vote away; it keeps its partitions
    #[command(after_help = "Examples:\n  doppel cluster remove-voter 2")]
    RemoveVoter(OneNode),
    /// Forget a node that is gone for good, once it has no replicas and no vote
    #[command(after_help = "\
Examples:
  doppel cluster reassign --drain 2
  doppel cluster remove-voter 2
  doppel cluster unregister 2")]
    Unregister(OneNode),
    Upgrade(features::UpgradeArgs),
}

#[derive(Debug, Args)]
pub struct OneNode {
    /// The node
    #[arg(value_name = "ID", value_parser = node_id)]
    node: NodeId,
}

pub async fn run(command: ClusterCommand, client: &mut Client, json: bool) -> Result<()> {
    match command {
        ClusterCommand::Describe(args) => describe::run(client, args, json).await,
        ClusterCommand::Reassign(args) => reassign::run(client, args, json).await,
        ClusterCommand::Elect(args) => elect::run(client, args, json).await,
        ClusterCommand::AddVoter(it) => members::add_voter(client, it.node, json).await,
        ClusterCommand::RemoveVoter(it) => members::remove_voter(client, it.node, json).await,
        ClusterCommand::Unregister(it) => members::unregister(client, it.node, json).await,
        ClusterCommand::Upgrade(args) => features::upgrade(client, args, json).await,
    }
}

pub fn node_id(text: &str) -> Result<NodeId, &'static str> {
    let id = text.trim().parse().ok().filter(|&id| id >= 0);
    id.map(NodeId).ok_or("a node's ID is a number from 0 up")
}

/// A node that is cut off knows only the past, so the others are asked too.
pub async fn state(client: &mut Client, all_partitions: bool) -> Result<ClusterState> {
    let request = DescribeNodes { all_partitions };
    let first = client.admin(&request).await?;
    if first.controller.is_some() {
        return Ok(first);
    }
    let others = first.nodes.iter().filter(|it| it.id != first.answered_by);
    let answers = others.map(async |node| {
        let state = client.admin_at(&node.address, &request).await?;
        ensure!(state.controller.is_some() && state.cluster_id == first.cluster_id);
        Ok((&node.address, state))
    });
    let found = {
        let answers = FuturesUnordered::from_iter(answers);
        pin!(answers.filter_map(async |answer| answer.ok()))
            .next()
            .await
    };
    if let Some((address, state)) = found {
        client.prefer(address);
        return Ok(state);
    }
    Ok(first)
}

/// For a command that changes something. It waits out an election.
async fn current_state(client: &mut Client, all_partitions: bool) -> Result<ClusterState> {
    const TRIES: usize = 3;
    for _ in 0..TRIES {
        let state = state(client, all_partitions).await?;
        if state.controller.is_some() {
            return Ok(state);
        }
    }
    Err(anyhow!(
        "the cluster has no controller, and nothing has changed. A majority of the voters must run; \
         `doppel cluster describe` shows them"
    ))
}

/// Looks at the cluster until `is_done`, through the loss of any node. Also gives the last state seen.
pub async fn watch(
    client: &mut Client,
    timeout: Option<Duration>,
    mut is_done: impl FnMut(&ClusterState) -> bool,
) -> Result<(bool, ClusterState)> {
    client.cluster().await?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut retries, mut pause) = (Retries::default(), FIRST_PAUSE);
    loop {
        let seen = match state(client, false).await {
            Ok(seen) => seen,
            Err(error) => {
                retries.pause_after(error).await?;
                continue;
            }
        };
        let is_done = seen.controller.is_some() && is_done(&seen);
        if is_done || deadline.is_some_and(|at| Instant::now() >= at) {
            return Ok((is_done, seen));
        }
        sleep(pause).await;
        (retries, pause) = (Retries::default(), LONGEST_PAUSE.min(pause * 5 / 4));
    }
}

fn known_node(state: &ClusterState, id: NodeId) -> Result<&NodeState> {
    state.node(id).ok_or_else(|| {
        let known = ids(&Vec::from_iter(state.nodes.iter().map(|it| it.id)));
        anyhow!("the cluster has no node {id}; its nodes are {known}")
    })
}

/// `1,2,3`, or a dash for none.
fn ids(nodes: &[NodeId]) -> String {
    let ids = Vec::from_iter(nodes.iter().map(ToString::to_string));
    or_dash((!ids.is_empty()).then(|| ids.join(",")))
}
