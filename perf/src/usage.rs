//! What a process or thread has used, from /proc.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The user and system time of all of a process's threads, its io_uring workers among them.
pub fn process_cpu(pid: u32) -> Result<Duration> {
    cpu_in(&format!("/proc/{pid}/stat"))
}

/// The user and system time of the calling thread.
pub fn thread_cpu() -> Result<Duration> {
    cpu_in("/proc/thread-self/stat")
}

/// The most memory that a process has had resident.
pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    let path = format!("/proc/{pid}/status");
    let status = read(&path)?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok(kib.with_context(|| format!("{path} has no VmHWM"))? * 1024)
}

fn cpu_in(path: &str) -> Result<Duration> {
    let ticks = cpu_ticks(&read(path)?).with_context(|| format!("{path} has no CPU times"))?;
    Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The name in brackets may hold anything. The times are the 12th and 13th fields after it.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

#[test]
fn cpu_times_are_found_whatever_the_process_is_called() {
    let stat = "7 (a) b) R 1 7 7 0 -1 4194304 100 0 0 0 30 12 5 6 20 0 1";
    assert_eq!(cpu_ticks(stat), Some(42));
}
