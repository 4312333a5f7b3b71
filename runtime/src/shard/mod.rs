//! A shard's executor: one thread, one glommio reactor, tasks that never leave it.

mod cancel;
mod disk;
mod file;
mod network;
mod timers;
mod turn;

use glommio::{GlommioError, LocalExecutorBuilder, Placement, TaskQueueHandle};
use rustix::process::{Resource, getrlimit};

pub use self::disk::ShardDisk;
pub use self::file::DiskTimes;
pub use self::network::{ShardNetwork, ShardStream};
pub use self::turn::{set_endless_turns, set_short_turns, yield_if_needed};
use crate::limits::POOL_MIN_BYTES;
use crate::numa::prefer_memory_near;
use crate::{StartError, pin_thread};

const GLOMMIO_LOCKED_BYTES: u64 = 512 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct ShardOptions {
    pub cpu: Option<usize>,
    /// The capacity of the [`crate::Pool`] that the shard will make.
    pub pool_bytes: usize,
}

impl Default for ShardOptions {
    fn default() -> Self {
        Self {
            cpu: None,
            pool_bytes: POOL_MIN_BYTES,
        }
    }
}

impl ShardOptions {
    /// The memory behind a pool. The margin covers fragmentation and disk reads.
    pub fn arena_bytes(pool_bytes: usize) -> usize {
        pool_bytes + pool_bytes / 8
    }
}

/// Turns this thread into a shard until `main` ends.
pub fn run_shard<F: Future>(options: ShardOptions, main: F) -> Result<F::Output, StartError> {
    // glommio's own refusal arrives as mere text.
    let locked = getrlimit(Resource::Memlock).current;
    if let Some(limit) = locked.filter(|&limit| limit < GLOMMIO_LOCKED_BYTES) {
        return Err(StartError::LockedMemory(format!(
            "the limit is {} KiB",
            limit / 1024
        )));
    }
    // Before anything is allocated, since a page stays on the node where it was first touched.
    if let Some(cpu) = options.cpu {
        pin_thread(cpu)?;
        prefer_memory_near(cpu);
    }
    // The arena is registered with the ring where the locked-memory limit allows it, and is ordinary
    // memory elsewhere.
    let arena_bytes = ShardOptions::arena_bytes(options.pool_bytes);
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(arena_bytes)
        .preempt_timer(turn::GLOMMIO_PREEMPT_TIMER)
        .make()
        .map_err(|error| match error {
            GlommioError::IoError(error) => StartError::from(error),
            other => StartError::Other(other.to_string()),
        })?;
    crate::keep_ring_workers_here();
    let main = async {
        spawn(timers::ring());
        let output = main.await;
        timers::end();
        cancel::end();
        output
    };
    Ok(executor.run(turn::with_turns(main))?)
}

/// Queues a task on this shard. It cannot be cancelled, since glommio leaks a dropped task: it must
/// notice for itself when it is no longer wanted.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    // `spawn_local` would run it on the spot, inside whatever the caller has borrowed.
    let queued = glommio::spawn_local_into(task, TaskQueueHandle::default());
    queued.expect("the default queue exists").detach();
}

/// The operating system's own error, which glommio's conversion would turn into text.
fn os_error(error: GlommioError<()>) -> std::io::Error {
    match error {
        GlommioError::IoError(source) | GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}
