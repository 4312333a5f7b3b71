//! Consumer groups, share groups and transactions, as state machines without I/O or a clock.
//!
//! A coordinator covers one partition of an internal topic, and a share partition one of any topic. Each
//! runs on the shard that owns its partition. The crate is internal to the `doppel` binary.

mod contract;
mod fields;
pub mod group;
mod memory;
pub mod share_partition;
pub mod transaction;

pub use contract::{Coordinator, Entry, Producer, Stored, Unreadable, Write, partition_for};
pub use memory::Memory;
