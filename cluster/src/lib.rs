//! Settings, names and lists, the metadata records and their image, the metadata log, and placement.
//!
//! The log runs on the control core. Everything else is plain data that any core may hold.
//! This crate is internal to the `doppel` binary.

mod controller;
mod internal_topics;
mod isr;
mod log;
mod metadata;
mod name_list;
mod names;
mod placement;
mod quoted;
pub mod replica_plan;
mod settings;

pub use controller::{Dismissal, Duties, Heartbeat, Phase, Verdict, awaited_by_leaver};
pub use internal_topics::{
    KAFKA_METADATA_TOPIC, MIRROR_STATE_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal_topic,
};
pub use isr::{Assigned, FollowerFetch, Leadership, Stranger};
pub use log::{
    CallServer, EarlyServer, Joining, LogError, MetadataLog, QuorumDescription, QuorumMember,
};
pub use metadata::*;
pub use name_list::{ListError, NameList, Unmatched};
pub use names::{NameError, check_mirror_name, check_topic_name};
pub use placement::{Move, Place, Placement, SavedPlacement, ShardRates, Weighed, rebalance};
pub use settings::*;
