//! What a shard's followers ask of the node.

use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::NodeEpoch;
use doppel_net::throttle::{Claim, Lease};
use doppel_replica::FollowerHost;
use doppel_runtime::ShardId;
use futures::future::LocalBoxFuture;

use crate::node::Node;

pub(super) struct ShardOfNode(pub(super) ShardId, pub(super) Arc<Node>);

impl FollowerHost for ShardOfNode {
    fn cluster_id(&self) -> String {
        self.1.folders.cluster_id.clone()
    }

    fn node_epoch(&self) -> NodeEpoch {
        self.1.epoch.get().copied().unwrap_or_default()
    }

    fn renew_leases(&self, version: u64, claims: Vec<Claim>) -> LocalBoxFuture<'_, Vec<Lease>> {
        let shard = self.0;
        let leases = self.1.control.call(async move |control| {
            let mut buckets = control.follower_buckets.borrow_mut();
            buckets.renew(Instant::now(), shard, version, claims)
        });
        Box::pin(async { leases.await.unwrap_or_default() })
    }

    fn shard_count(&self) -> usize {
        self.1.shards.len()
    }
}
