//! What a process, a thread or a CPU has used.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use doppel_runtime::{process_cpu_time, thread_cpu_time};

/// The user and system time of all of a process's threads, its io_uring workers and those that
/// have ended among them. The process must still be there.
pub fn process_cpu(pid: u32) -> Result<Duration> {
    process_cpu_time(pid).with_context(|| format!("cannot read the CPU time of process {pid}"))
}

/// The user and system time of the calling thread.
pub fn thread_cpu() -> Result<Duration> {
    thread_cpu_time().context("cannot read this thread's CPU time")
}

/// The CPU time of a process's live threads, summed by name. A node's shards are `shard-N`.
pub fn cpu_by_thread_name(pid: u32) -> Result<BTreeMap<String, Duration>> {
    let path = format!("/proc/{pid}/task");
    let mut by_name = BTreeMap::<_, Duration>::new();
    for task in fs::read_dir(&path).with_context(|| format!("cannot read {path}"))? {
        let task = task?.path();
        // A thread may end at any moment.
        let Ok(stat) = fs::read_to_string(task.join("stat")) else {
            continue;
        };
        let (name, coarse) = name_and_cpu(&stat).with_context(|| format!("{task:?} is garbled"))?;
        // Not every kernel has this file.
        let schedstat = fs::read_to_string(task.join("schedstat")).unwrap_or_default();
        let exact = numbers(&schedstat).next().filter(|&nanos| nanos > 0);
        *by_name.entry(name.to_owned()).or_default() += exact.map_or(coarse, Duration::from_nanos);
    }
    Ok(by_name)
}

/// How long a CPU has been busy since boot, with anything: interrupts and kernel threads too, but
/// not waiting for a disk or for the hypervisor. It comes in clock ticks, mostly of 10 ms.
pub fn cpu_busy(cpu: usize) -> Result<Duration> {
    let ticks = busy_ticks(&read("/proc/stat")?, cpu);
    Ok(from_ticks(
        ticks.with_context(|| format!("/proc/stat has no CPU {cpu}"))?,
    ))
}

/// The most memory that a process has had resident.
pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    status_bytes(pid, "VmHWM:")
}

/// The memory that a process has resident now.
pub fn resident_bytes(pid: u32) -> Result<u64> {
    status_bytes(pid, "VmRSS:")
}

/// The part of that which is no file's, such as the program's own.
pub fn anonymous_bytes(pid: u32) -> Result<u64> {
    status_bytes(pid, "RssAnon:")
}

/// What a process has had the kernel read from disks.
pub fn disk_read_bytes(pid: u32) -> Result<u64> {
    field(&format!("/proc/{pid}/io"), "read_bytes:")
}

pub fn descriptors(pid: u32) -> Result<usize> {
    let path = format!("/proc/{pid}/fd");
    let entries = fs::read_dir(&path).with_context(|| format!("cannot read {path}"))?;
    Ok(entries.count())
}

pub fn mappings(pid: u32) -> Result<usize> {
    Ok(read(&format!("/proc/{pid}/maps"))?.lines().count())
}

/// Without io_uring's workers, which the kernel starts and ends as it likes.
pub fn threads(pid: u32) -> Result<usize> {
    let path = format!("/proc/{pid}/task");
    let tasks = fs::read_dir(&path).with_context(|| format!("cannot read {path}"))?;
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    Ok(names.filter(|name| !name.starts_with("iou-")).count())
}

fn status_bytes(pid: u32, key: &str) -> Result<u64> {
    Ok(field(&format!("/proc/{pid}/status"), key)? * 1024)
}

fn field(path: &str, key: &str) -> Result<u64> {
    let text = read(path)?;
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    let number = line.and_then(|line| numbers(line).next());
    number.with_context(|| format!("{path} has no {key}"))
}

fn name_and_cpu(stat: &str) -> Option<(&str, Duration)> {
    // The name in brackets may hold anything. The times are the 12th and 13th fields after it.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace().skip(11);
    let ticks = fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?;
    Some((name, from_ticks(ticks)))
}

fn busy_ticks(stat: &str, cpu: usize) -> Option<u64> {
    let label = format!("cpu{cpu} ");
    let line = stat.lines().find_map(|line| line.strip_prefix(&label))?;
    match Vec::from_iter(numbers(line))[..] {
        [user, nice, system, _idle, _iowait, irq, softirq, ..] => {
            Some(user + nice + system + irq + softirq)
        }
        _ => None,
    }
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split_whitespace().map_while(|word| word.parse().ok())
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_times_are_found_whatever_the_thread_is_called() {
        let stat = "7 (a) b) R 1 7 7 0 -1 4194304 100 0 0 0 30 12 5 6 20 0 1";
        assert_eq!(name_and_cpu(stat), Some(("a) b", from_ticks(42))));
    }

    #[test]
    fn a_cpu_is_not_busy_while_it_waits() {
        let stat = "cpu  9 9 9 9 9 9 9 9\ncpu10 7 7 7 7 7 7 7 7\ncpu1 1 2 4 100 200 8 16 400 0 0\n";
        assert_eq!((busy_ticks(stat, 1), busy_ticks(stat, 2)), (Some(31), None));
    }
}
