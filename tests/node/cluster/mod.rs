//! Clusters of several doppel processes.

mod administration;
mod controller;
pub mod coordinators;
pub mod following;
mod leading;
mod mirror_commands;
mod mirroring;
mod quorum;
