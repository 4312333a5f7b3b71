//! Which CPUs a node may use, and which thread gets which.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::StartError;
use crate::limits::SHARDS;

/// With this many CPUs or more, the control core gets one to itself.
const CPUS_FOR_OWN_CONTROL: usize = 4;

/// The CPUs in this thread's affinity mask.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
    Ok(cpus.collect())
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
        "{key} names CPU {cpu}, but this process may only use CPUs {allowed:?}; choose from those"
    )]
    NotAllowed {
        key: &'static str,
        cpu: usize,
        allowed: Vec<usize>,
    },
    #[error("cannot read the CPU affinity mask: {0}")]
    Mask(#[from] io::Error),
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
        Self::plan(wishes, &allowed_cpus()?, quota)
    }

    fn plan(wishes: &CpuWishes, allowed: &[usize], quota: usize) -> Result<Self, CpuError> {
        let named_for_shards = wishes.shard_cpus.iter().flatten();
        let mut named = named_for_shards
            .map(|&cpu| ("shards.cpus", cpu))
            .chain(wishes.control_cpu.map(|cpu| ("control.cpu", cpu)));
        if let Some((key, cpu)) = named.find(|(_, cpu)| !allowed.contains(cpu)) {
            let allowed = allowed.to_vec();
            return Err(CpuError::NotAllowed { key, cpu, allowed });
        }

        let usable = quota.min(allowed.len());
        let control = wishes.control_cpu.or_else(|| {
            let taken = wishes.shard_cpus.as_deref().unwrap_or_default();
            let spare = allowed.iter().copied().find(|cpu| !taken.contains(cpu));
            spare.filter(|_| usable >= CPUS_FOR_OWN_CONTROL)
        });
        let mut rest: Vec<usize> = allowed.to_vec();
        rest.retain(|&cpu| Some(cpu) != control || allowed.len() == 1);
        let (cpus, default_count) = match &wishes.shard_cpus {
            Some(cpus) => (cpus, cpus.len()),
            None => (&rest, usable - usize::from(control.is_some())),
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned() -> CpuWishes {
        CpuWishes {
            pin: true,
            ..CpuWishes::default()
        }
    }

    #[test]
    fn control_gets_its_own_cpu_from_four_up() {
        let three = CpuLayout::plan(&pinned(), &[0, 1, 2], 3).unwrap();
        assert_eq!(three.shards, [Some(0), Some(1), Some(2)]);
        assert_eq!(three.control, None);
        let four = CpuLayout::plan(&pinned(), &[2, 3, 6, 7], 4).unwrap();
        assert_eq!(four.shards, [Some(3), Some(6), Some(7)]);
        assert_eq!(four.control, Some(2));
    }

    #[test]
    fn a_cgroup_quota_sets_the_shard_count_and_turns_pinning_off() {
        let layout = CpuLayout::plan(&pinned(), &Vec::from_iter(0..64), 2).unwrap();
        assert_eq!(layout.shards, [None, None]);
        assert_eq!(layout.control, None);
    }

    #[test]
    fn more_shards_than_cpus_share_them() {
        let mut wishes = pinned();
        wishes.shards = Some(3);
        let layout = CpuLayout::plan(&wishes, &[0, 1], 2).unwrap();
        assert_eq!(layout.shards, [Some(0), Some(1), Some(0)]);
        wishes.control_cpu = Some(5);
        let layout = CpuLayout::plan(&wishes, &[5], 1).unwrap();
        assert_eq!(layout.shards, [Some(5); 3]);
    }

    #[test]
    fn a_cpu_outside_the_mask_is_named() {
        let mut wishes = pinned();
        wishes.shard_cpus = Some(vec![1, 9]);
        let error = CpuLayout::plan(&wishes, &[0, 1], 2).unwrap_err();
        assert!(error.to_string().starts_with("shards.cpus names CPU 9"));
    }
}
