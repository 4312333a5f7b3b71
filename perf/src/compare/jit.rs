//! A JVM's compiler threads. One that has run for days hardly uses them, but on one core they are
//! still at work after many turns. So they run elsewhere, and their time is not held against it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::sched_setaffinity;

use super::site::cpu_set;
use crate::usage::cpu_by_thread_name;

/// As the kernel cuts them short.
const NAMES: [&str; 2] = ["C1 CompilerThre", "C2 CompilerThre"];

pub fn cpu(pids: &[u32]) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for &pid in pids {
        let threads = cpu_by_thread_name(pid)?;
        total += NAMES
            .iter()
            .filter_map(|&name| threads.get(name))
            .sum::<Duration>();
    }
    Ok(total)
}

pub fn move_to(pids: &[u32], cpus: &[usize]) -> Result<()> {
    for pid in pids {
        let folder = format!("/proc/{pid}/task");
        for task in fs::read_dir(&folder).with_context(|| format!("cannot read {folder}"))? {
            let task = task?;
            // Other threads may end at any moment.
            let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
            if NAMES.contains(&name.trim_end()) {
                let id = Pid::from_raw(task.file_name().to_string_lossy().parse()?);
                sched_setaffinity(id, &cpu_set(cpus)).context("cannot move a JIT compiler")?;
            }
        }
    }
    Ok(())
}
