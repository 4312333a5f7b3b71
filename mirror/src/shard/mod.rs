//! The mirrors of one shard: their partitions and their fetchers.

mod actions;
mod crash_point;
mod driver;
mod facts;
mod fetch;
mod figures;
mod handover;
mod node_throttle;
mod source;
mod status;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Image, NodeSettings, Topic};
use doppel_net::admin::PartitionStatus;
use doppel_net::throttle::{Claim, Lease};
use doppel_replica::fetcher::{Leases, Lessee};
use doppel_replica::{Gate, Partition};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, ShardId, now_ms};
use futures::future::{LocalBoxFuture, join_all};

use self::driver::Mirrored;
pub use self::figures::{FigureRound, MirrorFigures, PartitionLag, Standings};
pub use self::handover::Progress;
use self::node_throttle::NodeThrottle;
use self::source::Source;
use crate::machine::{Machine, RetryPolicy};
use crate::{Realigned, SourceView, StateError, StateRecord, Tenure};

/// What a shard's mirrors need from the rest of the node.
pub trait ShardHost {
    /// Gives the last committed record. From then on no earlier leader can store one.
    fn load_state(
        &self,
        partition: PartitionId,
        asker: Tenure,
    ) -> LocalBoxFuture<'_, Result<Option<StateRecord>, StateError>>;

    /// The record is committed on return. After a failure it may be so too, or become so later.
    fn store_state(
        &self,
        partition: PartitionId,
        record: StateRecord,
    ) -> LocalBoxFuture<'_, Result<(), StateError>>;

    /// On return every shard shows `epoch` or a higher one.
    fn raise_leader_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> LocalBoxFuture<'_, Result<(), String>>;

    /// On return no group's position is past `end`, durably. `epoch` is that of the batch before it.
    fn pull_back_positions(
        &self,
        partition: PartitionId,
        end: Offset,
        epoch: LeaderEpoch,
        is_shortened: bool,
    ) -> LocalBoxFuture<'_, Result<(), String>>;

    /// Has the partition's log compared with its source's. A slow source holds up only its own mirror.
    fn realign(&self, mirror: Rc<str>, partition: PartitionId) -> LocalBoxFuture<'_, Realigned>;

    /// Asks for a new [`SourceView`].
    fn look_up_source(&self, mirror: &str) -> LocalBoxFuture<'_, ()>;

    /// Takes a shard's claims, made under metadata `version`, to the node's token buckets.
    fn renew_leases(
        &self,
        shard: ShardId,
        version: u64,
        claims: Vec<Claim>,
    ) -> LocalBoxFuture<'_, Vec<Lease>>;

    fn shard_count(&self) -> usize;
}

/// What all of a shard's mirrors share.
struct Context {
    host: Box<dyn ShardHost>,
    settings: Arc<NodeSettings>,
    shard: ShardId,
    mirrored_bytes: Cell<u64>,
    closing: Cell<bool>,
    throttle: NodeThrottle,
    leases: Leases,
}

impl Context {
    fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy {
            first_backoff: self.settings.mirror_failed_retry_initial_backoff,
            longest_backoff: self.settings.mirror_failed_retry_max_backoff,
            attempts: self.settings.mirror_failed_retry_max_attempts,
        }
    }
}

impl Lessee for Context {
    fn leases(&self) -> &Leases {
        &self.leases
    }

    fn renew(&self, claims: Vec<Claim>) -> LocalBoxFuture<'_, Vec<Lease>> {
        (self.host).renew_leases(self.shard, self.throttle.version(), claims)
    }

    fn shard_count(&self) -> usize {
        self.host.shard_count()
    }
}

pub struct ShardMirrors {
    context: Rc<Context>,
    sources: RefCell<HashMap<String, Rc<Source>>>,
    forgotten: RefCell<Vec<Rc<Mirrored>>>,
    /// The partitions that are changing shards. A mirror may take one meanwhile.
    leaving: RefCell<HashSet<PartitionId>>,
}

impl ShardMirrors {
    pub fn new(
        host: impl ShardHost + 'static,
        settings: Arc<NodeSettings>,
        shard: ShardId,
    ) -> Self {
        let context = Context {
            host: Box::new(host),
            settings,
            shard,
            mirrored_bytes: Cell::new(0),
            closing: Cell::new(false),
            throttle: NodeThrottle::default(),
            leases: Leases::default(),
        };
        Self {
            context: Rc::new(context),
            sources: RefCell::default(),
            forgotten: RefCell::default(),
            leaving: RefCell::default(),
        }
    }

    pub fn mirrored_bytes(&self) -> u64 {
        self.context.mirrored_bytes.get()
    }

    /// Takes in the mirrors that the image has gained, and the settings that have changed.
    pub fn add_mirrors(&self, image: &Image) {
        self.context.throttle.update(image, &self.context.settings);
        let mut sources = self.sources.borrow_mut();
        for mirror in image.mirrors() {
            match sources.get(&mirror.name) {
                Some(source) => source.update(mirror),
                None => {
                    let source = Source::new(self.context.clone(), mirror);
                    sources.insert(mirror.name.clone(), source);
                }
            }
        }
    }

    /// Lets go of the mirrors that the image has lost, once their partitions have followed it.
    pub fn remove_mirrors(&self, image: &Image) {
        let mut sources = self.sources.borrow_mut();
        sources.retain(|name, _| image.mirror(name).is_some());
    }

    /// Has a partition follow its topic's metadata. It does not wait, so that the gate changes together
    /// with the image. Says whether [`Self::load`] must follow.
    #[must_use]
    pub fn follow(&self, partition: &Partition, topic: &Topic) -> bool {
        match (self.source_of(topic), self.find(partition.id)) {
            (Some(source), Some(mirrored)) => mirrored.want(&source, topic),
            (Some(source), None) => {
                partition.set_gate(match topic.running_mirror() {
                    Some(_) => Gate::Mirrored(source.name.clone()),
                    None => Gate::Changing,
                });
                return true;
            }
            (None, Some(mirrored)) => {
                mirrored.retire();
                partition.set_gate(Gate::Open);
            }
            (None, None) => {}
        }
        false
    }

    /// Sets going a partition that is new to this shard's mirrors, or that the node has just come to lead.
    /// It returns after the first attempt to read the stored state, and can be dropped before.
    pub async fn load(&self, partition: &Rc<Partition>, topic: &Topic) {
        let source = self.source_of(topic).expect("it has a mirror");
        // What it has heard as a follower was not of the source.
        partition.forget_source();
        let machine = Machine::new(self.context.retry_policy());
        let mirrored = Mirrored::new(source.clone(), partition.clone(), topic, machine);
        (mirrored.held).set(self.leaving.borrow().contains(&partition.id));
        mirrored.want(&source, topic);
        mirrored.first_reading().await;
    }

    pub fn show_source(&self, mirror: &str, view: Arc<SourceView>) {
        if let Some(source) = self.source(mirror) {
            source.show(view);
        }
    }

    /// Lets each partition store its lag and follow its source's start, if that is due. Call it every
    /// few seconds.
    pub fn tick(&self) {
        let now_ms = now_ms();
        self.forgotten.borrow_mut().retain(|it| it.storing.get());
        for source in self.sources.borrow().values() {
            source.wake_all();
            let partitions = source.partitions.borrow();
            partitions
                .values()
                .for_each(|it| it.note_uncommitted(now_ms));
            let here = partitions.values().filter(|it| it.may_follow_start());
            for mirrored in here.filter(|_| !self.context.closing.get()) {
                mirrored.partition.follow_source_start(now_ms);
            }
        }
    }

    pub fn statuses(&self, mirror: &str) -> Vec<PartitionStatus> {
        let partitions = self.partitions(mirror);
        partitions
            .iter()
            .map(|mirrored| mirrored.status())
            .collect()
    }

    pub fn status(&self, mirror: &str, partition: PartitionId) -> Option<PartitionStatus> {
        Some(
            self.source(mirror)?
                .partitions
                .borrow()
                .get(&partition)?
                .status(),
        )
    }

    /// Has the partition try again, if it has failed.
    pub fn recover(&self, partition: PartitionId) {
        self.find(partition).iter().for_each(Mirrored::recover);
    }

    /// Ends all fetching, and stores each partition's last known lag.
    pub async fn close(&self) {
        self.context.closing.set(true);
        let sources = Vec::from_iter(self.sources.borrow().keys().cloned());
        let partitions = Vec::from_iter(sources.iter().flat_map(|name| self.partitions(name)));
        join_all(partitions.iter().map(Mirrored::come_to_rest)).await;
    }

    fn source_of(&self, topic: &Topic) -> Option<Rc<Source>> {
        let tie = topic.mirror.as_ref()?;
        Some(self.source(&tie.name).expect("its mirror came first"))
    }

    fn source(&self, mirror: &str) -> Option<Rc<Source>> {
        self.sources.borrow().get(mirror).cloned()
    }

    fn partitions(&self, mirror: &str) -> Vec<Rc<Mirrored>> {
        let Some(source) = self.source(mirror) else {
            return Vec::new();
        };
        source.partitions.borrow().values().cloned().collect()
    }
}
