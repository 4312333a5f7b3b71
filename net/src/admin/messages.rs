//! The bodies of the mirror admin calls. docs/admin-protocol.md describes them.
//!
//! Fields may be added, with a default. None may be removed or change its meaning.

use std::collections::BTreeMap;
use std::fmt;

use doppel_runtime::{Offset, ProducerId, ShardId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{DescribePlacement, MovePartitions, Moved, NodePlacement, Rebalance};

/// A request in doppel's private API key range.
pub trait AdminRequest: Serialize + DeserializeOwned {
    const KEY: i16;
    type Response: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($key:literal: $request:ty => $response:ty;)*) => {
        $(impl AdminRequest for $request {
            const KEY: i16 = $key;
            type Response = $response;
        })*

        /// The API key of every admin call. Each has version 0 alone.
        pub const KEYS: &[i16] = &[$($key),*];
    };
}

calls! {
    32000: CreateMirror => MirrorCreated;
    32001: StartMirror => TopicsChanged;
    32002: StopMirror => TopicsChanged;
    32003: ListMirrors => Vec<MirrorSummary>;
    32004: DescribeMirrors => Description;
    32005: VerifyMirror => Vec<Verification>;
    32006: DescribeShards => Vec<ShardLoad>;
    32007: RecoverMirror => TopicsChanged;
    32008: AlterMirror => MirrorAltered;
    32010: DescribePlacement => NodePlacement;
    32011: MovePartitions => Vec<Moved>;
    32012: Rebalance => Vec<Moved>;
}

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    /// The nearest of Kafka's error codes.
    pub code: i16,
    /// The cause and the remedy.
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateMirror {
    pub name: String,
    /// The mirror's settings, `bootstrap.servers` among them.
    pub config: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorCreated {
    pub source_cluster_id: String,
    /// False if the mirror was there already, with the same settings.
    pub created: bool,
    pub warnings: Vec<String>,
}

/// Answered once every shard goes by the new settings. Keys that it does not name stay as they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterMirror {
    pub name: String,
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    #[serde(default)]
    pub delete: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MirrorAltered {
    /// False if the mirror had these settings already.
    pub changed: bool,
    /// All that is set on the mirror now.
    pub config: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

/// Answered once the topics exist here. Their partitions reach `MIRRORING` afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartMirror {
    pub name: String,
    /// A list of names and patterns, as the user typed it.
    pub topics: Option<String>,
    pub exclude: Option<String>,
}

/// Answered once the wish is stored. The partitions reach `STOPPED` afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopMirror {
    pub name: String,
    pub topics: Option<String>,
}

/// Has failed partitions try again. They reach `MIRRORING`, or fail again, afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecoverMirror {
    pub name: String,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicsChanged {
    /// The topics that the call covered, those already in the wanted state included.
    pub topics: Vec<String>,
    /// Selected topics that were left alone.
    pub refused: Vec<Refusal>,
    pub warnings: Vec<String>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DescribeMirrors {
    /// One mirror, or all of them.
    pub name: Option<String>,
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// Sorted by mirror, topic and partition.
    pub partitions: Vec<PartitionStatus>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PartitionState {
    LogAlignment,
    Mirroring,
    EpochFencing,
    Stopping,
    Stopped,
    Failed,
}

impl fmt::Display for PartitionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::LogAlignment => "LOG_ALIGNMENT",
            Self::Mirroring => "MIRRORING",
            Self::EpochFencing => "EPOCH_FENCING",
            Self::Stopping => "STOPPING",
            Self::Stopped => "STOPPED",
            Self::Failed => "FAILED",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionStatus {
    pub mirror: String,
    pub topic: String,
    pub partition: i32,
    pub state: PartitionState,
    /// The source's high watermark. Unknown whenever `lag` is.
    pub source_offset: Option<Offset>,
    /// The end of the local log. Unknown if the log is offline.
    pub destination_offset: Option<Offset>,
    /// Unknown before the first fetch, while the source is unreachable, and once stopped.
    pub lag: Option<i64>,
    /// 0 when caught up, else the time since the partition last was, or since it began fetching.
    pub lag_ms: Option<i64>,
    pub last_known_lag: Option<i64>,
    /// When `last_known_lag` was measured, in milliseconds since 1970.
    pub last_fetch_at: Option<i64>,
    /// Where the mirrored records end and this cluster's own begin.
    pub failover_offset: Option<Offset>,
    pub retry_attempt: u32,
    pub error_message: Option<String>,
    pub missed_ranges: Vec<OffsetRange>,
    pub shard: ShardId,
    /// The transactions that were open at the failover.
    pub aborted_transactions: Vec<FailoverAbort>,
}

/// The offsets from `from` up to, but not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRange {
    pub from: Offset,
    pub to: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailoverAbort {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub first_offset: Offset,
}

/// Answered when the partitions have been read to their ends, which can take long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifyMirror {
    pub name: String,
    /// At most [`doppel_runtime::limits::VERIFY_PARTITIONS`].
    pub partitions: Vec<TopicPartition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub topic: String,
    pub partition: i32,
    /// The range that both sides hold, if any.
    pub compared: Option<OffsetRange>,
    pub batches: u64,
    pub bytes: u64,
    /// Ranges before or after `compared`. They are no difference: a mirror may lag.
    pub only_at_source: Vec<OffsetRange>,
    pub only_here: Vec<OffsetRange>,
    pub difference: Option<Difference>,
    /// Why the comparison could not be finished.
    pub error_message: Option<String>,
}

/// The first place where the two logs differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub offset: Offset,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeShards {}

/// A shard's counters since the node started.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShardLoad {
    pub shard: ShardId,
    /// The CPU that it is pinned to.
    pub cpu: Option<usize>,
    pub partitions: usize,
    /// Mirrored, produced and fetched, over the last few seconds.
    #[serde(default)]
    pub bytes_per_sec: u64,
    /// Bytes of batches that fetchers appended.
    pub mirrored_bytes: u64,
    /// Record bytes copied in user space on their way to disk.
    pub copied_bytes: u64,
    pub pool_bytes: usize,
    /// The most that was ever taken from the pool, overdraft included.
    pub pool_peak_bytes: usize,
}
