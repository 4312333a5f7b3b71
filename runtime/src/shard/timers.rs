//! A shard's timers, behind one of glommio's.
//!
//! glommio looks at all its timers on every trip through the ring, and each further poll of one adds
//! an entry that stays until it expires. Every connection has a timer of minutes, so both would slow
//! the whole shard.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use glommio::timer::Timer;

/// Stands in for a wait that is too long for an `Instant`.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
struct Timers {
    waiting: BTreeMap<Key, Waker>,
    last_number: u64,
    /// When [`ring`] wakes by itself, and how to wake it sooner.
    ringing_at: Option<Instant>,
    ringer: Option<Waker>,
}

thread_local! {
    // No waker may be dropped while this is borrowed: its task may go with it, and hold a `Sleep`.
    static TIMERS: RefCell<Timers> = RefCell::default();
}

pub(super) struct Sleep(Key, PhantomData<Rc<()>>);

pub(super) fn sleep(duration: Duration) -> Sleep {
    let number = TIMERS.with_borrow_mut(|timers| {
        timers.last_number += 1;
        timers.last_number
    });
    Sleep(
        (Instant::now() + duration.min(LONGEST), number),
        PhantomData,
    )
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let key @ (deadline, _) = self.0;
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let (replaced, ringer) = TIMERS.with_borrow_mut(|timers| {
            let is_first = timers.ringing_at.is_none_or(|at| deadline < at);
            let ringer = timers.ringer.take_if(|_| is_first);
            (timers.waiting.insert(key, task.waker().clone()), ringer)
        });
        drop(replaced);
        ringer.into_iter().for_each(Waker::wake);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        drop(TIMERS.try_with(|timers| timers.borrow_mut().waiting.remove(&self.0)));
    }
}

/// The task that wakes the others. It never ends.
pub(super) async fn ring() {
    let mut armed = None;
    poll_fn(|task| {
        loop {
            let now = Instant::now();
            let take_due = |timers: &mut Timers| {
                let first = timers.waiting.first_entry();
                Some(first.filter(|it| it.key().0 <= now)?.remove())
            };
            while let Some(waker) = TIMERS.with_borrow_mut(take_due) {
                waker.wake();
            }
            let (next, replaced) = TIMERS.with_borrow_mut(|timers| {
                timers.ringing_at = timers.waiting.keys().next().map(|key| key.0);
                (
                    timers.ringing_at,
                    timers.ringer.replace(task.waker().clone()),
                )
            });
            drop(replaced);
            // A new one each time, since only one that was polled once is removed without trace.
            armed = next.map(|at| Timer::new(at - now));
            if armed
                .as_mut()
                .is_none_or(|timer| timer.poll_unpin(task).is_pending())
            {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Drops the wakers while their executor is still there.
pub(super) fn end() {
    drop(TIMERS.take());
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::{ShardOptions, run_shard};

    #[test]
    fn a_timer_has_one_entry_however_often_it_is_polled_and_none_once_dropped() {
        let entries = || TIMERS.with_borrow(|timers| timers.waiting.len());
        let test = async {
            let mut long = sleep(Duration::MAX);
            for _ in 0..100 {
                assert!(futures::poll!(&mut long).is_pending());
            }
            assert_eq!(entries(), 1);
            drop(long);
            assert_eq!(entries(), 0);
        };
        run_shard(ShardOptions::default(), test).unwrap();
    }

    #[test]
    fn short_sleeps_end_behind_a_long_one_and_never_early() {
        let test = async {
            let mut long = sleep(Duration::from_secs(3600));
            assert!(futures::poll!(&mut long).is_pending());
            for _ in 0..3 {
                let one = async |ms| {
                    let (began, duration) = (Instant::now(), Duration::from_millis(ms));
                    sleep(duration).await;
                    assert!(began.elapsed() >= duration);
                };
                join_all([20, 1, 0, 5, 5].map(one)).await;
            }
        };
        run_shard(ShardOptions::default(), test).unwrap();
    }
}
