//! The calls that change a partition's state, and that describe it.

use std::fmt;

use doppel_runtime::{LeaderEpoch, NodeId, Offset, ProducerId, ShardId};
use serde::{Deserialize, Serialize};

/// The partitions reach `PAUSED` afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PauseMirror {
    pub name: String,
    pub topics: Option<String>,
}

/// The partitions reach `MIRRORING` afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResumeMirror {
    pub name: String,
    pub topics: Option<String>,
}

/// Answered once the cuts are ordered.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResyncMirror {
    pub name: String,
    pub topics: Option<String>,
    /// Only answer what would be cut.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteMirror {
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MirrorDeleted {
    /// False if there was no such mirror.
    pub deleted: bool,
    /// Those that it had, which are ordinary topics now.
    pub topics: Vec<String>,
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
    UleRecovery,
    Pausing,
    Paused,
    Stopping,
    Stopped,
    Failed,
}

impl PartitionState {
    pub const ALL: [Self; 9] = [
        Self::LogAlignment,
        Self::Mirroring,
        Self::EpochFencing,
        Self::UleRecovery,
        Self::Pausing,
        Self::Paused,
        Self::Stopping,
        Self::Stopped,
        Self::Failed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LogAlignment => "LOG_ALIGNMENT",
            Self::Mirroring => "MIRRORING",
            Self::EpochFencing => "EPOCH_FENCING",
            Self::UleRecovery => "ULE_RECOVERY",
            Self::Pausing => "PAUSING",
            Self::Paused => "PAUSED",
            Self::Stopping => "STOPPING",
            Self::Stopped => "STOPPED",
            Self::Failed => "FAILED",
        }
    }
}

impl fmt::Display for PartitionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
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
    /// The high watermark of the local log. Unknown if the log is offline.
    pub destination_offset: Option<Offset>,
    /// That log's start. Unknown likewise.
    #[serde(default)]
    pub log_start_offset: Option<Offset>,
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
    /// What the leader knows to be damaged, and cannot serve until it is repaired. Only the first few.
    #[serde(default)]
    pub damaged_ranges: Vec<OffsetRange>,
    /// The node that leads the partition, and so mirrors it.
    #[serde(default)]
    pub leader: Option<NodeId>,
    pub shard: ShardId,
    /// The replicas that it cannot go on without.
    #[serde(default)]
    pub awaited_replicas: Vec<NodeId>,
    /// Set until a new leader has read the stored state. Failovers and missed ranges are unknown meanwhile.
    #[serde(default)]
    pub is_unread: bool,
    /// The transactions that were open at the failover.
    pub aborted_transactions: Vec<FailoverAbort>,
    /// Those that are open now, which a failover would abort.
    #[serde(default)]
    pub open_transactions: Vec<FailoverAbort>,
    /// The latest failovers, oldest first. That of `failover_offset` is the last.
    #[serde(default)]
    pub failovers: Vec<FailoverPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailoverPoint {
    /// The offset after the last mirrored record.
    pub offset: Offset,
    /// The leader epoch of the last mirrored batch.
    pub mirrored_epoch: LeaderEpoch,
    /// The leader epoch that local writes began at.
    pub writable_epoch: LeaderEpoch,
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
