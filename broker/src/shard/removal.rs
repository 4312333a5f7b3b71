//! Removes what deleted topics and reassigned replicas leave behind: logs, journal entries, synced points,
//! mirror states and group offsets.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Image, Removal};
use doppel_coordinator::group::GroupCoordinator;
use doppel_runtime::{ControlDisk, Gone, Network, ShardNetwork, TopicId, spawn};
use doppel_storage::{DeletedLogs, StorageError};
use futures::channel::oneshot;
use futures::future::join_all;

use super::Shard;
use super::hosting::Intent;
use super::state_calls::state_partition;
use crate::node::Node;

/// Long enough for stalled writes to try again, and find the room that the removal has made.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(3);

type Outcome = Result<(), StorageError>;

/// A step that was left waiting for disk space. The next one waits for its end.
#[derive(Default)]
pub(super) struct StalledRemoval(RefCell<Option<oneshot::Receiver<Outcome>>>);

impl Node {
    /// On the control core, once every shard has applied `image`. After [`StorageError::Full`] it can be
    /// tried again.
    pub(crate) async fn remove_logs(
        &self,
        image: &Image,
        removals: &[Arc<Removal>],
    ) -> Result<Outcome, Gone> {
        let logs = (removals.iter()).map(|it| (it.name.clone(), it.partitions.clone()));
        let logs = Arc::new(DeletedLogs(logs.collect()));
        let remove_folders = || {
            let logs = logs.clone();
            self.shards[0].call(async move |shard| shard.remove_folders(&logs).await)
        };
        // The rest has to write.
        let checks = self.on_shards(async |shard| shard.check_disk()).await?;
        if checks.iter().any(Result::is_err) {
            drop(remove_folders().await?);
        }

        let closed = logs.clone();
        let forget = async move |shard: Rc<Shard>| {
            let work = shard.clone().forget_logs(closed);
            shard.unless_disk_stays_full(work).await
        };
        let mut outcomes = self.on_shards(forget).await?;
        outcomes.push(remove_folders().await?);
        if let Err(error) = worst(outcomes) {
            return Ok(Err(error));
        }
        let (points, roots) = (&self.folders.synced_points, &self.folders.paths);
        let mut outcomes = vec![points.forget(&ControlDisk, roots, &logs).await];

        let ids = removals.iter().map(|it| it.id);
        let ids: Arc<[TopicId]> = ids.filter(|&id| image.topic_by_id(id).is_none()).collect();
        let is_lone = image.is_lone();
        let forget = async move |shard: Rc<Shard>| {
            let owner = shard.clone();
            let work = async move {
                owner.forget_group_offsets().await;
                owner.forget_mirror_states(ids).await
            };
            if is_lone {
                return shard.unless_disk_stays_full(work).await;
            }
            // It may wait for other nodes. What a topic that comes back has is told apart anyway.
            spawn(async move { drop(work.await) });
            Ok(())
        };
        outcomes.extend(self.on_shards(forget).await?);
        Ok(worst(outcomes))
    }
}

/// A full disk is the only failure that passes.
fn worst(outcomes: Vec<Outcome>) -> Outcome {
    let errors = outcomes.into_iter().filter_map(Result::err);
    let worst = errors.min_by_key(|it| matches!(it, StorageError::Full { .. }));
    worst.map_or(Ok(()), Err)
}

impl Shard {
    async fn forget_logs(self: Rc<Self>, logs: Arc<DeletedLogs>) -> Outcome {
        if self.with_image(Image::is_lone) {
            self.mirrors.outlast_forgotten().await;
        }
        worst(join_all(self.stores.iter().map(|store| store.forget_deleted(&logs))).await)
    }

    async fn remove_folders(&self, logs: &DeletedLogs) -> Outcome {
        worst(join_all(self.stores.iter().map(|store| store.remove_folders(logs))).await)
    }

    /// A topic that is mirrored again comes back with the same ID.
    async fn forget_mirror_states(self: Rc<Self>, topics: Arc<[TopicId]>) -> Outcome {
        let image = self.image();
        for &topic in topics.iter() {
            if let Ok(log) = state_partition(&image, topic)
                && let Some(_pass) = self.admit(std::iter::once(log)).await
                && self.partition(log).is_ok()
                && let Err(error) = self.forget_states(log, topic).await
            {
                self.check_disk()?;
                return Err(StorageError::Journal(error.to_string()));
            }
        }
        Ok(())
    }

    /// A coordinator drops the offsets at its next step, but knows an old topic's only by its ID. So it takes
    /// that step before a mirror can bring the ID back. One that is not available holds no name up.
    async fn forget_group_offsets(self: &Rc<Self>) {
        let mut ids = self.coordinators::<GroupCoordinator>();
        ids.retain(|&id| self.partition(id).is_ok());
        let step = |id| {
            self.node
                .take_step(id, Intent::Any, |_: &mut GroupCoordinator, _| ())
        };
        join_all(ids.into_iter().map(step)).await;
    }

    /// A removal holds up the next, and moves, so it does not wait for disk space. The work goes on in a
    /// task of its own, since it must run to its end.
    async fn unless_disk_stays_full(
        &self,
        work: impl Future<Output = Outcome> + 'static,
    ) -> Outcome {
        let earlier = self.stalled_removal.0.take();
        if let Some(earlier) = earlier {
            self.await_step(earlier).await?;
        }
        let (reply, outcome) = oneshot::channel();
        spawn(async move { drop(reply.send(work.await)) });
        self.await_step(outcome).await
    }

    async fn await_step(&self, mut outcome: oneshot::Receiver<Outcome>) -> Outcome {
        loop {
            if let Some(done) = ShardNetwork::timeout(STALL_CHECK_INTERVAL, &mut outcome).await {
                return done.expect("the task replies");
            }
            if let Err(error) = self.check_disk() {
                self.stalled_removal.0.replace(Some(outcome));
                return Err(error);
            }
        }
    }
}
