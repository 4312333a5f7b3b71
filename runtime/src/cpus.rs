//! Which CPUs a node may use, and which thread gets which.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::StartError;
use crate::limits::SHARDS;
use crate::topology::{Cpu, best_first, count_cores};

/// With this many CPUs or more, the control core gets one to itself. With this many cores, it
/// gets a whole core.
const CPUS_FOR_OWN_CONTROL: usize = 4;

/// The CPUs in this thread's affinity mask.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
    Ok(cpus.collect())
}

/// As [`allowed_cpus`], with whole cores before their sibling hyperthreads.
pub fn allowed_cpus_best_first() -> io::Result<Vec<usize>> {
    Ok(best_first(&allowed_topology()?, &[]))
}

fn allowed_topology() -> io::Result<Vec<Cpu>> {
    Ok(allowed_cpus()?.into_iter().map(Cpu::read).collect())
}

/// Keeps this thread, and those that it starts, on one CPU.
pub fn pin_thread(cpu: usize) -> Result<(), StartError> {
    let mut mask = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        mask.set(cpu);
    }
    sched_setaffinity(None, &mask).map_err(|error| StartError::Pin {
        cpu,
        source: error.into(),
    })
}

/// What the settings ask for.
#[derive(Clone, Debug, Default)]
pub struct CpuWishes {
    pub shards: Option<usize>,
    pub shard_cpus: Option<Vec<usize>>,
    pub control_cpu: Option<usize>,
    pub pin: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CpuError {
    #[error(
        "{key} names CPU {cpu}, but this process may only use CPUs {}; choose from those, or allow \
         more with taskset, systemd's CPUAffinity or the container's cpuset",
        as_list(.allowed)
    )]
    NotAllowed {
        key: &'static str,
        cpu: usize,
        allowed: Vec<usize>,
    },
    #[error("cannot read the CPU affinity mask: {0}")]
    Mask(#[from] io::Error),
}

/// Ascending CPUs as `shards.cpus` takes them: `0-3,8`.
fn as_list(cpus: &[usize]) -> String {
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}

/// Where each thread runs. `None` leaves it to the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuLayout {
    pub shards: Vec<Option<usize>>,
    pub control: Option<usize>,
}

impl CpuLayout {
    /// The layout for this process's affinity mask and cgroup quota.
    pub fn for_this_process(wishes: &CpuWishes) -> Result<Self, CpuError> {
        let quota = std::thread::available_parallelism()?.get();
        Self::plan(wishes, &allowed_topology()?, quota)
    }

    fn plan(wishes: &CpuWishes, topology: &[Cpu], quota: usize) -> Result<Self, CpuError> {
        let allowed = Vec::from_iter(topology.iter().map(|cpu| cpu.id));
        let named_for_shards = wishes.shard_cpus.iter().flatten();
        let mut named = named_for_shards
            .map(|&cpu| ("shards.cpus", cpu))
            .chain(wishes.control_cpu.map(|cpu| ("control.cpu", cpu)));
        if let Some((key, cpu)) = named.find(|(_, cpu)| !allowed.contains(cpu)) {
            return Err(CpuError::NotAllowed { key, cpu, allowed });
        }

        let usable = quota.min(allowed.len());
        let control = wishes.control_cpu.or_else(|| {
            Self::spare_cpu(wishes, topology).filter(|_| usable >= CPUS_FOR_OWN_CONTROL)
        });
        let mut rest = best_first(topology, control.as_slice());
        if rest.is_empty() {
            rest.clone_from(&allowed);
        }
        let (cpus, default_count) = match &wishes.shard_cpus {
            Some(cpus) => (cpus, cpus.len()),
            None => {
                let cores = Self::cores_for_shards(topology, control);
                (&rest, cores.min(usable - usize::from(control.is_some())))
            }
        };
        let count = wishes.shards.unwrap_or(default_count).clamp(1, SHARDS);

        // A quota below the mask means that the CPUs are shared with other containers, and every
        // node on the host would pin itself to the same few.
        let pin = wishes.pin && (usable == allowed.len() || wishes.shard_cpus.is_some());
        let shards = cpus.iter().cycle().take(count);
        Ok(Self {
            shards: shards.map(|&cpu| pin.then_some(cpu)).collect(),
            control: control.filter(|_| pin || (wishes.pin && wishes.control_cpu.is_some())),
        })
    }

    /// A CPU for the control core: a free core if the shards leave one, else a sibling hyperthread.
    fn spare_cpu(wishes: &CpuWishes, topology: &[Cpu]) -> Option<usize> {
        if let Some(taken) = &wishes.shard_cpus {
            return best_first(topology, taken).first().copied();
        }
        let (order, cores) = (best_first(topology, &[]), count_cores(topology));
        let shards_need_all = match wishes.shards {
            Some(shards) => shards >= cores,
            None => cores < CPUS_FOR_OWN_CONTROL,
        };
        match shards_need_all && order.len() > cores {
            true => order.last().copied(),
            false => order.first().copied(),
        }
    }

    /// One shard for each core, not each hyperthread. A shard copies and checksums, and two of them
    /// on a core would share its caches and units, at twice the memory and connections.
    fn cores_for_shards(topology: &[Cpu], control: Option<usize>) -> usize {
        let control = topology.iter().find(|cpu| Some(cpu.id) == control);
        match (count_cores(topology), control) {
            (cores @ CPUS_FOR_OWN_CONTROL.., Some(_)) => cores - 1,
            _ => count_cores(topology.iter().filter(|&cpu| Some(cpu) != control)),
        }
    }
}

#[cfg(test)]
#[path = "cpus_tests.rs"]
mod tests;
