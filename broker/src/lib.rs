//! A running node: start-up and shutdown, the shard and control loops, and the Kafka APIs.
//!
//! `control`, `http` and `metrics` run on the control core. `shard`, `connection` and `api` run on the
//! shards. `node` is what all of them share. The crate is internal to the `doppel` binary.

mod api;
mod connection;
mod control;
mod descriptors;
mod doctor;
#[cfg(test)]
mod generated;
mod http;
mod joining;
mod metrics;
mod new_partitions;
mod node;
mod peers;
mod pieces;
mod positions;
mod quotas;
mod reloading;
mod serve;
mod shard;

pub use doctor::{Finding, Verdict, examine, examine_rings};
pub use serve::{ServeError, serve};
