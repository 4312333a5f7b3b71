//! Removes what deleted topics leave behind: logs, journal entries, synced points, mirror states and
//! group offsets.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::DeletedTopic;
use doppel_coordinator::group::GroupCoordinator;
use doppel_runtime::{ControlDisk, Gone, Network, ShardNetwork, TopicId, spawn};
use doppel_storage::DeletedLogs;
use futures::channel::oneshot;
use futures::future::join_all;

use super::Shard;
use super::mirror_host::state_partition;
use crate::node::Node;

/// Long enough for stalled writes to try again, and find the room that the removal has made.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(3);

impl Node {
    /// On the control core, once every shard has applied the delta that deletes the topics. Says
    /// whether their names may be used again.
    pub(crate) async fn remove_topics(&self, topics: &[DeletedTopic]) -> Result<bool, Gone> {
        let logs = topics.iter().map(|it| (it.name.clone(), it.partitions));
        let logs = Arc::new(DeletedLogs(logs.collect()));
        let ids: Arc<[TopicId]> = topics.iter().map(|topic| topic.id).collect();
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
        let (points, roots) = (&self.folders.synced_points, &self.folders.paths);
        let forgotten = points.forget(&ControlDisk, roots, &logs).await;
        outcomes.push(forgotten.map_err(|error| error.to_string()));
        let forget = async move |shard: Rc<Shard>| {
            let owner = shard.clone();
            let work = async move {
                owner.forget_group_offsets().await;
                owner.forget_mirror_states(ids).await
            };
            shard.unless_disk_stays_full(work).await
        };
        outcomes.extend(self.on_shards(forget).await?);

        let Some(cause) = outcomes.into_iter().find_map(Result::err) else {
            return Ok(true);
        };
        let (name, more) = (&topics[0].name, topics.len() - 1);
        tracing::error!(
            "topic '{name}' and {more} more are deleted, but their names stay taken until the node \
             restarts: {cause}"
        );
        Ok(false)
    }
}

impl Shard {
    async fn forget_logs(self: Rc<Self>, logs: Arc<DeletedLogs>) -> Result<(), String> {
        self.mirrors.outlast_forgotten().await;
        let forgotten = join_all(self.stores.iter().map(|store| store.forget_deleted(&logs))).await;
        let forgotten: Result<(), _> = forgotten.into_iter().collect();
        forgotten.map_err(|error| error.to_string())
    }

    async fn remove_folders(&self, logs: &DeletedLogs) -> Result<(), String> {
        let removed = join_all(self.stores.iter().map(|store| store.remove_folders(logs))).await;
        let removed: Result<(), _> = removed.into_iter().collect();
        removed.map_err(|error| error.to_string())
    }

    /// A topic that is mirrored again comes back with the same ID. No partition moves during a removal.
    async fn forget_mirror_states(self: Rc<Self>, topics: Arc<[TopicId]>) -> Result<(), String> {
        let image = self.image();
        for &topic in topics.iter() {
            if let Ok(log) = state_partition(&image, topic)
                && self.node.place(log).shard == self.id
            {
                let forgotten = self.forget_states(log, topic).await;
                forgotten.map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }

    /// A coordinator drops the offsets at its next step, but knows them only by the topic's ID. So it takes
    /// that step before a mirror can bring the ID back. One that is not available holds no name up.
    async fn forget_group_offsets(self: &Rc<Self>) {
        let mut ids = self.coordinators::<GroupCoordinator>();
        ids.retain(|&id| self.node.place(id).shard == self.id);
        let step = |id| self.coordinate_here(id, async |_: &mut GroupCoordinator, _| ());
        join_all(ids.into_iter().map(step)).await;
    }

    /// A removal holds up the next, and moves, so it does not wait for disk space. The work goes on in a
    /// task of its own, since it must run to its end.
    async fn unless_disk_stays_full(
        &self,
        work: impl Future<Output = Result<(), String>> + 'static,
    ) -> Result<(), String> {
        let (reply, mut outcome) = oneshot::channel();
        spawn(async move { drop(reply.send(work.await)) });
        loop {
            if let Some(done) = ShardNetwork::timeout(STALL_CHECK_INTERVAL, &mut outcome).await {
                return done.expect("the task replies");
            }
            self.check_disk().map_err(|error| error.to_string())?;
        }
    }
}
