//! The demo's `doppel mirror` and `doppel cluster` commands, each with its wait and without its output.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use doppel_net::admin::{
    AdminRequest, ClusterState, CreateMirror, DescribeMirrors, PartitionState, ReverseMirror,
    ReverseStep, StartMirror, TopicsChanged,
};
use doppel_runtime::NodeId;

use super::orders::{GROUP, Orders, RECORD_BYTES, TOPIC};
use crate::client::Client;
use crate::cluster::{self, describe::trouble};
use crate::group::offsets::{self, Offsets};
use crate::mirror::swap::reverse::is_passing;
use crate::mirror::wait::Goal;
use crate::progress;
use crate::topic::route::Route;
use crate::units::count;

/// How long a step may go without progress.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_PAUSE: Duration = Duration::from_millis(20);

/// Creates a mirror, and gives the request that starts it.
pub async fn create(client: &mut Client, name: &str, source: &str) -> Result<StartMirror> {
    let request = CreateMirror {
        name: name.to_owned(),
        config: [("bootstrap.servers".to_owned(), source.to_owned())].into(),
    };
    client.admin(&request).await?;
    Ok(StartMirror {
        name: request.name,
        topics: Some(TOPIC.to_owned()),
        ..StartMirror::default()
    })
}

/// Sends a request, and waits until the mirror's partitions are in `state`.
pub async fn change(
    client: &mut Client,
    name: &str,
    request: &impl AdminRequest<Response = TopicsChanged>,
    state: PartitionState,
) -> Result<TopicsChanged> {
    let changed = accepted(client.admin(request).await?)?;
    let goal = Goal::new(name, &changed.topics, state);
    goal.wait(client, (Instant::now() + PATIENCE).into())
        .await?;
    Ok(changed)
}

fn accepted(changed: TopicsChanged) -> Result<TopicsChanged> {
    if let Some(refusal) = changed.refused.first() {
        bail!("refused {}: {}", refusal.topic, refusal.reason);
    }
    Ok(changed)
}

/// Returns the time from `start` until the standby holds every record.
pub async fn copy(client: &mut Client, start: &StartMirror, orders: Orders) -> Result<Duration> {
    let began = Instant::now();
    let bar = progress::bytes(orders.bytes());
    accepted(client.admin(start).await?)?;
    let (mut mirrored, mut moved_at) = (0, began);
    loop {
        let partitions = client.admin(&DescribeMirrors::default()).await?.partitions;
        let ends = partitions
            .iter()
            .filter_map(|partition| partition.destination_offset);
        let records: u64 = ends.map(|end| end.0 as u64).sum();
        if records >= orders.records() {
            return Ok(began.elapsed());
        }
        if records > mirrored {
            (mirrored, moved_at) = (records, Instant::now());
            bar.set_position(records * RECORD_BYTES as u64);
        }
        let failed = partitions
            .iter()
            .any(|it| it.state == PartitionState::Failed);
        if failed || moved_at.elapsed() > PATIENCE {
            let cause = partitions.iter().find_map(|it| it.error_message.as_deref());
            let cause = cause.unwrap_or("it reports no error");
            bail!(
                "the mirror is stuck after {}: {cause}",
                count(mirrored, "record")
            );
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}

/// Waits until the mirror has brought the group's positions.
pub async fn wait_for_positions(client: &mut Client, positions: &Offsets) -> Result<()> {
    let began = Instant::now();
    while offsets::fetch(client, GROUP).await? != *positions {
        ensure!(
            began.elapsed() < PATIENCE,
            "the positions of group {GROUP} were not mirrored"
        );
        tokio::time::sleep(POLL_PAUSE).await;
    }
    Ok(())
}

/// Waits until they are all active, with their replicas in sync.
pub async fn wait_for_all_nodes(address: &str, nodes: usize) -> Result<()> {
    let is_whole = |it: &ClusterState| it.nodes.len() == nodes && trouble(it).is_none();
    let (is_done, seen) =
        cluster::watch(&mut Client::at(address), Some(PATIENCE), is_whole).await?;
    let cause = trouble(&seen).unwrap_or_else(|| "a node has not joined".to_owned());
    ensure!(is_done, "the cluster is not whole: {cause}");
    Ok(())
}

/// Waits until a dead node's partitions have other leaders, and gives that of the topic's first.
pub async fn wait_for_successor(client: &mut Client, dead: NodeId) -> Result<NodeId> {
    let leads_nothing = |it: &ClusterState| it.node(dead).is_some_and(|node| node.leaders == 0);
    let (is_done, _) = cluster::watch(client, Some(PATIENCE), leads_nothing).await?;
    ensure!(is_done, "no node has taken the place of node {dead}");
    Route::find(client, TOPIC).await?.leader(0)
}

pub async fn reverse(client: &mut Client, name: &str) -> Result<()> {
    let mut request = ReverseMirror {
        name: name.to_owned(),
        topics: None,
        address: None,
        opposite: None,
        dry_run: false,
        follow: false,
    };
    let began = Instant::now();
    loop {
        let cause = match client.admin(&request).await {
            Ok(reversed) if reversed.step == ReverseStep::Done => return Ok(()),
            Ok(reversed) => {
                request.follow = true;
                let cause = reversed.obstacles.into_iter().next();
                cause.map_or_else(|| "it reports no obstacle".to_owned(), |it| it.message)
            }
            Err(error) if is_passing(&error) => error.to_string(),
            Err(error) => return Err(error),
        };
        ensure!(began.elapsed() < PATIENCE, "reverse is stuck: {cause}");
        tokio::time::sleep(POLL_PAUSE).await;
    }
}
