//! The ceiling's disk side: large O_DIRECT writes to one preallocated file, several at a time.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::thread;

use anyhow::{Context, Result};
use doppel_runtime::{
    Buffer, Disk, File, Open, Pool, ShardDisk, ShardOptions, align_up, run_shard, spawn,
    yield_if_needed,
};
use futures::StreamExt;
use futures::channel::mpsc;

use super::MIB;

/// Writes of 1 MiB or less measured slower, and cost more CPU for each byte.
const WRITE_BYTES: usize = 2 * MIB;
const WRITES_IN_FLIGHT: usize = 16;
/// The most writers of one file.
pub(super) const WRITERS: usize = WRITES_IN_FLIGHT;
const POOL_BYTES: usize = (WRITES_IN_FLIGHT + WRITERS) * WRITE_BYTES;
const UNWRITABLE: &str = "cannot write the ceiling's file";

/// Runs `copy` on a thread and a ring of its own.
pub(super) fn on_shard<T: Send, F: Future<Output = Result<T>>>(
    cpu: Option<usize>,
    copy: impl FnOnce() -> F + Send,
) -> Result<T> {
    let pool_bytes = POOL_BYTES;
    let shard = || run_shard(ShardOptions { cpu, pool_bytes }, copy())?;
    thread::scope(|scope| scope.spawn(shard).join()).expect("the ceiling does not panic")
}

pub(super) struct Target {
    file: Rc<dyn File>,
    pool: Rc<Pool>,
    /// Where the next write goes.
    end: Cell<u64>,
}

impl Target {
    pub async fn create(path: &Path, bytes: u64) -> Result<Rc<Self>> {
        let unwritable = || format!("cannot write {path:?}");
        let file = ShardDisk.open(path, Open::Empty).await;
        let file = file.with_context(unwritable)?;
        let allocated = file.allocate(bytes + MIB as u64).await;
        allocated.with_context(unwritable)?;
        Ok(Rc::new(Self {
            file,
            pool: Pool::new(POOL_BYTES),
            end: Cell::new(0),
        }))
    }

    pub async fn sync(&self) -> Result<()> {
        self.file.sync().await.context(UNWRITABLE)
    }
}

/// Gathers what one connection receives.
pub(super) struct Writer {
    target: Rc<Target>,
    buffer: Buffer,
    filled: usize,
    written: u64,
    in_flight: usize,
    most_in_flight: usize,
    report: mpsc::UnboundedSender<io::Result<()>>,
    /// Holds at most `in_flight` results.
    results: mpsc::UnboundedReceiver<io::Result<()>>,
}

impl Writer {
    /// One of `writers`, which share the writes in flight.
    pub fn new(target: &Rc<Target>, writers: usize) -> Self {
        let (report, results) = mpsc::unbounded();
        Self {
            target: target.clone(),
            buffer: target.pool.take_now(WRITE_BYTES),
            filled: 0,
            written: 0,
            in_flight: 0,
            most_in_flight: (WRITES_IN_FLIGHT / writers).max(1),
            report,
            results,
        }
    }

    /// Where the next bytes go, at most `bytes` of them.
    pub fn room(&mut self, bytes: usize) -> &mut [u8] {
        &mut self.buffer[self.filled..WRITE_BYTES.min(self.filled + bytes)]
    }

    /// Keeps the first `bytes` of the room.
    pub async fn advance(&mut self, bytes: usize) -> Result<()> {
        self.filled += bytes;
        if self.filled == WRITE_BYTES {
            self.write().await?;
        }
        Ok(())
    }

    /// Writes the rest, and gives the size of it all.
    pub async fn finish(mut self) -> Result<u64> {
        if self.filled > 0 {
            self.write().await?;
        }
        self.drain_to(0).await?;
        Ok(self.written)
    }

    async fn write(&mut self) -> Result<()> {
        self.drain_to(self.most_in_flight - 1).await?;
        let full = std::mem::replace(&mut self.buffer, self.target.pool.take_now(WRITE_BYTES));
        let (bytes, position) = (std::mem::take(&mut self.filled), self.target.end.get());
        self.target.end.set(position + align_up(bytes as u64));
        self.written += bytes as u64;
        self.in_flight += 1;
        let (file, report) = (self.target.file.clone(), self.report.clone());
        let blocks = full.freeze(bytes);
        spawn(async move { drop(report.unbounded_send(file.write_at(blocks, position).await)) });
        // A socket that always has data never makes this task wait, and writes reach the ring
        // only when it does.
        yield_if_needed().await;
        Ok(())
    }

    async fn drain_to(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight > in_flight {
            let result = self.results.next().await.expect("a sender is kept");
            self.in_flight -= 1;
            result.context(UNWRITABLE)?;
        }
        Ok(())
    }
}
