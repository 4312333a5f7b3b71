//! What a shard's mirrors ask of other cores.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::Image;
use doppel_mirror::{STATE_TOPIC, ShardHost, StateError, StateRecord};
use doppel_runtime::{LeaderEpoch, PartitionId};
use futures::future::LocalBoxFuture;

use super::state_log::unavailable;
use crate::node::Node;

pub(super) struct MirrorHost {
    pub(super) node: Arc<Node>,
    /// The shard's own.
    pub(super) image: Rc<RefCell<Image>>,
}

impl MirrorHost {
    /// The partition of `__mirror_state` that holds a partition's state. A topic's partitions share
    /// one, and so share their syncs. This choice is part of the stored format.
    fn state_partition(&self, partition: PartitionId) -> Result<PartitionId, StateError> {
        let image = self.image.borrow();
        let missing = || StateError::Unavailable("the topic does not exist".to_owned());
        let topic = image.topic(STATE_TOPIC).ok_or_else(missing)?;
        let hash = crc32c::crc32c(partition.topic.0.as_bytes()) as usize;
        Ok(PartitionId {
            topic: topic.id,
            index: (hash % topic.partitions.len()) as i32,
        })
    }
}

impl ShardHost for MirrorHost {
    fn load_state(
        &self,
        partition: PartitionId,
    ) -> LocalBoxFuture<'_, Result<Option<StateRecord>, StateError>> {
        Box::pin(async move {
            let log = self.state_partition(partition)?;
            let loaded = self.node.on_owner(log, async move |shard| {
                shard.load_state(log, partition).await
            });
            loaded.await.map_err(unavailable)?
        })
    }

    fn store_state(
        &self,
        partition: PartitionId,
        record: StateRecord,
    ) -> LocalBoxFuture<'_, Result<(), StateError>> {
        Box::pin(async move {
            let log = self.state_partition(partition)?;
            let stored = self.node.on_owner(log, async move |shard| {
                shard.store_state(log, partition, &record).await
            });
            stored.await.map_err(unavailable)?
        })
    }

    fn raise_leader_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let control = &self.node.control;
            let raised = control.call(async move |control| {
                control
                    .controller
                    .raise_leader_epoch(partition, epoch)
                    .await
            });
            raised.await.map_err(|gone| gone.to_string())?
        })
    }

    fn look_up_source(&self, mirror: &str) -> LocalBoxFuture<'_, ()> {
        let mirror = mirror.to_owned();
        Box::pin(async move {
            // With the control core gone, nothing needs the answer.
            let _ = self
                .node
                .control
                .call(async move |control| control.mirrors.look_up_source(&mirror))
                .await;
        })
    }
}
