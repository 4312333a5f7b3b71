//! A live partition (its log, who may write to it, who waits on it), and the fetcher that fills
//! one from another broker.
//!
//! All of it runs on the shard that owns the partition, except [`Watcher`], which crosses shards.
//! The crate is internal to the `doppel` binary.

mod agenda;
mod commit;
mod cut;
pub mod fetcher;
mod follower;
mod follower_reads;
#[cfg(test)]
mod leader_tests;
mod log_start;
mod meter;
mod partition;
mod produce;
mod reads;
mod replication;
mod role;
mod share_reads;
mod watcher;

pub use agenda::Agenda;
pub use commit::Term;
pub use follower::{FollowerHost, Followers, UNSEEN_ELECTIONS};
pub use follower_reads::Heard;
pub use meter::Meter;
pub use partition::{Gate, Partition, Refused};
pub use produce::*;
pub use reads::{Asker, Consumer, OffsetQuery, ReadRequest};
pub use role::Role;
pub use share_reads::{Portion, PortionBatch};
pub use watcher::{Watcher, Watchers};
