//! Which CPUs share a core or a NUMA node, and the order in which to give them out.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

const SYSFS: &str = "/sys/devices/system/cpu";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cpu {
    pub id: usize,
    /// The lowest CPU of its core.
    pub core: usize,
    pub node: Option<usize>,
}

impl Cpu {
    /// Where sysfs says nothing, as in some containers, a CPU counts as a core of its own.
    pub fn read(id: usize) -> Self {
        Self::read_in(Path::new(SYSFS), id)
    }

    fn read_in(sysfs: &Path, id: usize) -> Self {
        let folder = sysfs.join(format!("cpu{id}"));
        let siblings = fs::read_to_string(folder.join("topology/thread_siblings_list"));
        let siblings = siblings.unwrap_or_default();
        let lowest = siblings.trim().split([',', '-']).next();
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        Self {
            id,
            core: lowest.and_then(|it| it.parse().ok()).unwrap_or(id),
            node: entries
                .find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok()),
        }
    }
}

/// The CPUs that are not `taken`, best first: every free core comes before any second thread of a
/// core, and the NUMA nodes take turns, so that any first few share their memory's bandwidth.
pub(crate) fn best_first(cpus: &[Cpu], taken: &[usize]) -> Vec<usize> {
    let (taken, mut free): (Vec<&Cpu>, Vec<_>) = cpus.iter().partition(|it| taken.contains(&it.id));
    let (mut on_core, mut on_node) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for cpu in taken {
        *on_core.entry(cpu.core).or_default() += 1;
    }
    let next = || {
        let crowding = |cpu: &Cpu| (on_core.get(&cpu.core), on_node.get(&cpu.node), cpu.id);
        let best = (0..free.len()).min_by_key(|&place| crowding(free[place]))?;
        let cpu = free.swap_remove(best);
        *on_core.entry(cpu.core).or_default() += 1;
        *on_node.entry(cpu.node).or_default() += 1;
        Some(cpu.id)
    };
    std::iter::from_fn(next).collect()
}

/// How many cores `cpus` are on.
pub(crate) fn count_cores<'a>(cpus: impl IntoIterator<Item = &'a Cpu>) -> usize {
    let cores = cpus.into_iter().map(|cpu| cpu.core);
    std::collections::HashSet::<_>::from_iter(cores).len()
}

#[test]
fn cores_and_nodes_are_read_from_sysfs_and_may_be_missing() {
    let sysfs = tempfile::tempdir().unwrap();
    for (id, siblings, node) in [(3, "2-3\n", "node0"), (40, "8,40\n", "node12")] {
        let folder = sysfs.path().join(format!("cpu{id}"));
        fs::create_dir_all(folder.join("topology")).unwrap();
        fs::create_dir(folder.join(node)).unwrap();
        fs::write(folder.join("topology/thread_siblings_list"), siblings).unwrap();
    }
    let read = [3, 40, 7].map(|id| Cpu::read_in(sysfs.path(), id));
    assert_eq!(
        read.map(|cpu| (cpu.core, cpu.node)),
        [(2, Some(0)), (8, Some(12)), (7, None)]
    );
}
