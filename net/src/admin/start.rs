//! The calls that start topics, and that list the mirrors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{OffsetRange, PartitionState};

/// Answered once the topics exist here. Their partitions reach `MIRRORING` afterwards.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StartMirror {
    pub name: String,
    /// A list of names and patterns, as the user typed it.
    pub topics: Option<String>,
    pub exclude: Option<String>,
    /// Whether local writes may be cut where this is no failback.
    #[serde(default)]
    pub truncate: bool,
}

/// Answers as [`StartMirror`] would, and changes nothing. It is a call of its own, so that a node which
/// does not know it refuses it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RehearseStart(pub StartMirror);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicsChanged {
    /// The topics that the call covered, those already in the wanted state included.
    pub topics: Vec<String>,
    /// Selected topics that were left alone.
    pub refused: Vec<Refusal>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub cuts: Vec<PlannedCut>,
}

/// Offsets that move to `diverged/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedCut {
    pub topic: String,
    pub partition: i32,
    pub offsets: OffsetRange,
    /// Why they may go, in words.
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub topic: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListMirrors {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorSummary {
    pub name: String,
    pub bootstrap_servers: String,
    pub source_cluster_id: String,
    pub topics: usize,
    pub partitions: usize,
    /// How many partitions are in each state.
    pub states: BTreeMap<PartitionState, usize>,
    /// Summed over the partitions that are not stopped. Unknown if any of theirs is.
    pub lag: Option<i64>,
    /// When the source last answered a Metadata request, in milliseconds since 1970.
    pub last_metadata_at: Option<i64>,
    pub error_message: Option<String>,
}
