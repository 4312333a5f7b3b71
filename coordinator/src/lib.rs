//! Consumer groups and transactions, as state machines without I/O or a clock.
//!
//! Each machine covers one partition of an internal topic, and runs on the shard that owns that
//! partition. The crate is internal to the `doppel` binary.

mod contract;
mod fields;
pub mod group;
mod memory;
pub mod transaction;

pub use contract::{Coordinator, Entry, Producer, Stored, Unreadable, Write, partition_for};
pub use memory::Memory;
