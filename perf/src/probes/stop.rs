//! How the time of a failover grows with the partitions.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use doppel_net::admin::{PartitionState, StopMirror};

use super::scale::wait_for_state;
use super::stage::{Stage, StageArgs};
use crate::figure::{self, Figure};
use crate::node::MIRROR;
use crate::source::{Replay, Source, TOPIC};

/// The second node has this many times the partitions.
const FACTOR: i32 = 10;
const TIME_RATIO: f64 = 12.0;
const SECONDS: f64 = 2.0;
const BATCH_BYTES: usize = 16 * 1024;

/// Measure how long `mirror stop` takes, and what ten times the partitions cost
#[derive(Debug, clap::Args)]
pub struct StopArgs {
    /// The partitions of the smaller node; the larger has ten times as many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(i32).range(1..=9000))]
    partitions: i32,
    /// What each partition holds, in batches of 16 KiB
    #[arg(long, value_name = "KB", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    partition_size: u32,
    #[command(flatten)]
    stage: StageArgs,
}

pub fn run(args: StopArgs, binary: &Path, json: bool) -> Result<()> {
    let stage = Stage::new(args.stage, binary)?;
    let (few, many) = (args.partitions, args.partitions * FACTOR);
    let each = u64::from(args.partition_size) * 1000;
    let runs = stage.repeat(|| Ok([stop(&stage, few, each)?, stop(&stage, many, each)?]))?;
    let both = format!("seconds to stop, {few} and {many} partitions");
    let larger = format!("seconds to stop {many} partitions");
    let figures = [
        Figure::ratio(&both, &runs, |run| run.map(|it| it.as_secs_f64())).at_most(TIME_RATIO),
        Figure::plain(&larger, &runs, |run| run[1].as_secs_f64()).at_most(SECONDS),
    ];
    figure::print(&figures, ["smaller", "larger"], json)
}

/// From the call until all partitions are writable. It comes as soon as the last record is readable,
/// so the logs still have to be synced.
fn stop(stage: &Stage, partitions: i32, each: u64) -> Result<Duration> {
    let replay = Replay::prepare(each * partitions as u64, partitions, BATCH_BYTES)?;
    let replay = Arc::new(replay);
    let mut node = stage.fresh_node()?;
    (stage.folder).check_room(replay.total_bytes(), partitions as usize)?;
    let source = Source::start(&replay, stage.source_cpu)?;
    node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;
    node.start_mirror(MIRROR, TOPIC)?;
    node.wait_for(&source.extents(), |_| Ok(true))?;

    let began = Instant::now();
    node.call(&StopMirror {
        name: MIRROR.into(),
        topics: None,
    })?;
    wait_for_state(&mut node, PartitionState::Stopped, partitions, began)?;
    Ok(began.elapsed())
}
