//! Gives the node's new replicas their places, and keeps the places in a file.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Delta, Placement, SavedPlacement, ShardRates, Topic, Weighed};
use doppel_runtime::{ControlDisk, Gone, Network, PartitionId, TokioNetwork};
use doppel_storage::{read_file, replace_file};
use tokio::sync::{Mutex, RwLock};

use crate::node::Node;

const FILE: &str = "placement.json";
/// Weighing and saving both take time for every partition, and topics may come by the thousand.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Placer {
    node: Arc<Node>,
    path: PathBuf,
    /// Taken by the first delta, which holds all that the node started with.
    saved: RefCell<SavedPlacement>,
    rates: RefCell<Option<(Instant, ShardRates)>>,
    is_unsaved: Cell<bool>,
    saving: Mutex<()>,
    /// One move at a time.
    pub(super) moving: Mutex<()>,
    /// Written while partitions change hands, and read by whoever needs each on exactly one shard.
    pub(super) settled: RwLock<()>,
}

impl Placer {
    pub(super) async fn load(node: Arc<Node>) -> Rc<Self> {
        let path = node.folders.main.join(FILE);
        let saved = match read_file(&ControlDisk, &path).await {
            Ok(Some(file)) => SavedPlacement::parse(&file, node.shards.len()),
            Ok(None) => Ok(SavedPlacement::default()),
            Err(error) => Err(format!("it cannot be read ({error})")),
        };
        let saved = saved.unwrap_or_else(|cause| {
            tracing::info!(
                "dealing all partitions to the shards afresh, and not as {path:?} says: {cause}"
            );
            SavedPlacement::default()
        });
        Rc::new(Self {
            node,
            path,
            saved: RefCell::new(saved),
            rates: RefCell::default(),
            is_unsaved: Cell::new(false),
            saving: Mutex::default(),
            moving: Mutex::default(),
            settled: RwLock::default(),
        })
    }

    /// Brings the placement in line with a delta, before the shards see it.
    pub(super) async fn follow(self: &Rc<Self>, delta: &Delta) -> Result<(), Gone> {
        let (saved, mut placement) = (
            self.saved.take(),
            Placement::clone(&self.node.placement.load()),
        );
        let mut unplaced = Vec::new();
        for &id in &delta.topics {
            let Some(topic) = delta.image.topic_by_id(id) else {
                placement.remove(id);
                self.save_soon();
                continue;
            };
            let held = |index| delta.image.holds(self.node.id(), topic, index);
            let (indexes, has_lost_some) = placement.keep_only(topic, held);
            if has_lost_some {
                self.save_soon();
            }
            if !indexes.is_empty() {
                unplaced.push((&**topic, indexes));
            }
        }
        if !unplaced.is_empty() {
            let (weighed_at, mut rates) = match self.rates.take() {
                Some((at, rates)) if at.elapsed() < INTERVAL => (at, rates),
                _ => (
                    Instant::now(),
                    ShardRates::new(self.node.shards.len(), &self.weigh().await?),
                ),
            };
            let known = |topic: &Topic, index| {
                let shard = saved.shard_of(PartitionId {
                    topic: topic.id,
                    index,
                });
                (shard, self.node.folders.folder_of(&topic.name, index))
            };
            placement.extend(&unplaced, &mut rates, known);
            self.rates.replace(Some((weighed_at, rates)));
            self.save_soon();
        }
        self.node.placement.store(Arc::new(placement));
        Ok(())
    }

    pub(super) async fn weigh(&self) -> Result<Vec<Weighed>, Gone> {
        let _settled = self.settled.read().await;
        Ok(self
            .node
            .on_shards(async |shard| shard.weigh())
            .await?
            .concat())
    }

    pub(super) async fn save(&self) -> io::Result<()> {
        let _turn = self.saving.lock().await;
        self.is_unsaved.set(false);
        // The loads that were last weighed are out of date too.
        self.rates.take();
        let file = self.node.placement.load().save();
        replace_file(&ControlDisk, &self.path, &file).await
    }

    pub(crate) async fn save_if_changed(&self) {
        drop(self.saving.lock().await);
        if self.is_unsaved.get()
            && let Err(error) = self.save().await
        {
            tracing::warn!(
                "cannot write {:?}, so new partitions may have other shards after a restart: {error}",
                self.path
            );
        }
    }

    fn save_soon(self: &Rc<Self>) {
        if !self.is_unsaved.replace(true) {
            let placer = self.clone();
            tokio::task::spawn_local(async move {
                TokioNetwork::sleep(INTERVAL).await;
                placer.save_if_changed().await;
            });
        }
    }
}
