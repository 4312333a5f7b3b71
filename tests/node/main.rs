//! Real doppel processes, driven by librdkafka, the command line and raw frames. They need no Java.

#[path = "../protocol/mod.rs"]
mod protocol;
mod proxy;
#[path = "../rig/mod.rs"]
mod rig;

mod admin;
mod advertised;
mod bad_commands;
mod bad_source;
mod bad_start;
mod bench;
mod catching_up;
mod commands;
mod connections;
mod failover;
mod group_commands;
mod groups;
mod log_dirs;
mod many_partitions;
mod mirroring;
mod placement;
mod probes;
mod restarts;
mod retention;
mod settings;
mod throttles;
mod topic_commands;
mod transactions;
mod verify;

/// What the scenarios of `protocol` run on in this program.
type Broker = rig::Doppel;
