//! `cluster reassign`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args, value_parser};
use doppel_cluster::is_internal_topic;
use doppel_cluster::replica_plan::{Site, TooFewNodes, Wanted, plan};
use doppel_net::admin::{ClusterState, Liveness, PartitionReplicas};
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::NoReassignmentInProgress;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, TopicName};
use serde::Serialize;

use super::selection::{Selection, SelectionArgs};
use super::{current_state, elect, ids, known_node, node_id, throttle, watch};
use crate::client::Client;
use crate::output::{self, table};
use crate::progress;
use crate::topic::retry::Refused;
use crate::units::count;

const PLANS: [&str; 3] = ["spread", "replication_factor", "drain"];

/// Move replicas between nodes, and wait until they have caught up; clients keep working
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("aim").required(true).multiple(true))]
#[command(after_help = "\
Examples:
  doppel cluster reassign --spread --dry-run
  doppel cluster reassign --topics orders --replication-factor 3 --throttle 50000000
  doppel cluster reassign --drain 2
  doppel cluster reassign orders-0 orders-3 --to 3,1,2
  doppel cluster reassign --cancel")]
pub struct ReassignArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Even out the replicas and the preferred leaders over the active nodes and their racks
    #[arg(long, group = "aim")]
    spread: bool,
    /// Give each partition this many replicas; an internal topic gets fewer than it has only if it is named
    #[arg(long, group = "aim", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,
    /// Move the replicas off these nodes, which may be down
    #[arg(long, group = "aim", value_name = "ID[,...]")]
    #[arg(value_delimiter = ',', value_parser = node_id)]
    drain: Vec<NodeId>,
    /// Give the partitions just these replicas, the preferred leader first
    #[arg(long, group = "aim", value_name = "ID[,...]", requires = "selection")]
    #[arg(value_delimiter = ',', value_parser = node_id, conflicts_with_all = PLANS)]
    to: Vec<NodeId>,
    /// Undo the moves that are under way, and lift their throttle
    #[arg(long, group = "aim", conflicts_with_all = PLANS)]
    #[arg(conflicts_with_all = ["to", "throttle", "no_wait", "timeout"])]
    cancel: bool,
    /// Start nothing: wait for the moves that are under way, and then lift their throttle
    #[arg(long, group = "aim", conflicts_with_all = PLANS)]
    #[arg(conflicts_with_all = ["to", "cancel", "no_wait", "dry_run"])]
    wait: bool,
    /// The most bytes a second that each node sends, and takes, for the moves
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    throttle: Option<u64>,
    /// Only show what would move
    #[arg(long)]
    dry_run: bool,
    /// Return once the moves have begun
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// How long to wait; the moves go on afterwards [default: until they end]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
}

#[derive(Clone, Serialize)]
pub(super) struct Move {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) from: Vec<NodeId>,
    to: Vec<NodeId>,
}

impl Move {
    fn of(partition: &PartitionReplicas, to: &[NodeId]) -> Self {
        let moving = partition.moving.as_ref();
        Self {
            topic: partition.topic.clone(),
            partition: partition.partition,
            from: moving.map_or(&partition.replicas, |it| &it.from).clone(),
            to: to.to_vec(),
        }
    }

    fn under_way(partition: &PartitionReplicas) -> Option<Self> {
        Some(Self::of(partition, &partition.moving.as_ref()?.to))
    }

    pub(super) fn added(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|it| !self.from.contains(it))
    }

    fn key(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

fn key(partition: &PartitionReplicas) -> (&str, i32) {
    (&partition.topic, partition.partition)
}

pub async fn run(client: &mut Client, args: ReassignArgs, json: bool) -> Result<()> {
    let selection = args.selection.parse()?;
    let state = current_state(client, true).await?;
    let selected = selection.of(&state)?;
    let topics = || selected.iter().map(|it| it.topic.as_str());
    if args.cancel {
        let moves = Vec::from_iter(selected.iter().filter_map(|it| Move::under_way(it)));
        if !args.dry_run {
            submit(client, &moves, true).await?;
            let state = current_state(client, false).await?;
            throttle::lift(client, &state, topics()).await?;
        }
        let verb = if args.dry_run {
            "Would cancel these moves, and so keep the FROM replicas of"
        } else {
            "Cancelled these moves, and so kept the FROM replicas of"
        };
        return print(&moves, verb, "No partition is moving.", json);
    }

    // A repeat of a command whose moves are under way has the same ones, and waits for them.
    let targets = targets(&args, &selection, &state)?;
    let changed = targets.filter(|(it, to)| it.moving.is_some() || it.replicas != *to);
    let moves = Vec::from_iter(changed.map(|(it, to)| Move::of(it, &to)));
    let if_none = if args.wait {
        "No partition is moving."
    } else {
        "No partition needs to move."
    };
    warn_of_offline(&state, &moves);
    if args.dry_run {
        return print(&moves, "Would reassign", if_none, json);
    }
    if let Some(rate) = args.throttle.filter(|_| !moves.is_empty()) {
        let others = state.partitions.iter().filter(|it| !selection.covers(it));
        let all = others.filter_map(Move::under_way).chain(moves.clone());
        throttle::set(client, &state, &Vec::from_iter(all), rate).await?;
    }
    if !args.wait {
        submit(client, &moves, false).await?;
    }
    if args.no_wait {
        if args.throttle.is_some() && !moves.is_empty() {
            output::note("The throttle stays until `doppel cluster reassign --wait` lifts it.");
        }
        return print(&moves, "Began to reassign", if_none, json);
    }
    let after = finish(client, &moves, args.timeout).await?;
    if args.wait || args.throttle.is_some() {
        throttle::lift(client, &after, topics()).await?;
    }
    check_outcome(client, &after, &moves).await?;
    print(&moves, "Reassigned", if_none, json)
}

/// The replicas that each selected partition is to have.
fn targets<'a>(
    args: &ReassignArgs,
    selection: &Selection,
    state: &'a ClusterState,
) -> Result<impl Iterator<Item = (&'a PartitionReplicas, Vec<NodeId>)>> {
    for &id in &args.to {
        known_node(state, id)?;
    }
    for &id in &args.drain {
        if !state.partitions.iter().any(|it| it.replicas.contains(&id)) {
            known_node(state, id)?;
        }
    }
    let named = BTreeSet::from_iter(&args.to).len();
    ensure!(named == args.to.len(), "--to names a node twice");
    let sites = BTreeMap::from_iter(state.nodes.iter().map(|node| {
        let is_drained = args.drain.contains(&node.id);
        let site = Site {
            rack: node.rack.as_deref(),
            is_open: node.state == Liveness::Active && !is_drained,
            is_drained,
        };
        (node.id, site)
    }));
    let remaining = sites.values().filter(|it| !it.is_drained).count();
    let factor = |it: &PartitionReplicas| match args.replication_factor {
        Some(factor) if !is_internal_topic(&it.topic) || selection.names(it) => factor.into(),
        factor if is_internal_topic(&it.topic) => {
            let factor = it.target().len().max(factor.unwrap_or(1).into());
            factor.min(remaining).max(1)
        }
        _ => it.target().len(),
    };
    let plans = args.to.is_empty() && !args.wait;
    let mut wanted = Vec::from_iter(state.partitions.iter().map(|it| {
        Wanted {
            topic: &it.topic,
            replicas: if args.to.is_empty() {
                it.target()
            } else {
                &args.to
            }
            .to_vec(),
            in_sync: &it.in_sync_replicas,
            factor: (plans && selection.covers(it)).then(|| factor(it)),
        }
    }));
    plan(&sites, &mut wanted, args.spread).map_err(|few| {
        let TooFewNodes {
            topic,
            factor,
            nodes,
        } = few;
        anyhow!(
            "topic {topic} needs {} for its replicas, and the active ones that it may use are \
             {nodes}; add or start a node, or give a lower --replication-factor",
            count(factor, "node")
        )
    })?;
    let targets = (state.partitions.iter()).zip(wanted.into_iter().map(|it| it.replicas));
    Ok(targets.filter(|(it, _)| selection.covers(it)))
}

fn warn_of_offline(state: &ClusterState, moves: &[Move]) {
    let offline = state.partitions.iter().filter(|it| it.leader.is_none());
    let offline = BTreeSet::from_iter(offline.map(key));
    if let Some(Move {
        topic, partition, ..
    }) = moves.iter().find(|it| offline.contains(&it.key()))
    {
        output::warn(format_args!(
            "{topic}-{partition} is offline, and moves only once it has a leader. If its nodes are gone \
             for good, `doppel cluster elect {topic}-{partition} --unclean` gives up its records"
        ));
    }
}

async fn submit(client: &mut Client, moves: &[Move], cancels: bool) -> Result<()> {
    let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| {
        let partitions = moves.iter().map(|it| {
            let replicas = it.to.iter().map(|id| BrokerId(id.0)).collect();
            ReassignablePartition::default()
                .with_partition_index(it.partition)
                .with_replicas((!cancels).then_some(replicas))
        });
        ReassignableTopic::default()
            .with_name(TopicName(moves[0].topic.clone().into()))
            .with_partitions(partitions.collect())
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(topics.collect())
        .with_timeout_ms(client.broker_timeout_ms());
    let submitted = client.persist(async |connection| {
        let response = connection.call(&request).await?;
        Refused::check(response.error_code, response.error_message.as_deref())?;
        for topic in &response.responses {
            // A move may end just before its cancellation.
            let answers = topic.partitions.iter();
            for it in answers.filter(|it| it.error_code != NoReassignmentInProgress.code()) {
                Refused::check(it.error_code, it.error_message.as_deref()).with_context(|| {
                    let (topic, index) = (&topic.name.0, it.partition_index);
                    format!("{topic}-{index} is unchanged, though others may not be")
                })?;
            }
        }
        Ok(())
    });
    submitted.await
}

/// Waits until none of them moves, and gives the state of all partitions.
async fn finish(client: &mut Client, moves: &[Move], timeout: Option<u32>) -> Result<ClusterState> {
    let ours = BTreeSet::from_iter(moves.iter().map(Move::key));
    let left = |state: &ClusterState| {
        let moving = state.partitions.iter().filter(|it| it.moving.is_some());
        moving.filter(|it| ours.contains(&key(it))).count()
    };
    let bar = progress::partitions("reassigning".to_owned(), moves.len());
    let limit = timeout.map(|seconds| Duration::from_secs(seconds.into()));
    let (is_done, seen) = watch(client, limit, |state| {
        bar.set_position((moves.len() - left(state)) as u64);
        left(state) == 0
    })
    .await?;
    if !is_done {
        bail!(
            "after {} s, {} of {} still moving, and will go on. `doppel cluster describe` shows them, \
             and `doppel cluster reassign` takes --wait or --cancel",
            timeout.unwrap_or_default(),
            left(&seen),
            count(moves.len(), "partition") + if left(&seen) == 1 { " is" } else { " are" }
        );
    }
    current_state(client, true).await
}

/// Also hands the partitions to their new preferred leaders, as far as those can take them.
async fn check_outcome(client: &mut Client, state: &ClusterState, moves: &[Move]) -> Result<()> {
    let asked = HashMap::<_, _>::from_iter(moves.iter().map(|it| (it.key(), &it.to)));
    let moved = state.partitions.iter();
    let moved = Vec::from_iter(moved.filter(|it| asked.contains_key(&key(it))));
    if let Some(other) = moved.iter().find(|it| it.replicas != *asked[&key(it)]) {
        bail!(
            "the move of {}-{} was cancelled or changed meanwhile, and its replicas are {}",
            other.topic,
            other.partition,
            ids(&other.replicas)
        );
    }
    elect::hold(client, &mut elect::needed(state, moved, false), false).await
}

fn print(moves: &[Move], verb: &str, if_none: &str, json: bool) -> Result<()> {
    if json {
        return output::print_json(&moves);
    } else if moves.is_empty() {
        return output::print(if_none);
    }
    let rows = moves.iter().map(|it| {
        let partition = it.partition.to_string();
        vec![it.topic.clone(), partition, ids(&it.from), ids(&it.to)]
    });
    output::print(format_args!(
        "{verb} {}:\n{}",
        count(moves.len(), "partition"),
        table(&["TOPIC", "PARTITION", "FROM", "TO"], rows)
    ))
}
