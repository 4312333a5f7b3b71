//! All that one scrape shows.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Image, TopicSettings};
use doppel_mirror::{Contact, MirrorFigures};
use doppel_replica::fetcher::FetchFigures;
use doppel_runtime::limits::SHARD_ANSWER_MS;
use doppel_runtime::{FileSystem, NodeId, now_ms};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::api::TrafficFigures;
use crate::control::Control;
use crate::node::Node;
use crate::shard::figures::{ShardFigures, Work};

pub(super) struct Reading {
    pub(super) node: Arc<Node>,
    pub(super) image: Image,
    pub(super) at_ms: i64,
    pub(super) is_ready: bool,
    pub(super) controller: Option<NodeId>,
    /// Their mirrors and their traffic have been taken out, and summed below.
    pub(super) shards: Vec<ShardFigures>,
    pub(super) mirrors: Vec<(String, MirrorFigures, Contact)>,
    pub(super) traffic: TrafficFigures,
    pub(super) following: FetchFigures,
    pub(super) partitions: PartitionCounts,
    /// For each data folder whose disk answers.
    pub(super) disks: Vec<(String, FileSystem)>,
}

/// Of those that this node leads, but for `offline`, which counts the whole cluster's.
#[derive(Default)]
pub(super) struct PartitionCounts {
    pub(super) led: usize,
    pub(super) under_replicated: usize,
    pub(super) under_min_isr: usize,
    pub(super) reassigning: usize,
    pub(super) offline: usize,
}

/// Takes the mirrors' figures out of the shards', and sums them by mirror.
pub(crate) fn sum_mirrors<'a>(
    shards: impl Iterator<Item = &'a mut Work>,
) -> BTreeMap<String, MirrorFigures> {
    let mut sums = BTreeMap::<String, MirrorFigures>::new();
    for (name, figures) in shards.flat_map(|work| take(&mut work.mirrors)) {
        *sums.entry(name).or_default() += figures;
    }
    sums
}

impl Reading {
    pub(super) async fn take(control: &Control, is_ready: bool) -> Result<Self, String> {
        let node = control.controller.node.clone();
        let lists = (node.settings.http.as_ref()).is_some_and(|it| it.has_partition_metrics);
        let mut shards = (control.ask_shards(async move |it| it.figures(lists).await)).await?;
        let (mut traffic, mut following) = (TrafficFigures::default(), FetchFigures::default());
        for shard in &mut shards {
            traffic += take(&mut shard.traffic);
            following += shard.following;
        }
        let mirrors = sum_mirrors(shards.iter_mut().map(|it| &mut it.work)).into_iter();
        let mirrors = Vec::from_iter(mirrors.map(|(name, figures)| {
            let contact = control.mirrors.contact(&name);
            (name, figures, contact)
        }));
        let image = control.controller.image();
        Ok(Self {
            at_ms: now_ms(),
            is_ready,
            controller: control.controller.active_controller(),
            partitions: count_partitions(&node, &image),
            disks: disks(&node).await,
            shards,
            mirrors,
            traffic,
            following,
            image,
            node,
        })
    }
}

fn count_partitions(node: &Node, image: &Image) -> PartitionCounts {
    let mut counts = PartitionCounts::default();
    let settings = LazyCell::new(|| node.settings.under(image));
    for topic in image.topics() {
        let min_isr =
            LazyCell::new(|| TopicSettings::resolve(&settings, &topic.configs).min_insync_replicas);
        for partition in &topic.partitions {
            counts.offline += usize::from(partition.leader == NodeId::NONE);
            if partition.leader == node.id() {
                counts.led += 1;
                counts.under_replicated += usize::from(partition.is_under_replicated());
                counts.under_min_isr += usize::from(partition.is_under_min_isr(|| *min_isr));
                counts.reassigning += usize::from(partition.reassignment.is_some());
            }
        }
    }
    counts
}

async fn disks(node: &Node) -> Vec<(String, FileSystem)> {
    let folders = node.folders.clone();
    let asked = spawn_blocking(move || {
        let each = folders
            .paths
            .iter()
            .filter_map(|path| Some((path.display().to_string(), FileSystem::under(path).ok()?)));
        each.collect()
    });
    let answer = timeout(Duration::from_millis(SHARD_ANSWER_MS), asked).await;
    answer.ok().and_then(Result::ok).unwrap_or_default()
}
