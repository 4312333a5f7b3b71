//! A topic, as the image holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::{LeaderEpoch, NodeId, Offset, TopicId};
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
    /// It outlives the mirror. Since format version 4, like the field below.
    #[serde(default)]
    pub run: Run,
    /// The ID of the cluster that `reverse` is handing the topic to. It takes no new records meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_to: Option<String>,
}

/// One spell of being mirrored, and the writable time after it. A topic is created in run 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub number: u32,
    /// 0 in run 0.
    pub began_at_ms: i64,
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

    /// Whether a mirror is to fetch and sync it: it is neither paused nor stopped.
    pub fn is_syncing(&self) -> bool {
        (self.mirror.as_ref()).is_some_and(|mirror| mirror.desired == Desired::Mirroring)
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
    /// The latest cuts, oldest first. Since format version 4, like the field below.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuts: Vec<Cut>,
    /// The mirror leaves out what the source has before this offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_from: Option<Offset>,
}

/// An order to move the end of a log to `diverged/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// A partition's cuts count from 1.
    pub number: u32,
    /// The first offset that goes. With `None` the whole log does, and it begins anew.
    pub offset: Option<Offset>,
    pub cause: CutCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CutCause {
    UncleanElection,
    Failback,
    /// All that goes was written by `stop`.
    OwnMarkers,
    /// `start --truncate`.
    Truncate,
    Resync,
}

impl Partition {
    /// A partition whose only replica is on `node`.
    pub fn on(node: NodeId, leader_epoch: LeaderEpoch) -> Self {
        Self {
            leader: node,
            replicas: vec![node],
            leader_epoch,
            cuts: Vec::new(),
            mirror_from: None,
        }
    }

    pub fn next_cut_number(&self) -> u32 {
        self.cuts.last().map_or(1, |last| last.number + 1)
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
    Paused,
    Stopped,
}
