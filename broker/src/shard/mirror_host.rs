//! What a shard's mirrors ask of other cores.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::Image;
use doppel_mirror::{Realigned, ShardHost, StateError, StateRecord, Tenure};
use doppel_net::throttle::{Claim, Lease};
use doppel_runtime::{Gone, LeaderEpoch, Offset, PartitionId, ShardId};
use futures::future::LocalBoxFuture;

use super::outbox::Outbox;
use super::state_calls::{StateCall, StateCalls};
use crate::node::Node;
use crate::positions::PullBack;

pub(super) struct MirrorHost {
    node: Arc<Node>,
    /// The shard's own.
    image: Rc<RefCell<Image>>,
    states: StateCalls,
    raises: Outbox<(), (PartitionId, LeaderEpoch), Result<(), String>>,
    pull_backs: Outbox<(), PullBack, Result<(), String>>,
    /// By mirror.
    comparisons: Outbox<Rc<str>, PartitionId, Realigned>,
}

impl MirrorHost {
    pub(super) fn new(node: Arc<Node>, image: Rc<RefCell<Image>>) -> Self {
        Self {
            states: StateCalls::new(node.clone(), image.clone()),
            node,
            image,
            raises: Outbox::default(),
            pull_backs: Outbox::default(),
            comparisons: Outbox::default(),
        }
    }
}

impl ShardHost for MirrorHost {
    fn load_state(
        &self,
        partition: PartitionId,
        asker: Tenure,
    ) -> LocalBoxFuture<'_, Result<Option<StateRecord>, StateError>> {
        Box::pin(self.states.call(StateCall::Load(partition, asker)))
    }

    fn store_state(
        &self,
        partition: PartitionId,
        record: StateRecord,
    ) -> LocalBoxFuture<'_, Result<(), StateError>> {
        let call = StateCall::Store(partition, Box::new(record));
        Box::pin(async move { self.states.call(call).await.map(drop) })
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
        is_shortened: bool,
    ) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let node = self.node.clone();
            let limit = PullBack::new(&self.image.borrow(), partition, end, epoch, is_shortened)?;
            let pulled = self.pull_backs.call((), limit, move |limits| {
                let node = node.clone();
                async move { node.pull_back_positions(limits).await }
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
