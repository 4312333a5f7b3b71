//! Takes each replica to the role that the image gives it.
//!
//! Between two roles a partition is idle, and a task waits for the old one's last append and carries out
//! the cuts that the log has missed. The task ends by looking at the image as it is then, so nothing
//! depends on seeing each step, and no delta waits for it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Cut, Image, Topic};
use doppel_replica::{Gate, Partition, Role};
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, NodeId, PartitionId, ShardNetwork, Signal, spawn};
use doppel_storage::{DIVERGED_FOLDER, StorageError};
use futures::future::{AbortHandle, abortable};
use tokio::sync::Semaphore;

use super::Shard;

/// The wait after a cut has failed, as on a full disk.
const CUT_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Roles {
    /// The partitions that have such a task.
    changing: RefCell<HashSet<PartitionId>>,
    on_changed: Signal,
    /// The leaders whose mirror state is being read, which may have to wait for another node.
    loading: RefCell<HashMap<PartitionId, AbortHandle>>,
    cuts: Semaphore,
    is_closing: Cell<bool>,
}

impl Default for Roles {
    fn default() -> Self {
        Self {
            changing: RefCell::default(),
            on_changed: Signal::default(),
            loading: RefCell::default(),
            cuts: Semaphore::new(LOGS_AT_ONCE),
            is_closing: Cell::new(false),
        }
    }
}

impl Roles {
    pub(super) async fn settled(&self, partitions: &[PartitionId]) {
        let none_changes = || {
            !partitions
                .iter()
                .any(|it| self.changing.borrow().contains(it))
        };
        self.on_changed.until(none_changes).await;
    }

    pub(super) fn stop_loading(&self, partition: PartitionId) {
        if let Some(load) = self.loading.borrow_mut().remove(&partition) {
            load.abort();
        }
    }
}

impl Shard {
    /// Brings a partition in line with the shard's image, which has `topic`. It does not wait. Says whether
    /// its mirror state must be loaded.
    #[must_use]
    pub(super) fn take_role(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        image: &Image,
        topic: &Arc<Topic>,
    ) -> bool {
        let id = partition.id;
        partition.set_handed_to(topic.handed_to.clone());
        if self.roles.changing.borrow().contains(&id) || self.roles.is_closing.get() {
            return false;
        }
        partition.set_closed(topic.closure.is_some());
        let metadata = topic.partition(id.index).expect("it is the topic's");
        let wanted = match metadata.leader {
            NodeId::NONE => Role::Idle,
            leader if leader == self.node.id() => Role::Leader(metadata.elected_in),
            leader => Role::Follower(leader),
        };
        let role = partition.role();
        // A sitting leader's mirror does its own cuts.
        let must_cut = !(role == wanted && matches!(role, Role::Leader(_)))
            && wanted != Role::Idle
            && self.missed_cut(partition, image).is_some();
        if must_cut || (role != wanted && role != Role::Idle) {
            self.roles.changing.borrow_mut().insert(id);
            let steps_ended = self.give_up_role(partition);
            spawn(self.clone().change_role(partition.clone(), steps_ended));
            return false;
        }
        match wanted {
            Role::Idle => partition.set_leader_epoch(metadata.leader_epoch),
            Role::Follower(_) => {
                (self.followers).follow(partition, topic, self.node.place(id).folder)
            }
            Role::Leader(_) => {
                if role == Role::Idle {
                    self.followers.forget(id);
                    // It remembers that it could not be read.
                    self.state_logs.forget(id);
                }
                self.lead(partition, image, topic);
                if topic.mirror.is_none() {
                    self.roles.stop_loading(id);
                    partition.set_gate(Gate::Open);
                }
                return self.mirrors.follow(partition, topic)
                    && !self.roles.loading.borrow().contains_key(&id);
            }
        }
        false
    }

    /// Like [`Self::take_role`], outside a delta.
    pub(super) fn review_role(self: &Rc<Self>, partition: &Rc<Partition>) {
        let image = self.image();
        if let Some(topic) = image.topic_by_id(partition.id.topic)
            && self.take_role(partition, &image, topic)
        {
            self.load_mirror_state(partition);
        }
    }

    pub(super) fn load_mirror_state(self: &Rc<Self>, partition: &Rc<Partition>) {
        let (shard, id, partition) = (self.clone(), partition.id, partition.clone());
        let (load, handle) = abortable(async move {
            let topic = shard.with_image(|image| image.topic_by_id(id.topic).cloned());
            let topic = topic.expect("a deletion stops the load");
            shard.mirrors.load(&partition, &topic).await;
            shard.roles.loading.borrow_mut().remove(&id);
            // The topic may have changed meanwhile.
            shard.review_role(&partition);
        });
        self.roles.loading.borrow_mut().insert(id, handle);
        spawn(async move { load.await.unwrap_or_default() });
    }

    /// For a replica that the node no longer holds. Its files stay until [`crate::node::Node::remove_logs`].
    pub(super) fn close_replica(&self, partition: &Partition) {
        partition.close_deleted();
        drop(self.give_up_role(partition));
        self.followers.forget(partition.id);
        self.partitions.borrow_mut().remove(&partition.id);
        self.roles.changing.borrow_mut().remove(&partition.id);
        self.damaged.borrow_mut().remove(&partition.id);
        partition.wake_watchers();
    }

    /// For a shutdown. No partition takes a role after it.
    pub(super) fn stop_following(&self) {
        self.roles.is_closing.set(true);
        for &id in self.partitions.borrow().keys() {
            self.followers.forget(id);
        }
    }

    /// Nothing begins in the old role after this. The future ends when its coordinators' last steps have.
    fn give_up_role(&self, partition: &Partition) -> impl Future<Output = ()> + use<> {
        let id = partition.id;
        partition.resign();
        self.followers.pause(id);
        self.roles.stop_loading(id);
        self.mirrors.forget(id);
        self.state_logs.forget(id);
        self.forget_shares(id);
        let (groups, transactions) = (self.forget_groups(id), self.forget_transactions(id));
        async move {
            if let Some(host) = groups {
                drop(host.coordinator.lock().await);
            }
            if let Some(host) = transactions {
                drop(host.coordinator.lock().await);
            }
        }
    }

    async fn change_role(
        self: Rc<Self>,
        partition: Rc<Partition>,
        steps_ended: impl Future<Output = ()>,
    ) {
        steps_ended.await;
        drop(partition.append_turn().await);
        let is_open = || {
            let held = self.replica(partition.id);
            held.is_ok_and(|it| Rc::ptr_eq(&it, &partition)) && !self.roles.is_closing.get()
        };
        let missed = || self.with_image(|image| self.missed_cut(&partition, image));
        let mut has_failed = false;
        while is_open() && missed().is_some() {
            let place = self.roles.cuts.acquire().await;
            let Some(cut) = missed().filter(|_| is_open()) else {
                break;
            };
            if let Err(error) = Box::pin(carry_out(&partition, cut)).await {
                drop(place);
                if !std::mem::replace(&mut has_failed, true) && is_open() {
                    let (topic, index) = (&partition.topic, partition.id.index);
                    tracing::error!(
                        "{topic}-{index} cannot be used here until it has been cut: {error}"
                    );
                }
                ShardNetwork::sleep(CUT_RETRY).await;
            }
        }
        if is_open() {
            self.roles.changing.borrow_mut().remove(&partition.id);
            self.review_role(&partition);
        }
        self.roles.on_changed.raise();
    }

    /// On a lone node the mirror's own record of its cuts is enough.
    fn missed_cut(&self, partition: &Partition, image: &Image) -> Option<Cut> {
        let metadata = image.partition(partition.id).filter(|_| !image.is_lone())?;
        partition.missed_cut(metadata)
    }
}

async fn carry_out(partition: &Partition, cut: Cut) -> Result<(), StorageError> {
    let gone = match partition.cut(cut.number, cut.offset).await {
        // The mirror or the leader has what was before the cut.
        Err(StorageError::Damaged { .. }) => partition.cut(cut.number, None).await?,
        gone => gone?,
    };
    if !gone.is_empty() {
        let (topic, index) = (&partition.topic, partition.id.index);
        let (from, last) = (gone.start, gone.end + -1);
        tracing::warn!(
            "offsets {from} to {last} of {topic}-{index} have been moved to \
             {DIVERGED_FOLDER}/{topic}-{index}/, by its mirror's cut number {}",
            cut.number
        );
    }
    Ok(())
}
