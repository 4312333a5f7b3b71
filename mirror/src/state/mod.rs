//! A mirrored partition's actual state, as `__mirror_state` stores it.

mod table;

use doppel_net::admin::{FailoverAbort, FailoverPoint, OffsetRange, PartitionState};
use doppel_runtime::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

pub use self::table::{Admitted, StateTable, Tenure};

pub const STATE_TOPIC: &str = doppel_cluster::MIRROR_STATE_TOPIC;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StateRecord {
    pub(crate) state: PartitionState,
    /// The writer's. Together with `state_epoch` it fences a stale writer.
    pub(crate) leader_epoch: LeaderEpoch,
    /// Counts the partition's records.
    pub(crate) state_epoch: u64,
    pub(crate) source_end: Option<SourceEnd>,
    pub(crate) missed_ranges: Vec<OffsetRange>,
    pub(crate) failure: Option<Failure>,
    pub(crate) failover: Option<Failover>,
    /// The topic's run that all the above is about.
    #[serde(default)]
    pub(crate) run: u32,
    /// The number of the last cut that has been carried out.
    #[serde(default)]
    pub(crate) cut: u32,
    /// When the source was last heard, before a cut made `source_end` void.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) heard_at_ms: Option<i64>,
    /// The batches before this were written during a long absence, and have not all been fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unseen_to: Option<Offset>,
    /// Where the last cut was ordered, if it left nothing and so took the log back to offset 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) emptied_at: Option<Offset>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_failovers: Vec<FailoverPoint>,
    /// The topic's, which tells it from a deleted one with its ID.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) created_in: u64,
    /// The log's start when the source first answered. A replica that is still empty is owed nothing before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) began_at: Option<Offset>,
}

fn is_zero(value: &u64) -> bool {
    *value == 0
}

impl StateRecord {
    /// What a partition that has no record starts from.
    pub(crate) fn blank(created_in: u64, run: u32) -> Self {
        Self {
            state: PartitionState::LogAlignment,
            leader_epoch: LeaderEpoch::NONE,
            state_epoch: 0,
            source_end: None,
            missed_ranges: Vec::new(),
            failure: None,
            failover: None,
            run,
            cut: 0,
            heard_at_ms: None,
            unseen_to: None,
            emptied_at: None,
            earlier_failovers: Vec::new(),
            created_in,
            began_at: None,
        }
    }

    pub(crate) fn forget_source_end(&mut self) {
        let heard_at_ms = self.source_end.take().map(|end| end.at_ms);
        self.heard_at_ms = heard_at_ms.or(self.heard_at_ms);
    }

    pub(crate) fn failovers(&self) -> Vec<FailoverPoint> {
        let last = self.failover.as_ref().map(|last| FailoverPoint {
            offset: last.offset,
            mirrored_epoch: last.mirrored_epoch,
            writable_epoch: last.writable_epoch,
        });
        self.earlier_failovers.iter().copied().chain(last).collect()
    }
}

/// The source's high watermark, and when it was heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SourceEnd {
    pub(crate) offset: Offset,
    pub(crate) at_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// The cause and the remedy.
    pub(crate) message: String,
    pub(crate) attempts: u32,
}

/// Fixed before anything is written after the mirrored records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Failover {
    /// The offset after the last mirrored record.
    pub(crate) offset: Offset,
    /// The leader epoch of the last mirrored batch.
    pub(crate) mirrored_epoch: LeaderEpoch,
    /// The leader epoch that local writes begin at.
    pub(crate) writable_epoch: LeaderEpoch,
    pub(crate) aborted: Vec<FailoverAbort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum StateError {
    #[error("a record in {STATE_TOPIC} has format version {0}; run the newer doppel that wrote it")]
    Newer(u32),
    #[error(
        "a record in {STATE_TOPIC} cannot be read ({0}); restore the data folder from a backup"
    )]
    Unreadable(String),
    #[error("a newer leader has written the partition's mirror state")]
    Fenced,
    #[error("{STATE_TOPIC} is not available: {0}")]
    Unavailable(String),
    /// With the index of its partition. It passes, and a store may have had its effect.
    #[error("waiting for {STATE_TOPIC}-{0}: {1}")]
    Unanswered(i32, String),
}
