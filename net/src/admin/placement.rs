//! The bodies of the calls about a node's shards. As in `messages.rs`, fields may only be added.

use doppel_runtime::ShardId;
use serde::{Deserialize, Serialize};

use super::{ShardLoad, TopicPartition};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DescribePlacement {
    /// A list of names and patterns. Left out, it is every topic.
    pub topics: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodePlacement {
    pub shards: Vec<ShardLoad>,
    /// Sorted by topic and partition.
    pub partitions: Vec<PlacedPartition>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlacedPartition {
    pub topic: String,
    pub partition: i32,
    pub shard: ShardId,
    pub log_dir: String,
    /// Mirrored, produced and fetched, over the last few seconds.
    pub bytes_per_sec: u64,
}

/// Answered once the partitions are on the shard, and will be after a restart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovePartitions {
    pub partitions: Vec<TopicPartition>,
    pub shard: ShardId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rebalance {
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moved {
    pub topic: String,
    pub partition: i32,
    pub from_shard: ShardId,
    pub to_shard: ShardId,
}
