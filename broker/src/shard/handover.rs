//! A shard's steps in a move. `control/moves.rs` has their order.

use std::cell::RefCell;
use std::collections::HashSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use doppel_mirror::Progress;
use doppel_replica::Meter;
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{Network, PartitionId, ShardNetwork, Signal, spawn};
use doppel_storage::{Past, Released, StorageError};
use futures::channel::oneshot;
use futures::{StreamExt, stream};

use super::Shard;

const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Holds back the calls for partitions that are leaving, and counts the calls that are in.
#[derive(Default)]
pub(super) struct Door {
    leaving: RefCell<HashSet<PartitionId>>,
    /// Shared by the calls that have come in since a move last began.
    pass: RefCell<Rc<Pass>>,
    changed: Signal,
}

impl Door {
    pub(super) fn is_leaving(&self, partition: PartitionId) -> bool {
        self.leaving.borrow().contains(&partition)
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

    /// Ends the partitions' use, and leaves their logs to whoever opens them next.
    pub(crate) async fn release(&self, ids: &[PartitionId]) -> Result<Vec<Released>, String> {
        self.door.leaving.borrow_mut().extend(ids);
        let pass = self.door.pass.take();
        let (dropped, pass) = (pass.0.clone(), Rc::downgrade(&{ pass }));
        self.unless_stalled(dropped.until(|| pass.strong_count() == 0))
            .await?;

        let mut released = Vec::new();
        let folder_of = |id| self.node.place(id).folder;
        for ids in ids.chunk_by(|&a, &b| folder_of(a) == folder_of(b)) {
            let logs = ids.iter().map(|&id| {
                let partition = self.partition(id).map_err(|refused| refused.message)?;
                partition.log().cloned().map_err(|error| error.to_string())
            });
            let logs = logs.collect::<Result<Vec<_>, _>>()?;
            // In a task of its own, since it must run to its end even if the move is given up.
            let (store, (reply, outcome)) =
                (self.stores[folder_of(ids[0])].clone(), oneshot::channel());
            spawn(async move { drop(reply.send(store.release(&logs).await)) });
            let outcome = self
                .unless_stalled(outcome)
                .await?
                .expect("the task replies");
            released.append(&mut outcome.map_err(|error| error.to_string())?);
        }
        Ok(released)
    }

    /// A move holds up metadata changes, failovers among them, so it never waits for disk space.
    async fn unless_stalled<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let mut work = pin!(work);
        loop {
            if let Some(done) = ShardNetwork::timeout(STALL_CHECK_INTERVAL, &mut work).await {
                return Ok(done);
            }
            self.check_disk().map_err(|error| error.to_string())?;
        }
    }

    /// Fails if the partition is offline.
    pub(crate) fn check_movable(&self, id: PartitionId) -> Result<(), StorageError> {
        self.partition(id)
            .map_or(Ok(()), |partition| partition.log().map(drop))
    }

    /// Opens all the logs that another shard has released, or none. No call is sent here for them
    /// yet.
    pub(crate) async fn receive(
        &self,
        logs: Vec<(PartitionId, Released)>,
    ) -> Result<(), StorageError> {
        let image = self.image();
        let open = async |(id, released): (PartitionId, Released)| {
            let topic = image
                .topic_by_id(id.topic)
                .expect("no delta comes during a move");
            (
                self.open(
                    id,
                    topic,
                    self.log_config(&image, topic),
                    Past::Released(released),
                )
                .await,
                topic,
            )
        };
        let opened: Vec<_> = stream::iter(logs)
            .map(open)
            .buffer_unordered(LOGS_AT_ONCE)
            .collect()
            .await;
        opened
            .iter()
            .try_for_each(|(partition, _)| partition.log().map(drop))?;
        opened
            .iter()
            .for_each(|(partition, topic)| self.keep(partition, topic));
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
        self.forget_transactions(id);
        // A waiting fetch looks again, is held at the door, and is sent on to the new shard.
        partition.wake_watchers();
        Luggage {
            partition: id,
            is_closed: partition.is_closed(),
            traffic: partition.traffic.clone(),
            mirror: self.mirrors.hand_over(id),
        }
    }

    pub(crate) fn take_over(&self, luggage: Luggage) {
        let partition = self
            .partition(luggage.partition)
            .expect("it was received here");
        partition.traffic.continue_from(&luggage.traffic);
        partition.set_closed(luggage.is_closed);
        let image = self.image();
        let topic = image.topic_by_id(partition.id.topic);
        if let Some((topic, progress)) = topic.zip(luggage.mirror) {
            self.mirrors.take_over(&partition, topic, progress);
        }
    }

    /// Ends a move, whether or not the partitions have gone.
    pub(crate) fn end_move(&self, ids: &[PartitionId]) {
        self.door.leaving.take();
        self.door.changed.raise();
        ids.iter().for_each(|&id| self.mirrors.let_go_on(id));
    }
}
