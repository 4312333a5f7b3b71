//! A list of CPUs in the kernel's notation: `0-3,8`.

use std::collections::BTreeSet;

use super::declaration::items;

/// The CPUs that an affinity mask holds.
pub(super) const CPUS: usize = 1024;

/// The CPUs in the order written, or `None` if the list is malformed, empty or names one twice.
pub(super) fn parse(text: &str) -> Option<Vec<usize>> {
    let (mut cpus, mut seen) = (Vec::new(), BTreeSet::new());
    for item in items(text) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= CPUS || !(first..=last).all(|cpu| seen.insert(cpu)) {
            return None;
        }
        cpus.extend(first..=last);
    }
    (!cpus.is_empty()).then_some(cpus)
}
