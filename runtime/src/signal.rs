//! Waiting for a condition among the tasks of one thread.

use std::marker::PhantomData;
use std::rc::Rc;

use tokio::sync::Notify;

/// A condition variable. It is `!Send`, because it holds its waiters' own wakers.
#[derive(Default)]
pub struct Signal {
    waiters: Notify,
    local: PhantomData<Rc<()>>,
}

impl Signal {
    /// Makes every waiter look at its condition again.
    pub fn raise(&self) {
        self.waiters.notify_waiters();
    }

    /// Waits for the next [`Self::raise`] after this call.
    pub fn next(&self) -> impl Future<Output = ()> {
        self.waiters.notified()
    }

    /// Waits until `check` gives a value.
    pub async fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(value) = check() {
                return value;
            }
            self.next().await;
        }
    }

    /// Waits until `check` holds.
    pub async fn until(&self, mut check: impl FnMut() -> bool) {
        self.until_some(|| check().then_some(())).await;
    }
}
