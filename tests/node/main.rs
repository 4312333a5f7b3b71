//! Real doppel processes, driven by librdkafka, the command line and raw frames. They need no Java.

#[path = "../protocol/mod.rs"]
mod protocol;
mod proxy;
#[path = "../rig/mod.rs"]
mod rig;

mod acl_sync;
mod admin;
mod advertised;
mod authentication;
mod authorization;
mod bad_commands;
mod bad_source;
mod bad_start;
mod bench;
mod catching_up;
mod check;
mod cluster;
mod commands;
mod connections;
mod doctor;
mod failback;
mod failover;
mod formats;
mod group_commands;
mod groups;
mod installing;
mod interface;
mod lifecycle;
mod limits;
mod log_dirs;
mod many_partitions;
mod mirroring;
mod monitoring;
mod placement;
mod positions;
mod probes;
mod refresh;
mod restarts;
mod retention;
mod scrub;
mod settings;
mod settings_files;
mod share;
mod spellings;
mod swap;
mod throttles;
mod topic_commands;
mod transactions;
mod verify;
mod watching;

/// What the scenarios of `protocol` run on in this program.
type Broker = rig::Doppel;
