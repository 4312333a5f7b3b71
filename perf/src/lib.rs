//! `doppel bench`: how fast a real node mirrors, beside the most that this host could.
//!
//! A replaying source feeds, in turns, a bare socket → CRC → O_DIRECT loop and a `doppel serve`
//! process. This crate runs in the command line's process, on no core of a node, and is internal to
//! the binary.

#![allow(dead_code, unused_imports, reason = "the probes that use them follow")]

mod bench;
mod blocking;
mod ceiling;
pub mod compare;
mod extent;
mod folder;
mod node;
pub mod probes;
mod report;
mod source;
mod spread;
mod tail;
mod usage;

pub use bench::{BenchOptions, bench};
pub use report::BenchReport;
