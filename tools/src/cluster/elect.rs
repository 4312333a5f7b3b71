//! `cluster elect`.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use clap::Args;
use doppel_net::admin::{ClusterState, Liveness, PartitionReplicas};
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::ElectionNotNeeded;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{ElectLeadersRequest, TopicName};
use serde::Serialize;

use super::current_state;
use super::selection::SelectionArgs;
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::topic::retry::Refused;
use crate::units::count;

/// Give each partition back to its preferred leader, the first of its replicas
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel cluster elect
  doppel cluster elect --topics 'orders,payments-.*' --dry-run
  doppel cluster elect orders-3 --unclean")]
pub struct ElectArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Instead, give offline partitions to any live replica; records that it lacks are lost
    #[arg(long, requires = "selection")]
    unclean: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
pub(super) struct Election {
    topic: String,
    partition: i32,
    from: Option<NodeId>,
    /// `None` where it fails.
    to: Option<NodeId>,
    error: Option<String>,
}

pub async fn run(client: &mut Client, args: ElectArgs, json: bool) -> Result<()> {
    let selection = args.selection.parse()?;
    let state = current_state(client, true).await?;
    let mut elections = needed(&state, selection.of(&state)?, args.unclean);
    if !args.dry_run {
        hold(client, &mut elections, args.unclean).await?;
    }
    let (won, lost): (Vec<_>, Vec<_>) = elections.iter().partition(|it| it.error.is_none());
    if json {
        output::print_json(&elections)?;
    } else if elections.is_empty() {
        output::print(match args.unclean {
            true => "Every partition has a leader already.",
            false => "Every partition has its preferred leader already.",
        })?;
    } else if !won.is_empty() {
        let rows = won.iter().map(|it| {
            let partition = it.partition.to_string();
            vec![
                it.topic.clone(),
                partition,
                or_dash(it.from),
                or_dash(it.to),
            ]
        });
        output::print(format_args!(
            "{} {}:\n{}",
            if args.dry_run {
                "Would elect"
            } else {
                "Elected"
            },
            count(won.len(), "leader"),
            table(&["TOPIC", "PARTITION", "FROM", "TO"], rows)
        ))?;
    }
    if let Some(first) = lost.first() {
        bail!(
            "no election is possible in {}. {}-{}: {}",
            count(lost.len(), "partition"),
            first.topic,
            first.partition,
            or_dash(first.error.as_ref())
        );
    }
    Ok(())
}

pub(super) fn needed(
    state: &ClusterState,
    partitions: Vec<&PartitionReplicas>,
    unclean: bool,
) -> Vec<Election> {
    let is_active = |id: &NodeId| (state.node(*id)).is_some_and(|it| it.state == Liveness::Active);
    let election = |partition: &PartitionReplicas| {
        let preferred = *partition.replicas.first()?;
        let winner = match partition.leader {
            Some(leader) if unclean || leader == preferred => return None,
            None if unclean => partition.unclean_successor.ok_or_else(|| {
                "every replica that has kept its data is down; start one of their nodes, or reassign the \
                 partition away from them"
                    .to_owned()
            }),
            None => Err("it is offline; start a node that is in sync for it, or give up the records that \
                         the other replicas lack with --unclean"
                .to_owned()),
            _ if is_active(&preferred) && partition.in_sync_replicas.contains(&preferred) => {
                Ok(preferred)
            }
            _ => Err(format!(
                "its preferred leader, node {preferred}, is down or not in sync; `doppel cluster \
                 describe --wait` waits for it"
            )),
        };
        Some(Election {
            topic: partition.topic.clone(),
            partition: partition.partition,
            from: partition.leader,
            to: winner.as_ref().ok().copied(),
            error: winner.err(),
        })
    };
    partitions.into_iter().filter_map(election).collect()
}

/// Holds those that can be won, and notes each refusal.
pub(super) async fn hold(
    client: &mut Client,
    elections: &mut [Election],
    unclean: bool,
) -> Result<()> {
    let mut by_topic = BTreeMap::<&str, Vec<i32>>::new();
    for election in elections.iter().filter(|it| it.error.is_none()) {
        (by_topic.entry(&election.topic).or_default()).push(election.partition);
    }
    if by_topic.is_empty() {
        return Ok(());
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        TopicPartitions::default()
            .with_topic(TopicName(name.to_owned().into()))
            .with_partitions(partitions)
    });
    let request = ElectLeadersRequest::default()
        .with_election_type(unclean.into())
        .with_topic_partitions(Some(topics.collect()))
        .with_timeout_ms(client.broker_timeout_ms());
    let refusals = client.persist(async |connection| {
        let response = connection.call(&request).await?;
        let mut refusals = HashMap::new();
        for topic in response.replica_election_results {
            // The controller may have got there first.
            let results = topic.partition_result.iter();
            for it in results.filter(|it| it.error_code != ElectionNotNeeded.code()) {
                match Refused::check(it.error_code, it.error_message.as_deref()) {
                    Ok(()) => {}
                    Err(refused) if refused.is_time_out() => return Err(refused.into()),
                    Err(refused) => {
                        _ = refusals.insert((topic.topic.to_string(), it.partition_id), refused)
                    }
                }
            }
        }
        Refused::check(response.error_code, None)?;
        Ok(refusals)
    });
    let refusals = refusals.await.context("cannot elect leaders")?;
    for election in elections {
        if let Some(refused) = refusals.get(&(election.topic.clone(), election.partition)) {
            (election.to, election.error) = (None, Some(refused.to_string()));
        }
    }
    Ok(())
}
