//! This node's place in the cluster: its registration, its heartbeats and its leave.

use std::rc::Rc;

use doppel_cluster::{Applied, LogError, MetadataLog, NodeEpoch, Record, Registration};

use super::Control;
use crate::node::Node;

/// Comes before the shards open anything. On return the log's image has the registration.
// UNBUILT(controller): duplicates, features, a full disk.
pub(crate) async fn register(node: &Node, log: &MetadataLog) -> Result<NodeEpoch, LogError> {
    let registration = Registration {
        id: node.id(),
        storage_id: node.storage_id.clone(),
        address: node.advertised.clone(),
        peer_address: node.peer_address.clone(),
        rack: node.settings.rack.clone(),
        features: Default::default(),
    };
    let outcomes = log
        .propose(vec![Record::RegisterNode(registration)])
        .await?;
    match outcomes[0] {
        Ok(Applied::Registered(epoch)) => Ok(epoch),
        _ => unreachable!("a registration is never refused"),
    }
}

/// Starts the heartbeats and the controller's duties, and returns once this node is active.
// UNBUILT(controller)
pub(crate) async fn join(_control: &Rc<Control>) {}

/// Hands this node's partitions to other leaders, as far as that is possible in time.
// UNBUILT(controller)
pub(crate) async fn leave(_control: &Control) {}
