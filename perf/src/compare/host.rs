//! The CPUs and the disk that every system gets.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use doppel_harness::Scratch;
use doppel_harness::kafka::Release;
use doppel_runtime::{FileSystem, allowed_cpus};

/// For the file system's own tables, and the files of idle partitions.
const DISK_OVERHEAD_BYTES: u64 = 900_000_000;

pub struct Host {
    pub source_cpus: Vec<usize>,
    pub destination_cpus: Vec<usize>,
    /// The destinations write here.
    pub disk: Scratch,
    /// One line, for whoever reads the figures.
    pub description: String,
}

impl Host {
    /// `cpus` are the source's and the destinations', each chosen here if it is empty.
    pub fn prepare(dir: Option<&Path>, cpus: [&[usize]; 2], data_bytes: u64) -> Result<Self> {
        let allowed = allowed_cpus().context("cannot tell which CPUs this process may use")?;
        let (source_cpus, destination_cpus) = share_out(&allowed, cpus[0], cpus[1])?;
        // A node preallocates ahead of what it has written.
        let bytes = data_bytes * 3 / 2 + DISK_OVERHEAD_BYTES;
        let (disk, disk_text) = if dir.is_none() && rustix::process::geteuid().is_root() {
            let disk = Scratch::on_memory_disk(bytes).context(
                "cannot make a disk in memory; lower --size or name a folder with --dir",
            )?;
            (disk, "ext4 on a loop device in memory")
        } else {
            let parent = dir.unwrap_or(Path::new("."));
            let disk = Scratch::new_in(parent).context("name another folder with --dir")?;
            ensure!(
                FileSystem::under(disk.path())?.free_bytes >= bytes,
                "{parent:?} has less than {} MB free; lower --size or name another folder with --dir",
                bytes / 1_000_000
            );
            (disk, "the host's disk")
        };
        let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpu_info.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": "));
        let description = format!(
            "Kafka {} on CPUs {source_cpus:?}, each destination on CPUs {destination_cpus:?} of {}, \
             writing to {disk_text}",
            Release::MAIN.version,
            model.map_or("this host", |(_, name)| name.trim()),
        );
        Ok(Self {
            source_cpus,
            destination_cpus,
            disk,
            description,
        })
    }
}

/// The source's CPUs and the destinations'.
fn share_out(
    allowed: &[usize],
    source: &[usize],
    destination: &[usize],
) -> Result<(Vec<usize>, Vec<usize>)> {
    let (mut source, mut destination) = (source.to_vec(), destination.to_vec());
    if destination.is_empty() {
        destination.extend(allowed.iter().find(|cpu| !source.contains(cpu)));
    }
    if source.is_empty() {
        source.extend(allowed.iter().rfind(|cpu| !destination.contains(cpu)));
    }
    let all = [&source[..], &destination].concat();
    for (index, cpu) in all.iter().enumerate() {
        ensure!(
            allowed.contains(cpu) && !all[..index].contains(cpu),
            "CPU {cpu} is named twice or is not allowed; choose each once from {allowed:?}"
        );
    }
    ensure!(
        !source.is_empty() && !destination.is_empty(),
        "the source and the destinations each need a CPU of their own, out of {allowed:?}"
    );
    Ok((source, destination))
}

#[test]
fn the_source_never_shares_a_cpu_with_the_destinations() {
    assert_eq!(share_out(&[2, 3, 5], &[], &[]).unwrap(), (vec![5], vec![2]));
    assert_eq!(share_out(&[0, 1], &[0], &[]).unwrap(), (vec![0], vec![1]));
    assert!(share_out(&[0], &[], &[]).is_err());
    assert!(share_out(&[0, 1], &[], &[0, 1]).is_err());
    assert!(share_out(&[0, 1], &[1], &[1]).is_err());
    assert!(share_out(&[0, 1], &[9999], &[]).is_err());
}
