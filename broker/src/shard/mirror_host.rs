//! What a shard's mirrors ask of other cores.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::Image;
use doppel_mirror::{Realigned, STATE_TOPIC, ShardHost, StateError, StateRecord};
use doppel_net::throttle::{Claim, Lease};
use doppel_runtime::{Gone, LeaderEpoch, Offset, PartitionId, ShardId, TopicId};
use futures::future::LocalBoxFuture;

use super::outbox::Outbox;
use super::state_log::unavailable;
use crate::node::Node;
use crate::positions::PullBack;

pub(super) struct MirrorHost {
    node: Arc<Node>,
    /// The shard's own.
    image: Rc<RefCell<Image>>,
    /// By the partition of `__mirror_state`.
    loads: Outbox<PartitionId, PartitionId, Result<Option<StateRecord>, StateError>>,
    stores: Outbox<PartitionId, (PartitionId, StateRecord), Result<(), StateError>>,
    raises: Outbox<(), (PartitionId, LeaderEpoch), Result<(), String>>,
    pull_backs: Outbox<(), PullBack, Result<(), String>>,
    /// By mirror.
    comparisons: Outbox<Rc<str>, PartitionId, Realigned>,
}

impl MirrorHost {
    pub(super) fn new(node: Arc<Node>, image: Rc<RefCell<Image>>) -> Self {
        Self {
            node,
            image,
            loads: Outbox::default(),
            stores: Outbox::default(),
            raises: Outbox::default(),
            pull_backs: Outbox::default(),
            comparisons: Outbox::default(),
        }
    }
}

/// The partition of `__mirror_state` that holds a topic's states. Its partitions share one, and so
/// share their syncs. This choice is part of the stored format.
pub(super) fn state_partition(image: &Image, of: TopicId) -> Result<PartitionId, StateError> {
    let missing = || StateError::Unavailable("the topic does not exist".to_owned());
    let topic = image.topic(STATE_TOPIC).ok_or_else(missing)?;
    let hash = crc32c::crc32c(of.0.as_bytes()) as usize;
    Ok(PartitionId {
        topic: topic.id,
        index: (hash % topic.partitions.len()) as i32,
    })
}

impl ShardHost for MirrorHost {
    fn load_state(
        &self,
        partition: PartitionId,
    ) -> LocalBoxFuture<'_, Result<Option<StateRecord>, StateError>> {
        Box::pin(async move {
            let log = state_partition(&self.image.borrow(), partition.topic)?;
            let node = self.node.clone();
            let loaded = self.loads.call(log, partition, move |of| {
                let node = node.clone();
                async move {
                    node.on_owner(log, async move |shard| shard.load_states(log, &of).await)
                        .await
                }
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
            let log = state_partition(&self.image.borrow(), partition.topic)?;
            let node = self.node.clone();
            let stored = self.stores.call(log, (partition, record), move |records| {
                let node = node.clone();
                async move {
                    node.on_owner(log, async move |shard| {
                        shard.store_states(log, records).await
                    })
                    .await
                }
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
            let control = self.node.control.clone();
            let raised = self.raises.call((), (partition, epoch), move |floors| {
                let control = control.clone();
                async move {
                    control
                        .call(async move |control| {
                            control.controller.raise_leader_epochs(floors).await
                        })
                        .await
                }
            });
            raised.await.map_err(|gone| gone.to_string())?
        })
    }

    fn pull_back_positions(
        &self,
        partition: PartitionId,
        end: Offset,
        epoch: LeaderEpoch,
    ) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let node = self.node.clone();
            let limit = PullBack {
                partition,
                end,
                epoch,
            };
            let pulled = self.pull_backs.call((), limit, move |limits| {
                let (node, count) = (node.clone(), limits.len());
                async move { Ok(vec![node.pull_back_positions(limits).await; count]) }
            });
            pulled.await.map_err(|gone| gone.to_string())?
        })
    }

    fn realign(&self, mirror: Rc<str>, partition: PartitionId) -> LocalBoxFuture<'_, Realigned> {
        Box::pin(async move {
            let control = self.node.control.clone();
            let compared = self.comparisons.call(mirror, partition, move |partitions| {
                let control = control.clone();
                async move {
                    control
                        .call(async move |control| control.mirrors.realign(partitions).await)
                        .await
                }
            });
            let gone = |gone: Gone| Realigned::Undecided(gone.to_string());
            compared.await.unwrap_or_else(gone)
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

    fn renew_leases(
        &self,
        shard: ShardId,
        version: u64,
        claims: Vec<Claim>,
    ) -> LocalBoxFuture<'_, Vec<Lease>> {
        Box::pin(async move {
            let leases = self.node.control.call(async move |control| {
                let mut buckets = control.buckets.borrow_mut();
                buckets.renew(Instant::now(), shard, version, claims)
            });
            leases.await.unwrap_or_default()
        })
    }

    fn shard_count(&self) -> usize {
        self.node.shards.len()
    }
}
