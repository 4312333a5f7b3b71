//! How a node's costs grow with its partitions, and with the bytes that it has mirrored.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use doppel_net::admin::{ListMirrors, PartitionState};

use super::stage::{Stage, StageArgs};
use crate::figure::{self, Figure};
use crate::node::{MIRROR, MeasuredNode, sync_file_system};
use crate::source::{Replay, Source, TOPIC};
use crate::usage::resident_bytes;

/// The second node has this many times the partitions.
const FACTOR: i32 = 10;
const TIME_RATIO: f64 = 12.0;
const IDLE_PERCENT: f64 = 3.0;
/// "Does not grow", with room for the allocator's noise.
const MEMORY_RATIO: f64 = 1.05;
const SMALL_BATCH_BYTES: usize = 16 * 1024;
const LARGE_BATCH_BYTES: usize = 512 * 1024;
const MEMORY_PARTITIONS: i32 = 16;
/// For the syncs and checkpoints that follow a catch-up.
const SETTLE: Duration = Duration::from_secs(3);
const START_LIMIT: Duration = Duration::from_secs(600);

/// Measure what ten times the partitions cost, and whether memory grows with the data
#[derive(Debug, clap::Args)]
pub struct ScaleArgs {
    /// The partitions of the smaller node; the larger has ten times as many
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(i32).range(1..=9000))]
    partitions: i32,
    /// What each partition holds, in batches of 16 KiB
    #[arg(long, value_name = "KB", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    partition_size: u32,
    /// Memory is read after a quarter of this, and after all of it
    #[arg(long, value_name = "MB", default_value_t = 3000, value_parser = value_parser!(u32).range(1..))]
    size: u32,
    /// How long the larger node is watched while it is idle
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    idle: u64,
    #[command(flatten)]
    stage: StageArgs,
}

struct Costs {
    start: Duration,
    readable: Duration,
    /// With the syncs that the node still owes by then.
    mirror: Duration,
    mirror_cpu: Duration,
    restart: Duration,
    peak_resident_bytes: u64,
    idle_share: f64,
}

struct Run {
    /// Of the smaller node and of the larger.
    costs: [Costs; 2],
    /// After a quarter of the data and after all.
    resident_bytes: [u64; 2],
}

pub fn run(args: ScaleArgs, binary: &Path, json: bool) -> Result<()> {
    let stage = Stage::new(args.stage, binary)?;
    let (few, many) = (args.partitions, args.partitions * FACTOR);
    let (each, size) = (u64::from(args.partition_size) * 1000, args.size);
    let runs = stage.repeat(|| {
        Ok(Run {
            costs: [
                costs(&stage, few, each, None)?,
                costs(&stage, many, each, Some(Duration::from_secs(args.idle)))?,
            ],
            resident_bytes: memory(&stage, u64::from(size) * 1_000_000)?,
        })
    })?;
    let grown = |what: &str, figure: fn(&Costs) -> f64| {
        let measure = format!("{what}, {few} and {many} partitions");
        Figure::ratio(&measure, &runs, |run| run.costs.each_ref().map(figure))
    };
    let idle = format!("percent of a core, {many} idle partitions");
    let memory = format!("resident MB, after {} and {size} MB", size / 4);
    let figures = [
        grown("seconds to start", |it| it.start.as_secs_f64()).at_most(TIME_RATIO),
        grown("seconds until readable", |it| it.readable.as_secs_f64()),
        grown("seconds to mirror", |it| it.mirror.as_secs_f64()).at_most(TIME_RATIO),
        grown("seconds to restart", |it| it.restart.as_secs_f64()).at_most(TIME_RATIO),
        grown("CPU seconds to mirror", |it| it.mirror_cpu.as_secs_f64()),
        grown("peak resident MB", |it| it.peak_resident_bytes as f64 / 1e6),
        Figure::plain(&idle, &runs, |run| run.costs[1].idle_share * 100.0).at_most(IDLE_PERCENT),
        Figure::ratio(&memory, &runs, |run| {
            run.resident_bytes.map(|it| it as f64 / 1e6)
        })
        .at_most(MEMORY_RATIO),
    ];
    figure::print(&figures, ["smaller", "larger"], json)
}

/// The source is empty until all partitions have started, so that the two times are apart.
fn costs(stage: &Stage, partitions: i32, each: u64, idle: Option<Duration>) -> Result<Costs> {
    let replay = Replay::prepare(each * partitions as u64, partitions, SMALL_BATCH_BYTES)?;
    let replay = Arc::new(replay.held_back(Duration::ZERO));
    let mut node = stage.fresh_node()?;
    (stage.folder).check_room(replay.total_bytes(), partitions as usize)?;
    let source = Source::start(&replay, stage.source_cpu)?;
    let extents = source.extents();
    node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;

    let began = Instant::now();
    node.start_mirror(MIRROR, TOPIC)?;
    wait_for_state(&mut node, PartitionState::Mirroring, partitions, began)?;
    let start = began.elapsed();

    sync_file_system(stage.folder.path())?;
    let mark = node.mark()?;
    replay.release();
    node.wait_for(&extents, |_| Ok(true))?;
    let readable = node.since(&mark)?;
    // The node syncs at its next tick. The larger one has done nearly all of that by now, and the
    // smaller may have done none, so the work that follows is counted, without the wait for it.
    thread::sleep(SETTLE);
    let mirrored = node.since(&mark)?;

    let mut idle_share = 0.0;
    if let Some(span) = idle {
        let mark = node.mark()?;
        thread::sleep(span);
        let idled = node.since(&mark)?;
        idle_share = idled.cpu.div_duration_f64(idled.elapsed);
    }

    let began = node.restart()?;
    wait_for_state(&mut node, PartitionState::Mirroring, partitions, began)?;
    node.wait_for(&extents, |_| Ok(true))?;
    Ok(Costs {
        restart: began.elapsed(),
        start,
        readable: readable.elapsed,
        mirror: readable.elapsed + mirrored.cpu.saturating_sub(readable.cpu),
        mirror_cpu: mirrored.cpu,
        peak_resident_bytes: mirrored.peak_resident_bytes,
        idle_share,
    })
}

pub(super) fn wait_for_state(
    node: &mut MeasuredNode,
    state: PartitionState,
    partitions: i32,
    began: Instant,
) -> Result<()> {
    loop {
        let mirror = (node.call(&ListMirrors {})?.pop()).context("the mirror is gone")?;
        let count = |state| mirror.states.get(&state).copied().unwrap_or_default();
        if count(state) == partitions as usize {
            return Ok(());
        }
        if count(PartitionState::Failed) > 0 || began.elapsed() > START_LIMIT {
            bail!("the mirror did not reach {state}: {mirror:?}");
        }
        // Each look costs the node a walk over all partitions, so a longer wait gets no more of
        // them, and the same share of blur.
        thread::sleep((began.elapsed() / 20).max(Duration::from_millis(2)));
    }
}

fn memory(stage: &Stage, bytes: u64) -> Result<[u64; 2]> {
    let replay = Arc::new(Replay::prepare(
        bytes,
        MEMORY_PARTITIONS,
        LARGE_BATCH_BYTES,
    )?);
    let mut node = stage.fresh_node()?;
    (stage.folder).check_room(replay.total_bytes(), MEMORY_PARTITIONS as usize)?;
    let source = Source::start(&replay, stage.source_cpu)?;
    node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;
    node.start_mirror(MIRROR, TOPIC)?;
    let (pid, mut early) = (node.node.pid(), None);
    node.wait_for(&source.extents(), |node| {
        if early.is_none() && node.mirrored_bytes()? >= replay.total_bytes() / 4 {
            early = Some(resident_bytes(pid)?);
        }
        Ok(true)
    })?;
    let early = early.context("the data was mirrored between two looks; raise --size")?;
    Ok([early, resident_bytes(pid)?])
}
