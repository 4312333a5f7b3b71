//! A topic, as the image holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::{LeaderEpoch, NodeId, TopicId};
use serde::{Deserialize, Serialize};

use super::Refusal;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: TopicId,
    /// The topic's own overrides.
    pub configs: BTreeMap<String, String>,
    /// By index. Images share all but the chunks that changed.
    pub partitions: imbl::Vector<Partition>,
    pub mirror: Option<TopicMirror>,
}

impl Topic {
    /// The partition with an index that came off the wire.
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The mirror that this topic belongs to, unless it has been told to stop.
    pub fn running_mirror(&self) -> Option<&TopicMirror> {
        self.mirror
            .as_ref()
            .filter(|mirror| mirror.desired != Desired::Stopped)
    }

    pub(super) fn check_not_mirroring(&self) -> Result<(), Refusal> {
        self.running_mirror().map_or(Ok(()), |tie| {
            Err(Refusal::TopicMirrored {
                topic: self.name.to_string(),
                mirror: tie.name.clone(),
            })
        })
    }
}

/// What is kept of a deleted topic until its logs are gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedTopic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: NodeId,
    pub replicas: Vec<NodeId>,
    pub leader_epoch: LeaderEpoch,
}

impl Partition {
    /// A partition whose only replica is on `node`.
    pub fn on(node: NodeId, leader_epoch: LeaderEpoch) -> Self {
        Self {
            leader: node,
            replicas: vec![node],
            leader_epoch,
        }
    }
}

/// A topic's tie to its mirror.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicMirror {
    pub name: String,
    pub desired: Desired,
    /// `None` where the source has no topic IDs.
    pub source_topic_id: Option<TopicId>,
}

/// The state that a mirrored topic's partitions should reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Desired {
    Mirroring,
    Stopped,
}
