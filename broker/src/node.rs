//! What every core knows of the node, and the way to the others.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use doppel_cluster::{Endpoint, NodeEpoch, NodeSettings, Place, Placement};
use doppel_coordinator::Memory;
use doppel_replica::{Partition, Refused};
use doppel_runtime::{Gone, Mailbox, PartitionId, ShardId};
use doppel_storage::DataFolders;
use futures::future::{join_all, try_join_all};
use kafka_protocol::ResponseError;

use crate::control::Control;
use crate::quotas::Quotas;
use crate::shard::Shard;
use crate::shard::transactions::Mandates;

pub(crate) struct Node {
    pub(crate) settings: Arc<NodeSettings>,
    pub(crate) folders: Arc<DataFolders>,
    /// For each of the settings' listeners.
    pub(crate) advertised: Vec<Endpoint>,
    /// Where other nodes reach the control core, unless this one runs alone.
    pub(crate) peer_address: Option<Endpoint>,
    /// It changes only if the node loses its data.
    pub(crate) storage_id: String,
    /// Set by its registration, before the shards get an image.
    pub(crate) epoch: OnceLock<NodeEpoch>,
    pub(crate) shards: Vec<Mailbox<Shard>>,
    pub(crate) control: Mailbox<Control>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) group_memory: Memory,
    pub(crate) transaction_memory: Memory,
    /// How many its connections have open.
    pub(crate) share_sessions: AtomicUsize,
    pub(crate) mandates: Mandates,
    /// The control core replaces it. Reading it takes no lock.
    pub(crate) placement: ArcSwap<Placement>,
}

/// A client is told to try again, as when a leader moves.
pub(crate) fn shutting_down(gone: Gone) -> Refused {
    Refused::new(ResponseError::NotLeaderOrFollower, gone)
}

impl Node {
    pub(crate) fn inter_node_address(&self) -> &Endpoint {
        &self.advertised[self.settings.inter_node_listener]
    }

    pub(crate) fn place(&self, partition: PartitionId) -> Place {
        self.placement.load().route(partition)
    }

    /// Runs `call` on the shard that has a partition, which does not move meanwhile.
    pub(crate) async fn on_owner<R, F>(
        &self,
        partition: PartitionId,
        mut call: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) -> Result<R, Gone>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        loop {
            let owner = &self.shards[self.place(partition).shard.0];
            let attempt = owner.call(async move |shard| {
                match shard.admit(std::iter::once(partition)).await {
                    Some(_pass) => Ok(call(shard).await),
                    None => Err(call),
                }
            });
            match attempt.await? {
                Ok(result) => return Ok(result),
                Err(unused) => call = unused,
            }
        }
    }

    /// Runs `call` on every shard.
    pub(crate) async fn on_shards<R, F>(
        &self,
        call: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<R>, Gone>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        try_join_all(self.shards.iter().map(|shard| shard.call(call.clone()))).await
    }

    /// Takes items to the owners of their partitions, in one message for each shard. `call` gives
    /// one result for each item that it gets. Items that have failed already stay behind.
    pub(crate) async fn scatter<T, R, F>(
        &self,
        items: Vec<Result<(PartitionId, T), Refused>>,
        call: impl FnOnce(Rc<Shard>, Vec<(PartitionId, T)>) -> F + Clone + Send + 'static,
    ) -> Vec<Result<R, Refused>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Vec<Result<R, Refused>>> + 'static,
    {
        self.scatter_past(true, items, call).await
    }

    /// Like [`Self::scatter`]. Unless it `waits_for_moves`, `call` may get partitions that are leaving its
    /// shard, or have left.
    pub(crate) async fn scatter_past<T, R, F>(
        &self,
        waits_for_moves: bool,
        items: Vec<Result<(PartitionId, T), Refused>>,
        call: impl FnOnce(Rc<Shard>, Vec<(PartitionId, T)>) -> F + Clone + Send + 'static,
    ) -> Vec<Result<R, Refused>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Vec<Result<R, Refused>>> + 'static,
    {
        let (mut results, mut unsent) = (Vec::with_capacity(items.len()), Vec::new());
        for (number, item) in items.into_iter().enumerate() {
            results.push(item.map(|item| unsent.push((number, item))).err().map(Err));
        }
        // A shard sends its items back if a partition has moved since they were routed.
        while !unsent.is_empty() {
            let mut by_shard: BTreeMap<ShardId, (Vec<usize>, Vec<_>)> = BTreeMap::new();
            let placement = self.placement.load();
            for (number, item) in unsent.drain(..) {
                let owner = placement.route(item.0).shard;
                by_shard.entry(owner).or_default().extend([(number, item)]);
            }
            drop(placement);
            let calls = by_shard.into_iter().map(|(owner, (numbers, items))| {
                let call = call.clone();
                let attempt = self.shards[owner.0].call(async move |shard| {
                    if !waits_for_moves {
                        return Ok(call(shard, items).await);
                    }
                    match shard.admit(items.iter().map(|item| item.0)).await {
                        Some(_pass) => Ok(call(shard, items).await),
                        None => Err(items),
                    }
                });
                async move { (numbers.into_iter(), attempt.await) }
            });
            for (numbers, attempt) in join_all(calls).await {
                match attempt {
                    Ok(Ok(done)) => numbers.zip(done).for_each(|(n, it)| results[n] = Some(it)),
                    Ok(Err(items)) => unsent.extend(numbers.zip(items)),
                    Err(Gone) => {}
                }
            }
        }
        let gather = |result: Option<_>| result.unwrap_or_else(|| Err(shutting_down(Gone)));
        results.into_iter().map(gather).collect()
    }

    /// Like [`Self::scatter`], for a call that looks at one partition at a time.
    pub(crate) async fn on_partitions<T, R, F>(
        &self,
        items: Vec<Result<(PartitionId, T), Refused>>,
        call: impl Fn(Rc<Partition>, T) -> F + Clone + Send + 'static,
    ) -> Vec<Result<R, Refused>>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Result<R, Refused>> + 'static,
    {
        self.scatter(items, move |shard, items| async move {
            let each = async |(id, item)| call(shard.partition(id)?, item).await;
            join_all(items.into_iter().map(each)).await
        })
        .await
    }
}
