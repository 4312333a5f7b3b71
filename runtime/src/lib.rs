//! The ground that a node stands on: the shard and control executors, aligned buffers and their
//! pool, the disk and network interfaces, calls between cores, ID types and limits.
//!
//! This is the only crate that names glommio or tokio-uring, and the only one with `unsafe`. It is
//! internal to the `doppel` binary.

mod buffer;
mod clock;
mod control;
mod cpu_clock;
mod cpus;
mod disk;
pub mod gss;
mod ids;
mod latency;
pub mod limits;
mod loan;
mod mailbox;
mod network;
mod numa;
mod planted;
mod pool;
mod relay;
mod ring_workers;
mod shard;
mod signal;
mod socket;
mod start_error;
mod topology;

pub use buffer::{Buffer, Frozen, WeakFrozen, align_down, align_up};
pub use clock::{ClockWatch, now_ms};
pub use control::{ControlDisk, TokioNetwork, run_control};
pub use cpu_clock::{process_cpu_time, thread_cpu_time};
pub use cpus::{CpuError, CpuLayout, CpuWishes, allowed_cpus, allowed_cpus_best_first, pin_thread};
pub use disk::{Disk, File, FileSystem, Io, Mapping, Open, SimDisk, raise_open_file_limit};
pub use ids::{
    LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, ShardId, TopicId, random_cluster_id,
};
pub use latency::{Distribution, Latencies};
pub use mailbox::{Gone, Inbox, Mailbox, mailbox};
pub use network::Network;
pub use planted::Planted;
pub use pool::{Borrower, Charge, Draining, Pool, SetAside};
pub use relay::{across_threads, on_own_thread};
pub use ring_workers::keep_ring_workers_here;
pub use shard::{
    DiskTimes, ShardDisk, ShardNetwork, ShardOptions, ShardStream, run_shard, set_endless_turns,
    set_short_turns, spawn, yield_if_needed,
};
pub use signal::Signal;
pub use start_error::StartError;
