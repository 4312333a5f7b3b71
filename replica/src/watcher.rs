//! Tells a fetch session, on any shard, which of its partitions have changed, so that it never
//! scans them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Poll;

use doppel_runtime::{PartitionId, across_threads};
use futures::task::AtomicWaker;

/// A session's end. A partition reports once for each time that it was asked to, which bounds
/// the list.
#[derive(Default)]
pub struct Watcher {
    changed: Mutex<Vec<PartitionId>>,
    waker: AtomicWaker,
}

impl Watcher {
    /// The partitions that have changed since the last call.
    pub fn take(&self) -> Vec<PartitionId> {
        std::mem::take(&mut self.list())
    }

    /// Waits until [`Self::take`] has something to give.
    pub async fn wait(&self) {
        across_threads(poll_fn(|task| {
            self.waker.register(task.waker());
            match self.list().is_empty() {
                true => Poll::Pending,
                false => Poll::Ready(()),
            }
        }))
        .await;
    }

    pub(crate) fn report(&self, partition: PartitionId) {
        self.list().push(partition);
        self.waker.wake();
    }

    fn list(&self) -> MutexGuard<'_, Vec<PartitionId>> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A partition's end: at most one entry for each live session.
#[derive(Default)]
pub(crate) struct Watchers(RefCell<Vec<Weak<Watcher>>>);

impl Watchers {
    pub(crate) fn add(&self, watcher: &Arc<Watcher>) {
        let watcher = Arc::downgrade(watcher);
        let mut watchers = self.0.borrow_mut();
        watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&watcher));
        watchers.push(watcher);
    }

    pub(crate) fn report(&self, partition: PartitionId) {
        for watcher in self.0.take().iter().filter_map(Weak::upgrade) {
            watcher.report(partition);
        }
    }
}
