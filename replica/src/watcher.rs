//! Tells a fetch session, on any shard, which of its partitions have changed, so that it never
//! scans them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Poll;

use doppel_runtime::{PartitionId, across_threads};
use futures::task::AtomicWaker;
use hashlink::LinkedHashMap;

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

/// A partition's end. Thousands of sessions may wait for one partition, so adding one scans none.
#[derive(Default)]
pub struct Watchers {
    /// At most one entry for each session, in the order of asking, with whether it has had a hint. The
    /// key is the watcher's address, which the weak reference keeps from being used again.
    waiting: RefCell<LinkedHashMap<usize, (Weak<Watcher>, bool)>>,
    /// Ended sessions are dropped once there are this many entries: twice what the last sweep left.
    sweep_at: Cell<usize>,
}

fn key(watcher: &Arc<Watcher>) -> usize {
    Arc::as_ptr(watcher).addr()
}

impl Watchers {
    pub fn add(&self, watcher: &Arc<Watcher>) {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.len() >= self.sweep_at.get() {
            waiting.retain(|_, it| it.0.strong_count() > 0);
            self.sweep_at.set(2 * waiting.len());
        }
        waiting.insert(key(watcher), (Arc::downgrade(watcher), false));
    }

    pub(crate) fn remove(&self, watcher: &Arc<Watcher>) {
        self.waiting.borrow_mut().remove(&key(watcher));
    }

    pub fn report(&self, partition: PartitionId) {
        self.sweep_at.set(0);
        for watcher in self.waiting.take().values().filter_map(|it| it.0.upgrade()) {
            watcher.report(partition, true);
        }
    }

    /// They go on watching.
    pub(crate) fn hint(&self, partition: PartitionId) {
        for (watcher, has_hint) in self.waiting.borrow_mut().values_mut() {
            if !std::mem::replace(has_hint, true)
                && let Some(watcher) = watcher.upgrade()
            {
                watcher.report(partition, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use doppel_runtime::TopicId;

    use super::*;

    fn partition() -> PartitionId {
        let topic = TopicId::default();
        PartitionId { topic, index: 3 }
    }

    #[test]
    fn a_session_that_asks_twice_is_told_once_and_one_that_was_removed_is_not() {
        let (watchers, [twice, removed]) = (Watchers::default(), [(); 2].map(|()| Arc::default()));
        for watcher in [&twice, &removed, &twice] {
            watchers.add(watcher);
        }
        watchers.remove(&removed);
        watchers.report(partition());
        watchers.report(partition());
        assert_eq!(twice.take(), [partition()]);
        assert_eq!(removed.take(), []);
    }

    #[test]
    fn ended_sessions_are_swept_at_each_doubling_and_the_live_ones_stay() {
        let (watchers, live) = (Watchers::default(), [(); 100].map(|()| Arc::default()));
        live.iter().for_each(|it| watchers.add(it));
        let lengths = Vec::from_iter((0..1000).map(|_| {
            watchers.add(&Arc::default());
            watchers.waiting.borrow().len()
        }));
        assert_eq!(lengths.iter().max(), Some(&200));
        let sweeps = lengths.windows(2).filter(|it| it[1] <= it[0]).count();
        assert_eq!(sweeps, 10);
        watchers.report(partition());
        assert!(live.iter().all(|it| it.take() == [partition()]));
    }
}
