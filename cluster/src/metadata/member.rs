//! The cluster's nodes, as the image holds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

use super::Image;
use crate::Endpoint;

/// What a node says of itself at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    /// Names the node's data. Another one means that the data is gone.
    pub storage_id: String,
    /// For clients and followers.
    pub address: Endpoint,
    /// For Raft and the calls between control cores. A node that runs alone has none.
    pub peer_address: Option<Endpoint>,
    pub rack: Option<String>,
    /// The lowest and the highest level that it supports of each feature.
    pub features: BTreeMap<String, (i16, i16)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub registration: Registration,
    pub epoch: NodeEpoch,
    pub state: MemberState,
}

/// Tells a node's registrations apart, so that nothing said by or of an earlier process counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeEpoch(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    /// Starting, silent or shut down. It leads nothing, and clients are not told of it.
    Fenced,
    Active,
    /// Shutting down. It leads only what no other node can.
    Leaving,
}

impl Member {
    pub fn id(&self) -> NodeId {
        self.registration.id
    }
}

impl Image {
    pub fn member(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.members.get(&id)
    }

    /// All registered nodes, sorted by ID.
    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members.values()
    }

    /// Whether the node may be elected, or join an ISR.
    pub fn is_active(&self, id: NodeId) -> bool {
        (self.member(id)).is_some_and(|member| member.state == MemberState::Active)
    }

    /// The node that does a mirror's refresh and takes its commands. The mirrors are dealt to the active
    /// nodes in the order of their names.
    pub fn node_of_mirror(&self, name: &str) -> Option<NodeId> {
        let active = self.members.keys().filter(|&&id| self.is_active(id));
        let active = Vec::from_iter(active.copied());
        let place = self.mirrors.keys().take_while(|it| it.as_str() < name);
        Some(active[place.count().checked_rem(active.len())?])
    }
}
