//! A thread beside each shard, for batches and patterns that would hold up the shard's other clients.
//!
//! Codecs cannot be paused, so the kernel does it. The thread starts when it is first needed, and has
//! its shard's CPUs. It takes one job at a time, which bounds the memory for decompression.

use std::cell::RefCell;
use std::io;
use std::sync::mpsc;

use doppel_runtime::across_threads;
use futures::channel::oneshot;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static JOBS: RefCell<Option<mpsc::Sender<Job>>> = const { RefCell::new(None) };
}

/// A connection waits for its job, so there are no more jobs than connections.
pub(in crate::api) async fn run<R: Send + 'static>(
    job: impl FnOnce() -> R + Send + 'static,
) -> io::Result<R> {
    let jobs = JOBS.take().map_or_else(start, Ok)?;
    let (reply, result) = oneshot::channel();
    jobs.send(Box::new(move || drop(reply.send(job()))))
        .map_err(|_| io::ErrorKind::BrokenPipe)?;
    JOBS.set(Some(jobs));
    across_threads(result).await.map_err(io::Error::other)
}

fn start() -> io::Result<mpsc::Sender<Job>> {
    let (jobs, queue) = mpsc::channel::<Job>();
    let thread = std::thread::Builder::new().name("validator".to_owned());
    thread.spawn(move || queue.into_iter().for_each(|job| job()))?;
    Ok(jobs)
}
