//! A topic, as the image holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Closure, Partition, Refusal};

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
    /// The version of the image in which a `reverse` last closed it. Since format version 5, like `closure`.
    #[serde(default)]
    pub handed_in: u64,
    /// While it has one, its leaders take no writes, and producers retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closure: Option<Closure>,
    /// The version of the first image that had it, since a mirror brings a deleted topic back under the
    /// same ID. 0 for one from before format version 5.
    #[serde(default)]
    pub created_in: u64,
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

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..self.partitions.len() as i32).map(move |index| PartitionId { topic, index })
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
