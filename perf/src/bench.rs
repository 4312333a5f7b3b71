//! One benchmark: the ceiling and doppel take turns on the same CPU, disk and source.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use doppel_harness::Node;
use doppel_runtime::allowed_cpus;
use doppel_runtime::limits::{PARTITIONS, PREALLOCATION_BYTES, REQUEST_BYTES, SHARDS};

use crate::node::{MeasuredNode, on_cpus};
use crate::report::{BenchReport, Round, Setup, Turn};
use crate::source::{Replay, Source, TOPIC};
use crate::{ceiling, extent};

/// The most runs of one benchmark.
const RUNS: usize = 1000;
/// What `statfs` calls tmpfs.
const TMPFS_MAGIC: u64 = 0x0102_1994;

#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// The `doppel` program to measure.
    pub binary: PathBuf,
    /// A folder on the disk to measure. The default is the current one, as for a node's data.
    pub dir: Option<PathBuf>,
    /// What each turn copies, rounded up to a whole batch in every partition.
    pub bytes: u64,
    pub partitions: u32,
    pub batch_bytes: usize,
    pub shards: usize,
    pub runs: usize,
    /// Set it to end the benchmark after the turn that is under way.
    pub cancelled: Arc<AtomicBool>,
}

impl BenchOptions {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            dir: None,
            bytes: 3_000_000_000,
            partitions: 16,
            batch_bytes: 512 * 1024,
            shards: 1,
            runs: 3,
            cancelled: Arc::default(),
        }
    }

    fn check_not_cancelled(&self) -> Result<()> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.bytes > 0,
            "there is nothing to mirror; give a size above 0"
        );
        for (what, value, limit) in [
            ("the partition count", self.partitions as usize, PARTITIONS),
            ("the batch size", self.batch_bytes, REQUEST_BYTES),
            ("the shard count", self.shards, SHARDS),
            ("the number of runs", self.runs, RUNS),
        ] {
            ensure!(
                (1..=limit).contains(&value),
                "{what} is {value}, and must be from 1 to {limit}"
            );
        }
        Ok(())
    }
}

/// Runs the benchmark. Each turn's data is deleted before the next turn.
pub fn bench(options: BenchOptions) -> Result<BenchReport> {
    options.check()?;
    let parent = options.dir.as_deref().unwrap_or(Path::new("."));
    let folder = tempfile::Builder::new()
        .prefix("doppel-bench-")
        .tempdir_in(parent);
    let folder = folder
        .with_context(|| format!("cannot write in {parent:?}; name another folder with --dir"))?;
    let replay = Arc::new(Replay::prepare(
        options.bytes,
        options.partitions as i32,
        options.batch_bytes,
    )?);
    check_room(parent, replay.total_bytes())?;

    let mut cpus = allowed_cpus().context("cannot tell which CPUs this process may use")?;
    let source_cpu = cpus.last().copied().filter(|_| cpus.len() > options.shards);
    cpus.truncate(options.shards);
    let setup = Setup {
        bytes: replay.total_bytes(),
        partitions: options.partitions,
        batch_bytes: replay.batch_bytes,
        shards: options.shards,
        cpus,
        source_cpu,
        in_memory: rustix::fs::statfs(parent).is_ok_and(|fs| fs.f_type as u64 == TMPFS_MAGIC),
    };

    // A disk's first writes, and a virtual one's above all, are slower than its later ones.
    ceiling_turn(&setup, &replay, folder.path())?;
    let mut rounds = Vec::new();
    for _ in 0..options.runs {
        options.check_not_cancelled()?;
        let ceiling = ceiling_turn(&setup, &replay, folder.path())?;
        options.check_not_cancelled()?;

        let (mut source, data_dir) = (
            Source::start(&replay, source_cpu)?,
            folder.path().join("node"),
        );
        let builder = Node::builder(&options.binary, &data_dir).set("shards", setup.shards);
        let mut node = MeasuredNode::start(on_cpus(builder, &setup.cpus))?;
        let extents = extent::read(&source.address(), &[TOPIC.into()])?;
        let mirrored = node.turn(&source.address(), &[], &extents)?;
        let elapsed = source.since_first_fetch()?;
        drop(node);
        let source_cpu = source.stop()?;
        fs::remove_dir_all(&data_dir).with_context(|| format!("cannot remove {data_dir:?}"))?;
        settle(folder.path())?;
        rounds.push(Round {
            ceiling,
            doppel: Turn {
                elapsed,
                cpu: mirrored.cpu,
                source_cpu,
            },
            served_bytes: source.served_bytes(),
            copied_bytes: mirrored.copied_bytes,
            peak_resident_bytes: mirrored.peak_resident_bytes,
        });
    }
    Ok(BenchReport::new(setup, &rounds))
}

fn ceiling_turn(setup: &Setup, replay: &Arc<Replay>, folder: &Path) -> Result<Turn> {
    let (mut source, path) = (
        Source::start(replay, setup.source_cpu)?,
        folder.join("ceiling"),
    );
    let copied = ceiling::run(&source, &path, Some(setup.cpus[0]));
    let (source_cpu, copied) = (source.stop()?, copied?);
    fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
    settle(folder)?;
    Ok(Turn {
        elapsed: copied.elapsed,
        cpu: copied.process_cpu.saturating_sub(source_cpu),
        source_cpu,
    })
}

/// Commits a deletion, so that the next turn does not pay for it.
fn settle(folder: &Path) -> Result<()> {
    let synced = fs::File::open(folder).and_then(|folder| folder.sync_all());
    synced.with_context(|| format!("cannot sync {folder:?}"))
}

fn check_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder).with_context(|| format!("cannot inspect {folder:?}"))?;
    // A node preallocates ahead of what it has written.
    let needed = bytes
        .saturating_add(bytes / 2)
        .saturating_add(PREALLOCATION_BYTES as u64);
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    ensure!(
        needed <= free,
        "the benchmark needs {} MB in {folder:?}, which has {} MB free; lower --size or name another folder with --dir",
        needed / 1_000_000,
        free / 1_000_000
    );
    Ok(())
}

#[test]
fn impossible_options_are_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |change: fn(&mut BenchOptions)| {
        let mut options = BenchOptions {
            dir: Some(folder.path().into()),
            ..BenchOptions::new("unused")
        };
        change(&mut options);
        bench(options).unwrap_err().to_string()
    };
    assert!(refusal(|options| options.runs = 0).contains("runs is 0"));
    assert!(refusal(|options| options.partitions = u32::MAX).contains("partition count"));
    assert!(refusal(|options| options.bytes = u64::MAX).contains("lower --size"));
    assert!(refusal(|options| options.dir = Some("/dev/null/x".into())).contains("--dir"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
