//! Gathers the calls that many partitions make to one other core into a few messages.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::rc::Rc;

use doppel_runtime::limits::GATHERED_CALLS;
use doppel_runtime::{Gone, spawn};
use futures::channel::oneshot;

type Queue<T, R> = VecDeque<(T, oneshot::Sender<R>)>;

/// A destination has a queue for as long as a task sends to it. A partition makes one call at a
/// time, which bounds the queues.
pub(super) struct Outbox<K, T, R>(Rc<RefCell<HashMap<K, Queue<T, R>>>>);

impl<K, T, R> Default for Outbox<K, T, R> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<K: Clone + Eq + Hash + 'static, T: 'static, R: 'static> Outbox<K, T, R> {
    /// Queues an item while the message before is under way. `send` gives one answer for each item.
    /// It is used only if this item is the first, so all calls for a key must pass the same.
    pub(super) fn call<F, S>(
        &self,
        key: K,
        item: T,
        send: S,
    ) -> impl Future<Output = Result<R, Gone>> + use<K, T, R, F, S>
    where
        S: Fn(Vec<T>) -> F + 'static,
        F: Future<Output = Result<Vec<R>, Gone>>,
    {
        let (reply, answer) = oneshot::channel();
        let start = || {
            let (queues, key) = (self.0.clone(), key.clone());
            let next = move || {
                let mut queues = queues.borrow_mut();
                let queue = queues.get_mut(&key).expect("only this task removes it");
                let gathered = queue.drain(..queue.len().min(GATHERED_CALLS));
                let (items, replies): (Vec<T>, Vec<_>) = gathered.unzip();
                if items.is_empty() {
                    queues.remove(&key);
                    return None;
                }
                Some((items, replies))
            };
            spawn(async move {
                while let Some((items, replies)) = next() {
                    let answers = send(items).await.unwrap_or_default();
                    for (reply, answer) in replies.into_iter().zip(answers) {
                        let _ = reply.send(answer);
                    }
                }
            });
            Queue::new()
        };
        self.0
            .borrow_mut()
            .entry(key.clone())
            .or_insert_with(start)
            .push_back((item, reply));
        async { answer.await.map_err(|_| Gone) }
    }
}
