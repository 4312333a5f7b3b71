//! What the host did during a turn.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;

use super::host::Host;
use super::report::{Figures, Round};
use super::site::outcome;
use super::{jit, wan};
use crate::node::sync_file_system;
use crate::usage::{cpu_busy, cpu_by_thread_name, peak_resident_bytes, process_cpu};

const WATCH_SLICE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};
const QUIET_SLICE: Duration = Duration::from_millis(100);
const QUIET_SHARE: f64 = 0.15;
/// A host that is busy with something else never gets quiet.
const QUIET_SLICES: usize = 20;

/// Whose time is counted.
pub struct Meter<'a> {
    host: &'a Host,
    /// `None` if the source is a thread of this process.
    source: Option<u32>,
    /// Empty if the destination is a thread of this process.
    destination: Vec<u32>,
}

/// Counters that only grow.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    destination: Duration,
    compilers: Duration,
    source: Duration,
    own: Duration,
    delay_line: Duration,
    destination_cpus: Duration,
    source_cpus: Duration,
    disk: Option<Duration>,
}

impl<'a> Meter<'a> {
    /// Returns once the host is ready for a turn.
    pub fn settled(host: &'a Host, source: Option<u32>, destination: Vec<u32>) -> Result<Self> {
        let meter = Self {
            host,
            source,
            destination,
        };
        sync_file_system(host.disk.path())?;
        jit::move_to(&meter.destination, &host.source_cpus)?;
        meter.settle()?;
        Ok(meter)
    }

    pub fn read(&self) -> Result<Reading> {
        let processes = |pids: &[u32]| pids.iter().map(|&it| process_cpu(it)).sum::<Result<_>>();
        let busy = |cpus: &[usize]| cpus.iter().map(|&it| cpu_busy(it)).sum::<Result<_>>();
        Ok(Reading {
            at: Instant::now(),
            destination: processes(&self.destination)?,
            compilers: jit::cpu(&self.destination)?,
            source: processes(self.source.as_slice())?,
            own: process_cpu(std::process::id())?,
            delay_line: (cpu_by_thread_name(std::process::id())?.remove(wan::THREAD))
                .unwrap_or_default(),
            destination_cpus: busy(&self.host.destination_cpus)?,
            source_cpus: busy(&self.host.source_cpus)?,
            disk: self.disk_busy(),
        })
    }

    /// Lets the last turn's compilers and collectors finish, and forgets earlier peaks of memory.
    fn settle(&self) -> Result<()> {
        for _ in 0..QUIET_SLICES {
            let before = self.read()?;
            thread::sleep(QUIET_SLICE);
            let now = self.read()?;
            let busy = (now.destination_cpus + now.source_cpus)
                .saturating_sub(before.destination_cpus + before.source_cpus);
            if busy.div_duration_f64(now.at - before.at) < QUIET_SHARE {
                break;
            }
        }
        for pid in &self.destination {
            let path = format!("/proc/{pid}/clear_refs");
            fs::write(&path, "5").with_context(|| format!("cannot write {path}"))?;
        }
        Ok(())
    }

    /// Runs `copy`, and gives the reading at the moment when one of `files` was first read.
    pub fn at_first_read<T>(
        &self,
        files: &[PathBuf],
        copy: impl FnOnce() -> Result<T>,
    ) -> Result<(Reading, T)> {
        let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
        for file in files {
            let once = inotify::WatchFlags::ACCESS | inotify::WatchFlags::ONESHOT;
            inotify::add_watch(&watch, file, once)
                .with_context(|| format!("cannot watch {file:?}"))?;
        }
        let ended = AtomicBool::new(false);
        let first_read = || loop {
            let too_late = ended.load(Ordering::SeqCst);
            let mut waiting = [PollFd::new(&watch, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut waiting, Some(&WATCH_SLICE)))? > 0 {
                return self.read();
            }
            ensure!(!too_late, "the source never read the topic's files");
        };
        thread::scope(|scope| {
            let watcher = scope.spawn(first_read);
            let copied = copy();
            ended.store(true, Ordering::SeqCst);
            let start = outcome(watcher);
            copied.and_then(|copied| Ok((start?, copied)))
        })
    }

    /// The figures of `bytes` that were copied between two readings.
    pub fn round(&self, bytes: u64, from: &Reading, to: &Reading) -> Result<Round> {
        let (seconds, gb) = ((to.at - from.at).as_secs_f64(), bytes as f64 / 1e9);
        let used = |of: fn(&Reading) -> Duration| of(to).saturating_sub(of(from)).as_secs_f64();
        let share = |busy: f64, cpus: &[usize]| (busy / seconds / cpus.len() as f64).min(1.0);
        let (own, delay_line) = (used(|it| it.own), used(|it| it.delay_line));
        let compilers = used(|it| it.compilers);
        let (cpu, others) = match self.destination[..] {
            [] => (own - delay_line, delay_line),
            _ => (
                (used(|it| it.destination) - compilers).max(0.0),
                own + compilers,
            ),
        };
        let all_cpus = used(|it| it.destination_cpus + it.source_cpus);
        let peaks = self.destination.iter().map(|&pid| peak_resident_bytes(pid));
        let peak = peaks.sum::<Result<u64>>()?;
        let disk = to.disk.zip(from.disk);
        Ok(Round {
            figures: Figures {
                mb_per_sec: Some(gb * 1e3 / seconds),
                cpu_sec_per_gb: Some(cpu / gb),
                host_cpu_sec_per_gb: Some((all_cpus - used(|it| it.source) - others).max(cpu) / gb),
                peak_rss_mb: (peak > 0).then_some(peak as f64 / 1e6),
                ..Figures::default()
            },
            seconds,
            destination_busy: share(used(|it| it.destination_cpus), &self.host.destination_cpus),
            destination_share: share(cpu, &self.host.destination_cpus),
            jit_share: share(compilers, &[0]),
            source_busy: share(used(|it| it.source_cpus), &self.host.source_cpus),
            source_share: share(
                self.source.map_or(own, |_| used(|it| it.source)),
                &self.host.source_cpus,
            ),
            delay_line_share: share(delay_line, &self.host.source_cpus),
            disk_busy: disk.map(|(to, from)| share(to.saturating_sub(from).as_secs_f64(), &[0])),
        })
    }

    /// Unknown for a file system that is not on one block device.
    fn disk_busy(&self) -> Option<Duration> {
        let device = fs::metadata(self.host.disk.path()).ok()?.dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let stat = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
        let io_ticks = stat.split_whitespace().nth(9)?.parse().ok()?;
        Some(Duration::from_millis(io_ticks))
    }
}
