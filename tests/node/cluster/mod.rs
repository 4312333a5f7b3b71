//! Clusters of several doppel processes.

mod administration;
mod controller;
mod coordinators;
mod following;
mod leading;
mod mirror_commands;
mod mirroring;
mod quorum;
