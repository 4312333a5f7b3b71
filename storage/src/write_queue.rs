//! Keeps a catch-up's writes waiting here and not in the disk, where a small append would wait
//! behind them all.

use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) struct WriteQueue {
    limit_bytes: usize,
    room: Semaphore,
}

impl WriteQueue {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            room: Semaphore::new(limit_bytes),
        }
    }

    /// A place for one write, to be kept until it has ended. Only bulk writes need one.
    pub(crate) async fn enter(&self, bytes: usize, is_bulk: bool) -> Option<SemaphorePermit<'_>> {
        let bytes = is_bulk.then_some(bytes.min(self.limit_bytes) as u32)?;
        Some(
            self.room
                .acquire_many(bytes)
                .await
                .expect("it is never closed"),
        )
    }
}
