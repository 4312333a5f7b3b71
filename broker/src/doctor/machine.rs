//! CPUs, memory, descriptors and io_uring.

use std::fs;
use std::path::Path;
use std::sync::{RwLock, mpsc};
use std::thread;

use doppel_cluster::NodeSettings;
use doppel_runtime::{ShardOptions, run_shard};
use rustix::process::{Resource, getrlimit};

use super::{Finding, Verdict};
use crate::ServeError;
use crate::descriptors::Descriptors;
use crate::serve::cpu_layout;

pub(super) const RINGS: &str = "io_uring";
const MIB: u64 = 1 << 20;
/// Fewer client connections than this would soon be felt.
const FEW_CLIENTS: usize = 1000;
/// About what a node takes beside its pools, with few partitions.
const OWN_MEMORY_BYTES: u64 = 32 * MIB;

/// Gives the number of shards.
pub(super) fn check_cpus(settings: &NodeSettings, findings: &mut Vec<Finding>) -> usize {
    let layout = match cpu_layout(settings) {
        Ok(layout) => layout,
        Err(error) => {
            findings.push(Finding::new("CPUs", Verdict::Problem, error));
            return settings.shards.unwrap_or(1);
        }
    };
    let (shards, cpus) = (
        layout.shards.len(),
        thread::available_parallelism().map_or(1, usize::from),
    );
    let pinned = Vec::from_iter(layout.shards.iter().flatten().map(usize::to_string));
    let pinned = match pinned.is_empty() {
        true => "not pinned".to_owned(),
        false => format!("pinned to CPU {}", pinned.join(", ")),
    };
    let control = match layout.control {
        Some(cpu) => format!("is on CPU {cpu}"),
        None => "shares with them".to_owned(),
    };
    let found = format!("usable: {cpus}; shards: {shards}, {pinned}; the control core {control}");
    findings.push(match shards > cpus {
        true => {
            let message =
                format!("{found}. Shards that share a CPU only cost memory; set shards={cpus}");
            Finding::new("CPUs", Verdict::Warning, message)
        }
        false => Finding::new("CPUs", Verdict::Ok, found),
    });
    shards
}

fn needed_bytes(settings: &NodeSettings, shards: usize) -> u64 {
    ShardOptions::arena_bytes(settings.shard_memory_bytes) as u64 * shards as u64 + OWN_MEMORY_BYTES
}

/// The least of the machine's memory and of what any cgroup above this process allows.
fn usable_bytes() -> Option<u64> {
    let number_in = |text: &str| {
        text.split_whitespace()
            .find_map(|it| it.parse::<u64>().ok())
    };
    let machine = number_in(&fs::read_to_string("/proc/meminfo").ok()?)? * 1024;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"));
    let limits = Path::new(own.unwrap_or_default())
        .ancestors()
        .filter_map(|group| {
            let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
            number_in(&fs::read_to_string(file).ok()?)
        });
    limits.chain([machine]).min()
}

pub(crate) fn memory_warning(settings: &NodeSettings, shards: usize) -> Option<String> {
    shortage(needed_bytes(settings, shards), usable_bytes()?)
}

fn shortage(needed: u64, usable: u64) -> Option<String> {
    (needed > usable).then(|| {
        format!(
            "the node needs {} MiB of memory once its pools are in use, and may have {} MiB, so the kernel would \
             kill it. Lower `shards` or shard.memory.bytes, or give it more",
            needed / MIB,
            usable / MIB
        )
    })
}

pub(super) fn check_memory(settings: &NodeSettings, shards: usize) -> Finding {
    let (needed, usable) = (needed_bytes(settings, shards), usable_bytes());
    if let Some(warning) = usable.and_then(|usable| shortage(needed, usable)) {
        return Finding::new("memory", Verdict::Warning, warning);
    }
    let of = usable.map_or_else(String::new, |it| format!(" of {} MiB", it / MIB));
    let needed = needed / MIB;
    let message = format!("about {needed} MiB{of}, before partitions and connections");
    Finding::new("memory", Verdict::Ok, message)
}

pub(super) fn check_descriptors(settings: &NodeSettings, shards: usize) -> Finding {
    let (verdict, message) = match Descriptors::share(settings, shards) {
        Err(error) => (Verdict::Problem, error.to_string()),
        Ok(Descriptors {
            limit, for_clients, ..
        }) => {
            let found =
                format!("the limit of {limit} leaves room for {for_clients} client connections");
            match for_clients < FEW_CLIENTS.min(settings.max_connections.unwrap_or(usize::MAX)) {
                true => (
                    Verdict::Warning,
                    format!(
                        "{found}. For more, raise it with `ulimit -n` or systemd's LimitNOFILE"
                    ),
                ),
                false => (Verdict::Ok, found),
            }
        }
    };
    Finding::new("open files", verdict, message)
}

/// Starts every shard's rings, all together, since they may count against one limit. The pools are the
/// smallest, so as not to take memory from a node that is running.
pub(super) fn check_rings(shards: usize) -> Finding {
    let end = RwLock::new(());
    let started = thread::scope(|scope| {
        let _until_all_have_started = end.write();
        (0..shards).try_for_each(|_| -> Result<(), ServeError> {
            let ((report, reported), end) = (mpsc::channel(), &end);
            let stay = move || {
                let ran = run_shard(ShardOptions::default(), async {
                    let _ = report.send(Ok(()));
                    drop(end.read());
                });
                let _ = report.send(ran);
            };
            (thread::Builder::new().spawn_scoped(scope, stay)).map_err(ServeError::System)?;
            Ok(reported.recv().expect("the thread reports")?)
        })
    });
    if let Err(error) = started {
        return Finding::new(RINGS, Verdict::Problem, error);
    }
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let locked = getrlimit(Resource::Memlock).current;
    let locked = locked.map_or("unlimited".to_owned(), |it| format!("{} KiB of", it / 1024));
    let message = format!(
        "it works on Linux {}, with {locked} locked memory",
        kernel.trim()
    );
    Finding::new(RINGS, Verdict::Ok, message)
}
