//! The comparison of two logs.

use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use super::OffsetRange;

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
