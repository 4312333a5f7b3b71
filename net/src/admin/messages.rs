//! Errors, and the calls that create and alter a mirror or describe the shards.

use std::collections::BTreeMap;

use doppel_runtime::ShardId;
use serde::{Deserialize, Serialize};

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
