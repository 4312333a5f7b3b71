//! Where something runs: its CPUs and its network namespace. Threads and processes inherit both.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, LinkNameSpaceType, move_into_link_name_space, sched_setaffinity};

#[derive(Clone, Debug)]
pub struct Site {
    pub cpus: Vec<usize>,
    /// Without one, it is the caller's.
    pub namespace: Option<Arc<File>>,
}

impl Site {
    /// Runs `work` on a thread that is at this site.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let moved = || self.enter().and_then(|()| work());
        thread::scope(|scope| outcome(scope.spawn(moved)))
    }

    /// Moves the calling thread here.
    pub fn enter(&self) -> Result<()> {
        sched_setaffinity(None, &cpu_set(&self.cpus))
            .with_context(|| format!("cannot run on CPUs {:?}", self.cpus))?;
        if let Some(namespace) = &self.namespace {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .context("cannot enter a network namespace")?;
        }
        Ok(())
    }

    pub fn on(&self, cpus: &[usize]) -> Self {
        Self {
            cpus: cpus.to_vec(),
            namespace: self.namespace.clone(),
        }
    }
}

pub fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
}

/// A thread's result. Its panic becomes the caller's.
pub fn outcome<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    let joined = thread.join();
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
