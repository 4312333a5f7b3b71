//! Calls from one core to the state that another owns.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

use crate::limits::MAILBOX_CALLS;
use crate::{across_threads, yield_if_needed};

type Call<T> = Box<dyn FnOnce(Rc<T>) -> LocalBoxFuture<'static, ()> + Send>;

/// The core that was called has shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the node is shutting down; try again once it is back")]
pub struct Gone;

/// A core's address, for any thread, and the queue behind it, for that core.
pub fn mailbox<T>() -> (Mailbox<T>, Inbox<T>) {
    let (sender, receiver) = flume::bounded(MAILBOX_CALLS);
    let overflow = Arc::new(Overflow(Mutex::new(Some(Line {
        calls: BTreeMap::new(),
        next_number: 0,
    }))));
    let inbox = Inbox {
        receiver,
        sender: sender.downgrade(),
        overflow: overflow.clone(),
    };
    (Mailbox { sender, overflow }, inbox)
}

/// The calls that have found the queue full, for as long as their callers wait. `None` once the owner has
/// gone. flume would hold them too, but it looks through all of them each time that one leaves.
struct Overflow<T>(Mutex<Option<Line<T>>>);

struct Line<T> {
    calls: BTreeMap<u64, Call<T>>,
    next_number: u64,
}

impl<T> Overflow<T> {
    fn lock(&self) -> MutexGuard<'_, Option<Line<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes a call back, unless it has been queued.
struct Place<'a, T>(&'a Overflow<T>, u64);

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        let call = (self.0.lock().as_mut()).and_then(|line| line.calls.remove(&self.1));
        drop(call);
    }
}

/// Reaches the core that owns a `T`.
pub struct Mailbox<T> {
    sender: flume::Sender<Call<T>>,
    overflow: Arc<Overflow<T>>,
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self {
            sender: self.sender.clone(),
            overflow: self.overflow.clone(),
        }
    }
}

impl<T: 'static> Mailbox<T> {
    /// Runs `call` on the owner's core. Once queued it runs to its end, even if the caller leaves.
    pub async fn call<R, F>(
        &self,
        call: impl FnOnce(Rc<T>) -> F + Send + 'static,
    ) -> Result<R, Gone>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let call: Call<T> = Box::new(move |owned| {
            let running = call(owned);
            Box::pin(async move {
                let _ = reply.send(running.await);
            })
        });
        let _place = self.post(call)?;
        across_threads(answer).await.map_err(|_| Gone)
    }

    /// Calls run in the order in which they are posted, whenever their callers are polled again.
    fn post(&self, mut call: Call<T>) -> Result<Option<Place<'_, T>>, Gone> {
        let mut line = self.overflow.lock();
        let line = line.as_mut().ok_or(Gone)?;
        if line.calls.is_empty() {
            match self.sender.try_send(call) {
                Ok(()) => return Ok(None),
                Err(refused) => call = refused.into_inner(),
            }
        }
        line.next_number += 1;
        line.calls.insert(line.next_number, call);
        Ok(Some(Place(&self.overflow, line.next_number)))
    }
}

/// The calls that wait for the owner of a `T`.
pub struct Inbox<T> {
    receiver: flume::Receiver<Call<T>>,
    sender: flume::WeakSender<Call<T>>,
    overflow: Arc<Overflow<T>>,
}

impl<T> Inbox<T> {
    /// Hands each call to `spawn`, in order, until no mailbox is left.
    pub async fn serve(&self, owned: &Rc<T>, spawn: impl Fn(LocalBoxFuture<'static, ()>)) {
        across_threads(async {
            while let Ok(call) = self.receiver.recv_async().await {
                self.refill();
                spawn(call(owned.clone()));
                yield_if_needed().await;
            }
        })
        .await;
    }

    fn refill(&self) {
        let mut line = self.overflow.lock();
        while let Some(line) = line.as_mut()
            && let Some(first) = line.calls.first_entry()
            && !self.receiver.is_full()
            && let Some(sender) = self.sender.upgrade()
        {
            // All who send hold the lock, so the room is still there.
            assert!(sender.try_send(first.remove()).is_ok());
        }
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        // Queued calls would live as long as any mailbox does, and their callers would wait.
        let line = self.overflow.lock().take();
        drop(line);
        self.receiver.drain().for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::thread;

    use futures::FutureExt;
    use futures::future::{join_all, select};

    use super::*;
    use crate::{ShardOptions, run_shard, spawn};

    /// Short-lived tasks leave wakers with the other shard and end, some without waiting for their
    /// answer. With a task's own waker in place of the relay, this corrupts memory.
    #[test]
    fn tasks_may_end_while_another_shard_holds_their_wakers() {
        const ROUNDS: u64 = 300;
        const TASKS: u64 = 100;
        let (counter, inbox) = mailbox::<Cell<u64>>();
        let owner = thread::spawn(move || {
            run_shard(ShardOptions::default(), async move {
                let calls = Rc::new(Cell::new(0));
                inbox.serve(&calls, spawn).await;
                calls.get()
            })
        });
        let caller = async move {
            for _ in 0..ROUNDS {
                let tasks = (0..TASKS).map(|task| {
                    let (done, ended) = oneshot::channel();
                    let counter = counter.clone();
                    spawn(async move {
                        let call = counter.call(move |calls| {
                            calls.update(|calls| calls + 1);
                            async move { task }
                        });
                        if task % 2 == 0 {
                            assert_eq!(call.await, Ok(task));
                        } else {
                            let mut call = Box::pin(call);
                            let _ = futures::poll!(call.as_mut());
                        }
                        done.send(()).unwrap();
                    });
                    ended.map(Result::unwrap)
                });
                join_all(tasks).await;
            }
        };
        run_shard(ShardOptions::default(), caller).unwrap();
        assert_eq!(owner.join().unwrap().unwrap(), ROUNDS * TASKS);
    }

    #[test]
    fn calls_past_the_limit_keep_their_order_and_leave_with_their_callers() {
        let (mailbox, inbox) = mailbox::<RefCell<Vec<usize>>>();
        let note = |number| {
            let mut call = Box::pin(mailbox.call(move |seen| {
                seen.borrow_mut().push(number);
                async {}
            }));
            assert_eq!(call.as_mut().now_or_never(), None);
            call
        };
        let mut calls = Vec::from_iter((0..3 * MAILBOX_CALLS).map(note));
        // The last that is queued, and the first that is not.
        calls.drain(MAILBOX_CALLS - 1..=MAILBOX_CALLS);
        let seen = Rc::default();
        let test = async {
            let serving = Box::pin(inbox.serve(&seen, spawn));
            select(serving, calls.pop().unwrap()).await;
        };
        run_shard(ShardOptions::default(), test).unwrap();
        let expected = (0..3 * MAILBOX_CALLS).filter(|&it| it != MAILBOX_CALLS);
        assert!(seen.take().into_iter().eq(expected));

        let calls = Vec::from_iter((0..=MAILBOX_CALLS).map(note));
        drop(inbox);
        assert!((calls.into_iter()).all(|it| it.now_or_never() == Some(Err(Gone))));
    }

    #[test]
    fn a_call_to_a_core_that_has_ended_fails() {
        let (mailbox, inbox) = mailbox::<()>();
        let mut queued = Box::pin(mailbox.call(async |_| 1));
        assert_eq!(queued.as_mut().now_or_never(), None);
        drop(inbox);
        assert_eq!(queued.now_or_never(), Some(Err(Gone)));
        assert_eq!(mailbox.call(async |_| 1).now_or_never(), Some(Err(Gone)));
    }
}
