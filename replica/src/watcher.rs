//! Tells a fetch session, on any shard, which of its partitions have changed, so that it never
//! scans them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Poll;

use doppel_runtime::{PartitionId, across_threads};
use futures::task::AtomicWaker;

/// A session's end. A partition reports and hints at most once for each time that it was asked to, which
/// bounds the list.
#[derive(Default)]
pub struct Watcher {
    changed: Mutex<Changed>,
    waker: AtomicWaker,
}

#[derive(Default)]
struct Changed {
    partitions: Vec<PartitionId>,
    /// False while there are only hints: news that can wait a moment for records to travel with.
    is_urgent: bool,
}

impl Watcher {
    /// The partitions that have changed since the last call.
    pub fn take(&self) -> Vec<PartitionId> {
        std::mem::take(&mut *self.changed()).partitions
    }

    /// Waits until [`Self::take`] has something to give, and says whether that is urgent.
    pub async fn wait(&self) -> bool {
        self.until(|it| !it.partitions.is_empty()).await
    }

    pub async fn wait_for_urgent(&self) {
        self.until(|it| it.is_urgent).await;
    }

    async fn until(&self, holds: impl Fn(&Changed) -> bool) -> bool {
        across_threads(poll_fn(|task| {
            self.waker.register(task.waker());
            let changed = self.changed();
            match holds(&changed) {
                true => Poll::Ready(changed.is_urgent),
                false => Poll::Pending,
            }
        }))
        .await
    }

    fn report(&self, partition: PartitionId, is_urgent: bool) {
        let mut changed = self.changed();
        let is_news = changed.partitions.is_empty() || (is_urgent && !changed.is_urgent);
        changed.partitions.push(partition);
        changed.is_urgent |= is_urgent;
        drop(changed);
        if is_news {
            self.waker.wake();
        }
    }

    fn changed(&self) -> MutexGuard<'_, Changed> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A partition's end: at most one entry for each live session, which says whether it has had a hint.
#[derive(Default)]
pub struct Watchers(RefCell<Vec<(Weak<Watcher>, bool)>>);

impl Watchers {
    pub fn add(&self, watcher: &Arc<Watcher>) {
        self.remove(watcher);
        self.0.borrow_mut().push((Arc::downgrade(watcher), false));
    }

    pub(crate) fn remove(&self, watcher: &Arc<Watcher>) {
        let stays = |it: &Weak<_>| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(watcher);
        self.0.borrow_mut().retain(|it| stays(&it.0));
    }

    pub fn report(&self, partition: PartitionId) {
        for watcher in self.0.take().iter().filter_map(|it| it.0.upgrade()) {
            watcher.report(partition, true);
        }
    }

    /// They go on watching.
    pub(crate) fn hint(&self, partition: PartitionId) {
        for (watcher, has_hint) in self.0.borrow_mut().iter_mut() {
            if !std::mem::replace(has_hint, true)
                && let Some(watcher) = watcher.upgrade()
            {
                watcher.report(partition, false);
            }
        }
    }
}
