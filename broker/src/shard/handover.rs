//! A shard's steps in a move. `control/moves.rs` has their order.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use doppel_cluster::{Image, Leadership};
use doppel_mirror::Progress;
use doppel_replica::{Meter, Refused};
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, Signal, spawn};
use doppel_storage::{Past, Released, StorageError};
use futures::channel::oneshot;
use futures::{StreamExt, stream};
use kafka_protocol::ResponseError::RequestTimedOut;

use super::Shard;

const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// What a move waits for may be waiting for a dead follower, and so for a delta that the move holds up.
const PATIENCE_IN_A_CLUSTER: Duration = Duration::from_secs(2);

/// Holds back the calls for partitions that are leaving, and counts the calls that are in.
#[derive(Default)]
pub(super) struct Door {
    leaving: RefCell<HashSet<PartitionId>>,
    /// Shared by the calls that have come in since a move last began.
    pass: RefCell<Rc<Pass>>,
    /// Those of the calls before, each with what it raises. A move that was given up leaves its own here.
    earlier: RefCell<Vec<(Weak<Pass>, Rc<Signal>)>>,
    /// Set once those calls are out.
    is_settling: Cell<bool>,
    changed: Signal,
}

impl Door {
    pub(super) fn is_leaving(&self, partition: PartitionId) -> bool {
        self.leaving.borrow().contains(&partition)
    }

    /// Whether not even a follower may read the partition.
    pub(super) fn is_settling(&self, partition: PartitionId) -> bool {
        self.is_settling.get() && self.is_leaving(partition)
    }

    /// Holds back the calls for these partitions, and waits until all the calls that are in have ended.
    async fn shut(&self, partitions: &[PartitionId]) {
        self.leaving.borrow_mut().extend(partitions);
        let passes = {
            let (pass, mut earlier) = (self.pass.take(), self.earlier.borrow_mut());
            earlier.retain(|it| it.0.strong_count() > 0);
            earlier.push((Rc::downgrade(&pass), pass.0.clone()));
            earlier.clone()
        };
        for (pass, dropped) in passes {
            dropped.until(|| pass.strong_count() == 0).await;
        }
    }
}

/// A call keeps this for as long as it uses its partitions.
#[derive(Default)]
pub(crate) struct Pass(Rc<Signal>);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.raise();
    }
}

/// What a partition takes along, besides its files.
pub(crate) struct Luggage {
    partition: PartitionId,
    is_closed: bool,
    traffic: Meter,
    mirror: Option<Progress>,
    leadership: Option<Box<Leadership>>,
    doubtful_offsets: Vec<Offset>,
}

impl Shard {
    /// Waits while any of the partitions is moving. `None` if one of them is another shard's.
    pub(crate) async fn admit(
        &self,
        partitions: impl Iterator<Item = PartitionId> + Clone,
    ) -> Option<Rc<Pass>> {
        let door = &self.door;
        let none_leaves = || {
            let leaving = door.leaving.borrow();
            leaving.is_empty() || !partitions.clone().any(|id| leaving.contains(&id))
        };
        door.changed.until(none_leaves).await;
        let (placement, mut partitions) = (self.node.placement.load(), partitions);
        let all_here = partitions.all(|id| placement.route(id).shard == self.id);
        all_here.then(|| door.pass.borrow().clone())
    }

    /// Comes before the deltas are held up, since a mirror's action may need one.
    pub(crate) async fn hold_mirrors(&self, ids: &[PartitionId]) -> Result<(), Refused> {
        self.check_disk()?;
        ids.iter().try_for_each(|&id| self.check_movable(id))?;
        self.unless_replicas_lag(self.mirrors.hold(ids)).await
    }

    /// Ends the partitions' use, and leaves their logs to whoever opens them next.
    pub(crate) async fn release(&self, ids: &[PartitionId]) -> Result<Vec<Released>, Refused> {
        let calls_ended = async {
            self.door.shut(ids).await;
            self.roles.settled(ids).await;
        };
        self.unless_replicas_lag(self.unless_stalled(calls_ended))
            .await??;
        self.door.is_settling.set(true);
        for &id in ids {
            self.roles.stop_loading(id);
            self.followers.pause(id);
        }
        for &id in ids {
            drop(self.unless_stalled(self.replica(id)?.append_turn()).await?);
        }

        let mut released = Vec::new();
        let folder_of = |id| self.node.place(id).folder;
        for ids in ids.chunk_by(|&a, &b| folder_of(a) == folder_of(b)) {
            let logs = ids.iter().map(|&id| Ok(self.replica(id)?.log()?.clone()));
            let logs = logs.collect::<Result<Vec<_>, Refused>>()?;
            // In a task of its own, since it must run to its end even if the move is given up.
            let (store, (reply, outcome)) =
                (self.stores[folder_of(ids[0])].clone(), oneshot::channel());
            spawn(async move { drop(reply.send(store.release(&logs).await)) });
            let outcome = self
                .unless_stalled(outcome)
                .await?
                .expect("the task replies");
            released.append(&mut outcome?);
        }
        Ok(released)
    }

    /// A move holds up metadata changes, failovers among them, so it never waits for disk space.
    async fn unless_stalled<T>(&self, work: impl Future<Output = T>) -> Result<T, Refused> {
        let mut work = pin!(work);
        loop {
            if let Some(done) = ShardNetwork::timeout(STALL_CHECK_INTERVAL, &mut work).await {
                return Ok(done);
            }
            self.check_disk()?;
        }
    }

    async fn unless_replicas_lag<T>(&self, work: impl Future<Output = T>) -> Result<T, Refused> {
        if self.with_image(Image::is_lone) {
            return Ok(work.await);
        }
        let done = ShardNetwork::timeout(PATIENCE_IN_A_CLUSTER, work).await;
        done.ok_or_else(|| {
            let cause = "the shard has writes that are waiting for another node; try again once that has \
                         caught up, or has left the in-sync replicas";
            Refused::new(RequestTimedOut, cause)
        })
    }

    /// Fails if the partition is offline.
    pub(crate) fn check_movable(&self, id: PartitionId) -> Result<(), StorageError> {
        self.replica(id)
            .map_or(Ok(()), |partition| partition.log().map(drop))
    }

    /// Opens all the logs that another shard has released, or none. No call is sent here for them
    /// yet, and they have no role.
    pub(crate) async fn receive(
        &self,
        logs: Vec<(PartitionId, Released)>,
    ) -> Result<(), StorageError> {
        let image = self.image();
        let open = async |(id, released): (PartitionId, Released)| {
            let topic = image
                .topic_by_id(id.topic)
                .expect("no delta comes during a move");
            let config = self.log_config(&image, topic);
            self.open(id, topic, config, Past::Released(released)).await
        };
        let opened: Vec<_> = stream::iter(logs)
            .map(open)
            .buffer_unordered(LOGS_AT_ONCE)
            .collect()
            .await;
        opened
            .iter()
            .try_for_each(|partition| partition.log().map(drop))?;
        opened.iter().for_each(|partition| self.keep(partition));
        Ok(())
    }

    pub(crate) fn hand_over(&self, id: PartitionId) -> Luggage {
        let partition = self
            .partitions
            .borrow_mut()
            .remove(&id)
            .expect("it was released here");
        self.state_logs.forget(id);
        self.forget_groups(id);
        self.forget_shares(id);
        self.forget_transactions(id);
        self.followers.forget(id);
        // A waiting fetch looks again, is held at the door, and is sent on to the new shard.
        partition.wake_watchers();
        Luggage {
            partition: id,
            is_closed: partition.is_closed(),
            traffic: partition.traffic.clone(),
            mirror: self.mirrors.hand_over(id),
            leadership: partition.hand_over(),
            doubtful_offsets: (partition.log()).map_or(Vec::new(), |log| log.doubtful_offsets()),
        }
    }

    pub(crate) fn take_over(self: &Rc<Self>, luggage: Luggage) {
        let partition = self
            .replica(luggage.partition)
            .expect("it was received here");
        partition.traffic.continue_from(&luggage.traffic);
        partition.set_closed(luggage.is_closed);
        partition.take_over(luggage.leadership);
        if let Ok(log) = partition.log() {
            (luggage.doubtful_offsets.into_iter()).for_each(|offset| log.suspect(offset));
        }
        let image = self.image();
        let topic = image.topic_by_id(partition.id.topic);
        if let Some((topic, progress)) = topic.zip(luggage.mirror) {
            self.lead(&partition, &image, topic);
            self.mirrors.take_over(&partition, topic, progress);
        }
        self.review_role(&partition);
    }

    /// For partitions that [`Self::release`] has stopped, and that are not going after all. It comes
    /// before the next delta.
    pub(crate) fn resume(self: &Rc<Self>, ids: &[PartitionId]) {
        for partition in ids.iter().filter_map(|&id| self.replica(id).ok()) {
            self.review_role(&partition);
        }
    }

    /// Ends a move, whether or not the partitions have gone.
    pub(crate) fn end_move(&self, ids: &[PartitionId]) {
        self.door.leaving.take();
        self.door.is_settling.set(false);
        self.door.changed.raise();
        for &id in ids {
            self.mirrors.let_go_on(id);
            if let Ok(stayed) = self.replica(id) {
                stayed.wake_watchers();
            }
        }
    }
}
