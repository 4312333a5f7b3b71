//! Keeps a catch-up's writes waiting here and not in the disk, where a small append would wait
//! behind them all.

use doppel_runtime::limits::LOGS_AT_ONCE;
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) struct WriteQueue {
    limit_bytes: usize,
    bytes: Semaphore,
    lesser: Semaphore,
}

impl WriteQueue {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            bytes: Semaphore::new(limit_bytes),
            lesser: Semaphore::new(LOGS_AT_ONCE),
        }
    }

    /// A place for one of a bulk append's writes.
    pub(crate) async fn enter_bulk(&self, bytes: usize) -> SemaphorePermit<'_> {
        let place = self.bytes.acquire_many(bytes.min(self.limit_bytes) as u32);
        place.await.expect("it is never closed")
    }

    /// A place for a lesser append, which passes the bulk ones. The kernel walks its list of waiting
    /// operations each time that the shard sleeps, so that list is kept short.
    pub(crate) async fn enter_lesser(&self) -> SemaphorePermit<'_> {
        self.lesser.acquire().await.expect("it is never closed")
    }
}
