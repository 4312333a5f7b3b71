mod ids;
pub mod limits;
mod network;
#[path = "control/network.rs"]
mod tokio_network;
pub use ids::{LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, ShardId, TopicId, random_cluster_id};
pub use network::{Network, now_ms};
pub use tokio_network::TokioNetwork;
