//! Measurements of whole nodes: `doppel bench` for users, and the comparison and the probes of
//! `doppel-perf`.
//!
//! This crate runs in a command's process, on no core of a node, and is internal to the binaries.

mod bench;
mod blocking;
mod ceiling;
pub mod compare;
mod extent;
mod figure;
mod folder;
mod key_value;
mod node;
pub mod probes;
mod produce;
mod source;
mod spread;
mod tail;
mod usage;

pub use bench::{BenchOptions, BenchReport, SweepCounts, UsersCluster, bench};
pub use figure::Figure;
pub use key_value::key_value;
