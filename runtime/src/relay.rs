//! Keeps a task's waker on its own thread.
//!
//! glommio uses freed memory if another thread drops a task's last waker. So other threads get a
//! relay, which can wake the task but never owns its waker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

#[derive(Default)]
struct Relay(Mutex<Option<Waker>>);

impl Relay {
    fn task(&self) -> MutexGuard<'_, Option<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        // Under the lock, so that the task's thread cannot drop the waker meanwhile. A combinator's
        // waker, such as that of `buffered`, takes the task's own into this thread for a moment.
        if let Some(task) = &*self.task() {
            task.wake_by_ref();
        }
    }
}

/// Runs work that blocks. A shard's one blocking thread will not do, since it also serves the disk.
pub async fn on_own_thread<R: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> R + Send + 'static,
) -> std::io::Result<R> {
    let (reply, answer) = futures::channel::oneshot::channel();
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || drop(reply.send(work())))?;
    across_threads(answer).await.map_err(std::io::Error::other)
}

/// Empties the relay on the task's thread.
struct Attached(Arc<Relay>);

impl Drop for Attached {
    fn drop(&mut self) {
        let task = self.0.task().take();
        drop(task);
    }
}

/// Awaits a future that another thread will wake. On a shard, every such future needs this.
pub async fn across_threads<F: Future>(future: F) -> F::Output {
    let relay = Attached(Arc::default());
    let waker = Waker::from(relay.0.clone());
    let mut future = pin!(future);
    poll_fn(|task| {
        let previous = relay.0.task().replace(task.waker().clone());
        drop(previous);
        future.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}
