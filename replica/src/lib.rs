//! A live partition (its log, who may write to it, who waits on it), and the fetcher that fills
//! one from another broker.
//!
//! All of it runs on the shard that owns the partition, except [`Watcher`], which crosses shards.
//! The crate is internal to the `doppel` binary.

mod cut;
pub mod fetcher;
mod log_start;
mod meter;
mod partition;
mod produce;
mod reads;
mod watcher;

pub use meter::Meter;
pub use partition::{Gate, Partition, Refused};
pub use produce::*;
pub use reads::{OffsetQuery, ReadRequest};
pub use watcher::Watcher;
