//! What a mirror asks a source that is doppel, to tell a failback from other starts.

use doppel_runtime::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeHistory {
    /// Names, not patterns.
    pub topics: Vec<String>,
    /// Without it, each topic's `partitions` is empty.
    #[serde(default)]
    pub failovers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// Those that exist.
    pub topics: Vec<TopicHistory>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicHistory {
    pub name: String,
    /// The ID of the cluster that a mirror is copying it from, paused or not.
    pub mirrored_from: Option<String>,
    /// Those whose logs are online, by index.
    pub partitions: Vec<PartitionHistory>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionHistory {
    pub partition: i32,
    /// The latest in the log, be it this cluster's or one that was mirrored. Retention does not remove it.
    pub failover: Option<LoggedFailover>,
    /// Its mirror was told to leave out what came before this offset.
    pub mirror_from: Option<Offset>,
}

/// A `stop`, as a log shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoggedFailover {
    /// Where its markers and its reset record begin.
    pub offset: Offset,
    /// The epoch of the batch before them, if there was one.
    pub mirrored_epoch: Option<LeaderEpoch>,
    /// Their own epoch.
    pub writable_epoch: LeaderEpoch,
}
