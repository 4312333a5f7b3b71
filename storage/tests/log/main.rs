//! Logs on the simulated disk, under the real storage code.

mod bench;
mod faults;
mod power_loss;
mod reading;
