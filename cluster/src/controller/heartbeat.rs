//! What a node tells the controller, and what it is answered.

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

use crate::quoted::Quoted;
use crate::{Image, NodeEpoch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
    pub epoch: NodeEpoch,
    /// The version of the metadata log's image.
    pub received: u64,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It has not registered yet, and speaks under the epoch of its process before.
    Restarting,
    /// Its shards have the image with this version.
    Running(u64),
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Heard,
    /// A restarting node must not register yet.
    Wait,
    NotController,
    Dismissed(Dismissal),
}

/// Why a process must end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Dismissal {
    #[error(
        "another process, at {}, has registered as node {id} while this one was silent; give each node \
         a node.id of its own",
        Quoted(address)
    )]
    Superseded { id: NodeId, address: String },
    #[error("node {0} has been unregistered; start it again to have it join as a new node")]
    Unregistered(NodeId),
}

impl Image {
    /// What this image holds against a process that had its registration in the image of version `seen`.
    pub fn dismissal(&self, id: NodeId, epoch: NodeEpoch, seen: u64) -> Option<Dismissal> {
        match self.member(id) {
            Some(member) => (member.epoch > epoch).then(|| Dismissal::Superseded {
                id,
                address: member.registration.address.to_string(),
            }),
            None => (self.version() >= seen).then_some(Dismissal::Unregistered(id)),
        }
    }
}
