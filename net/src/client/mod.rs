//! The client side: a connection to one broker, and a cluster's worth of them.

mod address;
mod cluster;
mod configs;
mod connection;
mod error;
mod groups;
mod handshake;
mod metadata;
mod reads;

pub use address::parse_bootstrap;
pub use cluster::Cluster;
pub use configs::{BROKER_RESOURCE, ConfigEntry, ConfigSource, TOPIC_RESOURCE, TopicConfigs};
pub use connection::{ClientOptions, Connection};
pub use error::ClientError;
pub use groups::GroupAnswers;
pub use metadata::{ClusterMetadata, PartitionMetadata, TopicMetadata};
pub use reads::{
    AbortedTransaction, EARLIEST, FetchFrom, Fetched, Isolation, LATEST, ListedOffset,
    throttle_time,
};
