//! What every core knows of the node, and the way to the others.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Endpoint, NodeSettings};
use doppel_replica::{Partition, Refused};
use doppel_runtime::{Gone, Mailbox, PartitionId, ShardId};
use futures::future::{join_all, try_join_all};
use kafka_protocol::ResponseError;

use crate::control::Control;
use crate::shard::Shard;

pub(crate) struct Node {
    pub(crate) settings: Arc<NodeSettings>,
    pub(crate) cluster_id: String,
    pub(crate) advertised: Endpoint,
    pub(crate) shards: Vec<Mailbox<Shard>>,
    pub(crate) control: Mailbox<Control>,
}

/// A client is told to try again, as when a leader moves.
pub(crate) fn shutting_down(gone: Gone) -> Refused {
    Refused::new(ResponseError::NotLeaderOrFollower, gone)
}

impl Node {
    /// A topic's partitions go round the shards, from a start that differs between topics. Nothing
    /// on disk depends on it, so the shard count may change between boots.
    pub(crate) fn owner(&self, partition: PartitionId) -> ShardId {
        let first = crc32c::crc32c(partition.topic.0.as_bytes()) as usize;
        ShardId((first + partition.index as usize) % self.shards.len())
    }

    pub(crate) fn owner_of(&self, partition: PartitionId) -> &Mailbox<Shard> {
        &self.shards[self.owner(partition).0]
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
        let mut by_shard: BTreeMap<ShardId, Vec<(PartitionId, T)>> = BTreeMap::new();
        let route = |item: Result<(PartitionId, T), Refused>| {
            let item = item?;
            let owner = self.owner(item.0);
            by_shard.entry(owner).or_default().push(item);
            Ok(owner)
        };
        let owners: Vec<Result<ShardId, Refused>> = items.into_iter().map(route).collect();
        let calls = by_shard.into_iter().map(|(owner, items)| {
            let call = call.clone();
            async move {
                let results = self.shards[owner.0].call(|shard| call(shard, items)).await;
                (owner, results.unwrap_or_default().into_iter())
            }
        });
        let mut results = BTreeMap::from_iter(join_all(calls).await);
        let mut next_of = |owner| results.get_mut(&owner)?.next();
        let gather = |owner: Result<ShardId, Refused>| {
            next_of(owner?).unwrap_or_else(|| Err(shutting_down(Gone)))
        };
        owners.into_iter().map(gather).collect()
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
