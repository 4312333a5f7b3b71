//! The client side: a connection to one broker, and a cluster's worth of them.

mod access;
mod address;
mod cluster;
mod configs;
mod connection;
mod error;
mod groups;
mod handshake;
mod login;
mod metadata;
mod reads;

pub(crate) use address::host_of;
pub use address::parse_bootstrap;
pub use cluster::Cluster;
pub use configs::{
    BROKER_RESOURCE, ConfigEntry, ConfigSource, GROUP_RESOURCE, TOPIC_RESOURCE, TopicConfigs,
};
pub use connection::{ClientOptions, Connection};
pub use error::ClientError;
pub use groups::GroupAnswers;
pub(crate) use login::renewal_time;
pub use metadata::{ClusterMetadata, PartitionMetadata, TopicMetadata};
pub use reads::{
    AbortedTransaction, EARLIEST, FetchFrom, Fetched, Isolation, LATEST, ListedOffset,
    throttle_time,
};
