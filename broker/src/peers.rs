//! Calls from any core to any node's control core, this node's included.
//!
//! A call and its answer each carry their sender's metadata version, and wait until the receiver's shards
//! have it. So neither side acts on older metadata than the other had.

use std::collections::BTreeMap;
use std::rc::Rc;

use doppel_cluster::Image;
use doppel_runtime::{Gone, NodeId, PartitionId};
use futures::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control::Control;
use crate::node::Node;

/// `control/peer_calls.rs` must list it.
pub(crate) trait PeerCall: Serialize + DeserializeOwned + Send + 'static {
    /// Its name on the wire.
    const NAME: &'static str;
    /// Without the waits for metadata, a large change does not delay the call.
    const WAITS_FOR_METADATA: bool = true;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    async fn serve(self, control: Rc<Control>) -> Self::Answer;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PeerError {
    /// The call has had no effect.
    #[error("node {0} cannot be reached: {1}")]
    Unreached(NodeId, String),
    /// The call may have had its effect, or may still have it.
    #[error("node {0} has not answered: {1}")]
    Unanswered(NodeId, String),
    #[error("the partition has no leader; start a node that holds it")]
    Leaderless,
    #[error(transparent)]
    Gone(#[from] Gone),
}

impl Node {
    pub(crate) fn id(&self) -> NodeId {
        self.settings.node_id
    }

    /// A call may take any time. One to a node that has fallen silent fails after ten seconds.
    pub(crate) async fn ask<C: PeerCall>(
        &self,
        to: NodeId,
        call: C,
    ) -> Result<C::Answer, PeerError> {
        let is_here = to == self.id();
        let asked = self.control.call(async move |control| match is_here {
            true => Ok(call.serve(control).await),
            false => control.ask_peer(to, call).await,
        });
        asked.await?
    }

    /// Takes items to the leaders of their partitions, in one call to each node. Its answer has one
    /// result for each item.
    pub(crate) async fn ask_leaders<T, R, C: PeerCall<Answer = Vec<R>>>(
        &self,
        image: &Image,
        items: Vec<(PartitionId, T)>,
        call: impl Fn(Vec<(PartitionId, T)>) -> C,
    ) -> Vec<Result<R, PeerError>> {
        let mut results = Vec::from_iter(items.iter().map(|_| Err(PeerError::Leaderless)));
        let mut by_node: BTreeMap<NodeId, (Vec<usize>, Vec<_>)> = BTreeMap::new();
        for (number, item) in items.into_iter().enumerate() {
            let leader = image.partition(item.0).map(|it| it.leader);
            if let Some(leader) = leader.filter(|&it| it != NodeId::NONE) {
                by_node.entry(leader).or_default().extend([(number, item)]);
            }
        }
        let calls = by_node.into_iter().map(|(node, (numbers, items))| {
            let call = call(items);
            async move { (numbers, self.ask(node, call).await) }
        });
        for (numbers, answer) in join_all(calls).await {
            match answer {
                Ok(all) => (numbers.into_iter().zip(all)).for_each(|(n, it)| results[n] = Ok(it)),
                Err(error) => (numbers.into_iter()).for_each(|n| results[n] = Err(error.clone())),
            }
        }
        results
    }
}
