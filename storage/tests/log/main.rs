//! Logs on the simulated disk, under the real storage code.

mod bench;
mod checkpoints;
mod compaction;
mod cuts;
mod deletion;
mod faults;
mod lost_snapshot;
mod offline;
mod power_loss;
mod reading;
mod retention;
mod scrub;
mod truncation;
mod watermark;
