//! The calls that start topics, and that list the mirrors.

use std::collections::BTreeMap;

use doppel_runtime::Offset;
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
    /// Left out, it is the earliest.
    #[serde(default)]
    pub from: Option<StartFrom>,
}

/// Where the partitions begin that hold nothing yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StartFrom {
    Earliest,
    Latest,
    /// The first record at or after this many milliseconds since 1970, or else the end.
    Time(i64),
    Offset(Offset),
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
    /// Those that have run since the node started.
    #[serde(default)]
    pub syncs: Vec<SyncStatus>,
}

/// How one of a mirror's periodic syncs fares. Times are milliseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncStatus {
    /// `topics`, `configs` or `groupOffsets`.
    pub name: String,
    pub last_success_at: Option<i64>,
    /// Since the node started.
    pub failures: u64,
    /// Whether its last attempt failed.
    pub failing: bool,
    /// It stays after the sync has succeeded again.
    pub last_error: Option<String>,
    pub last_error_at: Option<i64>,
    /// What it leaves out or holds back, and why.
    pub skipped: Vec<String>,
}
