//! Kafka's wire protocol: frames, guarded decoding, clients of one broker or a whole cluster, and
//! the token buckets that limit mirror traffic.
//!
//! Everything is generic over a byte stream or a [`doppel_runtime::Network`], so it runs on the
//! shards, on the control core and in the command line alike. The crate is internal to the binary.

pub mod admin;
mod chunks;
mod client;
mod fetch_reply;
mod frame;
mod guard;
mod head;
pub mod peer;
pub mod share;
mod text;
pub mod throttle;

pub use client::{
    AbortedTransaction, BROKER_RESOURCE, ClientError, ClientOptions, Cluster, ClusterMetadata,
    ConfigEntry, ConfigSource, Connection, EARLIEST, FetchFrom, Fetched, GROUP_RESOURCE,
    GroupAnswers, Isolation, LATEST, ListedOffset, PartitionMetadata, TOPIC_RESOURCE, TopicConfigs,
    TopicMetadata, parse_bootstrap, throttle_time,
};
pub use fetch_reply::{
    DivergingEpoch, FetchReply, NodeEndpoint, PartitionReply, TopicReply, encode_fetch_response,
};
pub use frame::{FrameError, read_frame, read_frame_after, write_chunks};
pub use guard::{Guarded, WireError, decode, populated};
pub use head::{RequestHead, encode_response};
pub use text::{api_name, error_name, printable};
