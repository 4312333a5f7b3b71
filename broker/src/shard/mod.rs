//! A shard: its thread, and the partitions that it owns outright.

mod apply;
mod cleaner;
pub(crate) mod commit;
pub(crate) mod figures;
mod follower_host;
pub(crate) mod groups;
mod handover;
mod host;
pub(crate) mod hosting;
mod internal_topics;
mod leading;
mod mirror_host;
mod outbox;
mod removal;
mod replay;
mod roles;
pub(crate) mod scrub;
pub(crate) mod shares;
pub(crate) mod state_calls;
mod state_log;
pub(crate) mod transactions;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Image, NodeSettings, Weighed};
use doppel_mirror::ShardMirrors;
use doppel_net::admin::ShardLoad;
use doppel_replica::{Followers, Partition, Refused};
use doppel_runtime::{
    Disk, Gone, Inbox, Network, PartitionId, Pool, ShardDisk, ShardId, ShardNetwork, ShardOptions,
    Signal, StartError, TopicId, run_shard, set_short_turns, spawn,
};
use doppel_storage::{LiveWrites, StorageError, Store, StoreOptions};
use futures::future::join_all;
use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

use self::cleaner::Cleaner;
use self::follower_host::ShardOfNode;
use self::groups::ShardGroups;
use self::handover::Door;
use self::leading::Leading;
use self::mirror_host::MirrorHost;
use self::removal::StalledRemoval;
use self::roles::Roles;
use self::scrub::Scrubber;
use self::shares::ShardShares;
use self::state_log::StateLogs;
use self::transactions::ShardTransactions;
use crate::ServeError;
use crate::api::{Traffic, Unsent};
use crate::node::Node;

/// Appends that nobody waits for are synced this often. A disk may hold up its writes during a sync,
/// so several short ones disturb less than one long one.
const SYNC_INTERVAL: Duration = Duration::from_millis(100);
const SYNCS_A_TICK: u32 = 5;
const TICKS_A_MIRROR_TICK: u64 = 10;

pub(crate) struct ShardPlan {
    pub(crate) id: ShardId,
    pub(crate) cpu: Option<usize>,
    pub(crate) node: Arc<Node>,
    /// For each data folder.
    pub(crate) live_writes: Vec<LiveWrites>,
    /// For the logs in each folder.
    pub(crate) descriptors: usize,
}

pub(crate) struct Shard {
    pub(crate) node: Arc<Node>,
    pub(crate) mirrors: ShardMirrors,
    pub(crate) unsent: Unsent,
    pub(crate) traffic: Traffic,
    id: ShardId,
    cpu: Option<usize>,
    /// One for each data folder, so that a full or failed disk stops only its own partitions.
    stores: Vec<Rc<Store>>,
    pool: Rc<Pool>,
    door: Door,
    image: Rc<RefCell<Image>>,
    settings: RefCell<Arc<NodeSettings>>,
    partitions: RefCell<BTreeMap<PartitionId, Rc<Partition>>>,
    /// Those whose recovery has found damage.
    damaged: RefCell<HashSet<PartitionId>>,
    /// Held while logs are opened, by a delta or by a repair. It says whether the shard has closed.
    opening: Mutex<bool>,
    roles: Roles,
    followers: Followers,
    stalled_removal: StalledRemoval,
    state_logs: StateLogs,
    groups: ShardGroups,
    shares: ShardShares,
    transactions: ShardTransactions,
    cleaner: Cleaner,
    scrubber: Scrubber,
    leading: Leading,
    /// Whether the partitions that the node started with have been opened.
    opened: Cell<bool>,
    on_opened: Signal,
}

/// Starts a shard's thread, and waits until it takes calls.
pub(crate) async fn start(plan: ShardPlan, inbox: Inbox<Shard>) -> Result<(), ServeError> {
    let (report, mut started) = tokio::sync::mpsc::channel::<Result<(), StartError>>(1);
    let options = ShardOptions {
        cpu: plan.cpu,
        pool_bytes: plan.node.settings.shard_memory_bytes,
    };
    let thread = std::thread::Builder::new().name(format!("shard-{}", plan.id));
    let run = move || {
        let ended = run_shard(options, async {
            let shard = Shard::new(plan, Rc::new(ShardDisk));
            spawn(shard.clone().tick());
            spawn(shard.clone().clean());
            spawn(shard.clone().scrub());
            let _ = report.try_send(Ok(()));
            inbox.serve(&shard, spawn).await;
        });
        let _ = report.try_send(ended);
    };
    thread.spawn(run).map_err(ServeError::System)?;
    Ok(started.recv().await.ok_or(Gone)??)
}

impl Shard {
    fn new(plan: ShardPlan, disk: Rc<dyn Disk>) -> Rc<Self> {
        let settings = plan.node.settings.clone();
        let (folders, pool) = (&plan.node.folders, Pool::new(settings.shard_memory_bytes));
        let stores = Vec::from_iter(folders.paths.iter().zip(plan.live_writes).map(
            |(root, live_writes)| {
                Store::start(StoreOptions {
                    disk: disk.clone(),
                    root: root.clone(),
                    synced_points: folders.synced_points.clone(),
                    shard: plan.id,
                    pool: pool.clone(),
                    descriptors: plan.descriptors,
                    write_queue_bytes: settings.shard_write_queue_bytes,
                    live_writes,
                })
            },
        ));
        let image = Rc::<RefCell<Image>>::default();
        let host = MirrorHost::new(plan.node.clone(), image.clone());
        Rc::new(Self {
            settings: RefCell::new(settings.clone()),
            followers: Followers::new(
                ShardOfNode(plan.id, plan.node.clone()),
                settings.clone(),
                plan.id,
            ),
            mirrors: ShardMirrors::new(host, settings, plan.id),
            unsent: Unsent::default(),
            traffic: Traffic::default(),
            node: plan.node,
            id: plan.id,
            cpu: plan.cpu,
            stores,
            pool,
            door: Door::default(),
            image,
            partitions: RefCell::default(),
            damaged: RefCell::default(),
            opening: Mutex::default(),
            roles: Roles::default(),
            stalled_removal: StalledRemoval::default(),
            state_logs: StateLogs::default(),
            groups: ShardGroups::default(),
            shares: ShardShares::default(),
            transactions: ShardTransactions::default(),
            cleaner: Cleaner::default(),
            scrubber: Scrubber::default(),
            leading: Leading::default(),
            opened: Cell::new(false),
            on_opened: Signal::default(),
        })
    }

    pub(crate) fn image(&self) -> Image {
        self.image.borrow().clone()
    }

    /// For a quick look, without the cost of a clone.
    pub(crate) fn with_image<R>(&self, look: impl FnOnce(&Image) -> R) -> R {
        look(&self.image.borrow())
    }

    /// The node's settings, under those that have been changed at run time.
    pub(crate) fn settings(&self) -> Arc<NodeSettings> {
        self.settings.borrow().clone()
    }

    /// A partition that this node leads.
    pub(crate) fn partition(&self, id: PartitionId) -> Result<Rc<Partition>, Refused> {
        let partition = self.replica(id)?;
        partition.check_leads().map(|()| partition)
    }

    /// In any role. Another shard may learn of a partition a moment before its owner has opened it.
    pub(crate) fn replica(&self, id: PartitionId) -> Result<Rc<Partition>, Refused> {
        let found = self.partitions.borrow().get(&id).cloned();
        found.ok_or_else(|| {
            Refused::new(
                ResponseError::NotLeaderOrFollower,
                "this node does not hold the partition, or has not opened it yet; try again",
            )
        })
    }

    /// The totals, and the partitions that they are summed from.
    pub(crate) fn load(&self) -> (ShardLoad, Vec<Weighed>) {
        let weighed = self.weigh();
        let load = ShardLoad {
            shard: self.id,
            cpu: self.cpu,
            partitions: weighed.len(),
            bytes_per_sec: weighed.iter().map(|it| it.bytes_per_sec).sum(),
            mirrored_bytes: self.mirrors.mirrored_bytes(),
            copied_bytes: self.copied_bytes(),
            pool_bytes: self.pool.capacity(),
            pool_peak_bytes: self.pool.peak(),
        };
        (load, weighed)
    }

    /// The shard's partitions, without those that it has opened for a move under way.
    pub(crate) fn weigh(&self) -> Vec<Weighed> {
        let (now, placement) = (Instant::now(), self.node.placement.load());
        let partitions = self.partitions.borrow();
        let is_here = |id| placement.of(id).is_some_and(|place| place.shard == self.id);
        let weigh = |partition: &Rc<Partition>| Weighed {
            partition: partition.id,
            shard: self.id,
            bytes_per_sec: partition.traffic.bytes_per_sec(now),
        };
        partitions
            .values()
            .filter(|it| is_here(it.id))
            .map(weigh)
            .collect()
    }

    pub(crate) fn check_disk(&self) -> Result<(), StorageError> {
        self.stores.iter().try_for_each(|store| store.check())
    }

    /// Ends all writes, and leaves every log whole in its own files.
    pub(crate) async fn close(&self) -> Result<(), StorageError> {
        *self.opening.lock().await = true;
        self.stop_following();
        let partitions = Vec::from_iter(self.partitions.borrow().values().cloned());
        close_to_writes(&partitions).await;
        let closed = join_all(self.stores.iter().map(|store| store.close())).await;
        closed.into_iter().collect()
    }

    fn partitions_of(&self, topic: TopicId) -> Vec<Rc<Partition>> {
        let all = PartitionId { topic, index: 0 }..=PartitionId {
            topic,
            index: i32::MAX,
        };
        let partitions = self.partitions.borrow();
        partitions
            .range(all)
            .map(|(_, partition)| partition.clone())
            .collect()
    }

    async fn tick(self: Rc<Self>) {
        for tick in 1u64.. {
            for _ in 0..SYNCS_A_TICK {
                ShardNetwork::sleep(SYNC_INTERVAL).await;
                self.stores.iter().for_each(Store::sync_appended);
                self.poll_groups();
                self.poll_transactions();
                self.poll_leaders();
            }
            self.stores.iter().for_each(Store::tick);
            set_short_turns(self.stores.iter().any(|store| store.has_live_records()));
            if tick.is_multiple_of(TICKS_A_MIRROR_TICK) {
                self.mirrors.tick();
                self.sweep_states();
            }
        }
    }
}

/// Also waits out the appends that had passed the gate.
async fn close_to_writes(partitions: &[Rc<Partition>]) {
    for partition in partitions {
        partition.set_closed(true);
        drop(partition.append_turn().await);
    }
}
