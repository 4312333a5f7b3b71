//! The cluster's nodes, as the image holds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

use super::{Feature, Image, Record, Refusal};
use crate::Endpoint;

/// What a node says of itself at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    /// Names the node's data. Another one means that the data is gone.
    pub storage_id: String,
    /// That of its inter-node listener.
    pub address: Endpoint,
    /// By their names. Without any, it has one for all clients. Since format version 6.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub listeners: BTreeMap<String, Endpoint>,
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

impl Registration {
    /// A node of this release on this host, for tests and simulations.
    pub fn local(id: NodeId) -> Self {
        Self {
            id,
            storage_id: format!("disk-{id}"),
            address: Endpoint {
                host: "localhost".to_owned(),
                port: 9092u16.wrapping_add(id.0 as u16),
            },
            listeners: BTreeMap::new(),
            peer_address: None,
            rack: None,
            features: Feature::supported_ranges(false),
        }
    }

    /// Where the clients of a listener reach it.
    pub fn address_on(&self, listener: &str) -> Option<&Endpoint> {
        let only = self.listeners.is_empty().then_some(&self.address);
        only.or_else(|| self.listeners.get(listener))
    }

    /// Whether both are starts of one node. Its folder's lock then shows that the earlier has ended.
    pub fn is_restart_of(&self, earlier: &Self) -> bool {
        self.storage_id == earlier.storage_id && self.address == earlier.address
    }
}

impl Record {
    /// A registration that follows the one in `image`.
    pub fn register(image: &Image, registration: Registration) -> Self {
        Self::RegisterNode {
            after: image.member(registration.id).map(|it| it.epoch),
            registration,
        }
    }
}

impl Member {
    pub fn is_fenced(&self) -> bool {
        self.state == MemberState::Fenced
    }

    /// The record that gives this registration another state.
    pub fn becomes(&self, state: MemberState) -> Record {
        Record::SetNodeState {
            node: self.id(),
            epoch: self.epoch,
            state,
        }
    }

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

    /// Whether the cluster has no node but this one, which may not have registered yet.
    pub fn is_alone(&self, id: NodeId) -> bool {
        self.members.keys().all(|&other| other == id)
    }

    /// Whether another process may take this ID.
    pub fn check_gone(&self, id: NodeId) -> Result<(), Refusal> {
        match self.member(id).filter(|member| !member.is_fenced()) {
            Some(member) => Err(Refusal::DuplicateNode {
                id,
                address: member.registration.address.to_string(),
            }),
            None => Ok(()),
        }
    }

    /// Registers [`Registration::local`] and makes it active, in this copy alone.
    pub fn admit(&mut self, id: NodeId) -> NodeEpoch {
        let record = Record::register(self, Registration::local(id));
        self.apply(&record).expect("the node may register");
        let record = self.members[&id].becomes(MemberState::Active);
        self.apply(&record).expect("it has registered");
        self.members[&id].epoch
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
