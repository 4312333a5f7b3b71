//! The bodies of the calls about a cluster's nodes. As in `messages.rs`, fields may only be added.

use std::collections::BTreeMap;

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

/// Has a node fetch every metadata change that has been acknowledged so far. The answer says whether it
/// reached the controller in time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CatchUp {}

/// The node catches up first, and answers even if it cannot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribeNodes {
    /// Otherwise only those that are offline, under-replicated or moving.
    #[serde(default)]
    pub all_partitions: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    pub cluster_id: String,
    pub answered_by: NodeId,
    /// `None` if that node reaches none. The rest is then what it last knew.
    pub controller: Option<NodeId>,
    pub voters: Vec<NodeId>,
    /// Sorted by ID.
    pub nodes: Vec<NodeState>,
    /// The level in force of each feature.
    pub features: BTreeMap<String, i16>,
    pub partition_count: usize,
    /// Sorted by topic and partition.
    pub partitions: Vec<PartitionReplicas>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    pub id: NodeId,
    pub state: Liveness,
    pub address: String,
    pub peer_address: Option<String>,
    pub rack: Option<String>,
    /// The lowest and the highest level that it supports of each feature.
    pub features: BTreeMap<String, (i16, i16)>,
    pub leaders: usize,
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Liveness {
    Active,
    /// Shutting down.
    Leaving,
    /// Down, silent or starting.
    Fenced,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionReplicas {
    pub topic: String,
    pub partition: i32,
    pub leader: Option<NodeId>,
    /// While it moves, the old and the new ones.
    pub replicas: Vec<NodeId>,
    pub in_sync_replicas: Vec<NodeId>,
    /// A replica is out of sync, other than one that a move adds.
    pub under_replicated: bool,
    /// Too few are in sync for writes with `acks=all`.
    pub under_min_isr: bool,
    pub moving: Option<Moving>,
    /// Who an unclean election would make the leader of an offline partition.
    pub unclean_successor: Option<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moving {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}

impl ClusterState {
    pub fn node(&self, id: NodeId) -> Option<&NodeState> {
        self.nodes.iter().find(|node| node.id == id)
    }
}

impl PartitionReplicas {
    pub fn is_troubled(&self) -> bool {
        self.leader.is_none() || self.under_replicated || self.moving.is_some()
    }

    /// The replicas that it has, or will have once it has moved.
    pub fn target(&self) -> &[NodeId] {
        (self.moving.as_ref()).map_or(&self.replicas, |moving| &moving.to)
    }
}
