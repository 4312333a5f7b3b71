//! The kernel's threads that do a ring's blocking work, such as syncs.

use std::io;

/// Keeps this thread's ring workers on the CPUs that the thread itself may use. Left alone they run
/// anywhere in the cpuset, whatever `taskset` or `shards.cpus` say. Before Linux 5.14 they stay so.
pub fn keep_ring_workers_here() {
    let register = || {
        // SAFETY: a CPU set is plain bits, and the kernel writes no more than the size it is given.
        let (cpus, status) = unsafe {
            let mut cpus: libc::cpu_set_t = std::mem::zeroed();
            let status = libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus);
            (cpus, status)
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        // The workers belong to the thread, so any ring will do, and the executors hide theirs.
        io_uring::IoUring::new(1)?
            .submitter()
            .register_iowq_aff(&cpus)
    };
    if let Err(error) = register() {
        tracing::debug!("cannot set the CPUs of io_uring's workers: {error}");
    }
}
