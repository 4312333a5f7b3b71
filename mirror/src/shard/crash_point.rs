//! Lets a test have the process killed between any two steps of a partition's machine. A release build
//! has none of it.

use std::cell::Cell;
use std::sync::LazyLock;

use doppel_net::admin::PartitionState;
use rustix::process::{Signal, getpid, kill_process};

use crate::machine::Action;

static STEPS: LazyLock<Option<u32>> = LazyLock::new(|| {
    let text = std::env::var("DOPPEL_CRASH_AFTER_STEPS").ok()?;
    text.parse().ok()
});

/// The steps that are left.
#[derive(Default)]
pub(super) struct CrashPoint(Cell<Option<u32>>);

impl CrashPoint {
    /// For a new order from the metadata. A restart brings none, so the process then lives on.
    pub(super) fn arm(&self) {
        if cfg!(debug_assertions) {
            self.0.set(*STEPS);
        }
    }

    pub(super) fn before(&self, action: &Action, state: impl FnOnce() -> PartitionState) {
        match self.0.take() {
            None => {}
            // The order has been carried out.
            Some(_) if state() == PartitionState::Mirroring => {}
            Some(0) => {
                tracing::error!("DOPPEL_CRASH_AFTER_STEPS kills the process before {action:?}");
                kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
            }
            Some(left) => self.0.set(Some(left - 1)),
        }
    }
}
