//! Calls from one core to the state that another owns.

use std::rc::Rc;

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
    (Mailbox(sender), Inbox(receiver))
}

/// Reaches the core that owns a `T`.
pub struct Mailbox<T>(flume::Sender<Call<T>>);

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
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
        across_threads(async {
            self.0.send_async(call).await.map_err(|_| Gone)?;
            answer.await.map_err(|_| Gone)
        })
        .await
    }
}

/// The calls that wait for the owner of a `T`.
pub struct Inbox<T>(flume::Receiver<Call<T>>);

impl<T> Inbox<T> {
    /// Hands each call to `spawn`, in order, until no mailbox is left.
    pub async fn serve(&self, owned: &Rc<T>, spawn: impl Fn(LocalBoxFuture<'static, ()>)) {
        across_threads(async {
            while let Ok(call) = self.0.recv_async().await {
                spawn(call(owned.clone()));
                yield_if_needed().await;
            }
        })
        .await;
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        // Queued calls would live as long as any mailbox does, and their callers would wait.
        self.0.drain().for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::thread;

    use futures::FutureExt;
    use futures::future::join_all;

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
    fn a_call_to_a_core_that_has_ended_fails() {
        let (mailbox, inbox) = mailbox::<()>();
        let mut queued = Box::pin(mailbox.call(async |_| 1));
        assert_eq!(queued.as_mut().now_or_never(), None);
        drop(inbox);
        assert_eq!(queued.now_or_never(), Some(Err(Gone)));
        assert_eq!(mailbox.call(async |_| 1).now_or_never(), Some(Err(Gone)));
    }
}
