//! This node's place in the cluster: its registration, its heartbeats and its leave.

use std::rc::Rc;

use doppel_cluster::{
    Feature, LogError, MemberState, MetadataLog, NodeEpoch, Record, Registration,
};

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
        features: Feature::supported_ranges(node.settings.controller.unstable_features),
    };
    log.propose(vec![Record::register(&log.image(), registration)])
        .await?;
    Ok(log
        .image()
        .member(node.id())
        .expect("it has registered")
        .epoch)
}

/// Starts the heartbeats and the controller's duties, and returns once this node is active.
// UNBUILT(controller)
pub(crate) async fn join(control: &Rc<Control>) {
    let (controller, id) = (&control.controller, control.controller.node.id());
    while let Some(member) = controller.image().member(id).filter(|it| it.is_fenced()) {
        _ = controller
            .propose(vec![member.becomes(MemberState::Active)])
            .await;
    }
}

/// Hands this node's partitions to other leaders, as far as that is possible in time.
// UNBUILT(controller)
pub(crate) async fn leave(_control: &Control) {}
