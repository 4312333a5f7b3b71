//! Cooperative preemption, in place of glommio's timer.
//!
//! If that timer fires just after the reactor was polled, as when the kernel takes the CPU away
//! there, glommio runs no task and then goes to sleep with tasks still runnable. So it is set too
//! far ahead to fire, and a task that has had its turn waits for a trip through the ring instead.
//! Once every busy task does, the reactor submits their I/O and takes wakes from other threads.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use glommio::io::PollableFd;
use rustix::event::{EventfdFlags, eventfd};

use super::os_error;

pub(super) const GLOMMIO_PREEMPT_TIMER: Duration = Duration::from_secs(3600);
const TURN: Duration = Duration::from_millis(1);
/// A record at the tail takes several trips through the ring, and on a busy shard each waits a turn.
/// The further trips cost a catch-up about a tenth more CPU.
const SHORT_TURN: Duration = Duration::from_micros(100);

struct Turn {
    began: Cell<Instant>,
    /// Always writable, so a poll of it completes as soon as it is submitted.
    ready: PollableFd<OwnedFd>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Turn>>> = const { RefCell::new(None) };
    static LENGTH: Cell<Duration> = const { Cell::new(TURN) };
}

/// Runs a shard's main task, with [`yield_if_needed`] set up.
pub(super) async fn with_turns<F: Future>(main: F) -> io::Result<F::Output> {
    let ready = PollableFd::new(eventfd(0, EventfdFlags::CLOEXEC)?).map_err(os_error)?;
    let began = Cell::new(Instant::now());
    CURRENT.set(Some(Rc::new(Turn { began, ready })));
    let output = main.await;
    if let Some(turn) = CURRENT.take() {
        // A dropped file is closed through the ring, and would stay open without one more trip.
        let _ = turn.ready.writable().await;
    }
    Ok(output)
}

/// Says whether this shard has work that someone waits for, so that long tasks yield more often.
pub fn set_short_turns(short: bool) {
    LENGTH.set(if short { SHORT_TURN } else { TURN });
}

/// Makes [`yield_if_needed`] do nothing on this shard, so that no clock decides the order of a seeded
/// test's steps.
pub fn set_endless_turns() {
    LENGTH.set(Duration::MAX);
}

/// Lets the shard's other work in, if a turn has passed since it last was. Every loop that
/// may go on without waiting must call this. Off a shard it does nothing.
pub async fn yield_if_needed() {
    let is_over = |turn: &Rc<Turn>| turn.began.get().elapsed() >= LENGTH.get();
    if CURRENT.with_borrow(|turn| turn.as_ref().is_some_and(is_over)) {
        trip().await;
    }
}

/// Waits until all that this shard has queued so far is in the ring.
pub(super) async fn trip() {
    if let Some(turn) = CURRENT.with_borrow(Option::clone) {
        // Should the poll fail, it has still made the trip.
        let _ = turn.ready.writable().await;
        turn.began.set(Instant::now());
    }
}

/// False off a shard, and once its main task has ended.
pub(super) fn is_running() -> bool {
    CURRENT.try_with(|turn| turn.borrow().is_some()) == Ok(true)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::{Disk, Open, ShardDisk, ShardOptions, mailbox, run_shard, spawn};

    #[test]
    fn a_file_that_is_dropped_as_the_shard_ends_is_closed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("file");
        let open = async { drop(ShardDisk.open(&path, Open::Create).await.unwrap()) };
        run_shard(ShardOptions::default(), open).unwrap();
        let mut descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        assert!(descriptors.all(|fd| fd.path().read_link().ok().as_ref() != Some(&path)));
    }

    #[test]
    fn a_shard_that_is_never_idle_still_takes_calls() {
        let (shard, inbox) = mailbox::<Cell<bool>>();
        let (spinning, has_begun) = mpsc::channel();
        let caller = std::thread::spawn(move || {
            has_begun.recv().unwrap();
            futures::executor::block_on(shard.call(async |called| called.set(true)))
        });
        let busy = async move {
            let called = Rc::new(Cell::new(false));
            let served = called.clone();
            spawn(async move { inbox.serve(&served, spawn).await });
            spinning.send(()).unwrap();
            while !called.get() {
                yield_if_needed().await;
            }
        };
        run_shard(ShardOptions::default(), busy).unwrap();
        assert_eq!(caller.join().unwrap(), Ok(()));
    }
}
