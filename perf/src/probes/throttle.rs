//! How closely a real node keeps to a throttle, how evenly it shares it, and how soon a change acts.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use doppel_net::BROKER_RESOURCE;
use doppel_net::admin::{DescribeMirrors, MovePartitions, TopicPartition};
use doppel_runtime::ShardId;

use super::stage::{Stage, StageArgs};
use crate::blocking::set_config;
use crate::figure::{self, Figure};
use crate::node::{MIRROR, MeasuredNode};
use crate::source::{Replay, Source};

const MB: u64 = 1_000_000;
const ERROR_PERCENT: f64 = 5.0;
const CHANGE_MS: f64 = 1000.0;
const POLL: Duration = Duration::from_millis(10);
const WARM_UP: Duration = Duration::from_secs(1);
/// A change has acted from the moment at which the next `SETTLED` is this close to the new rate.
const SETTLED: Duration = Duration::from_millis(500);
const SETTLED_ERROR: f64 = 0.2;
const CHANGE_PATIENCE: Duration = Duration::from_secs(3);

/// Measure a throttle's accuracy, its fairness, and the time for a change to act
#[derive(Debug, clap::Args)]
#[command(mut_arg("shards", |shards| shards.default_value("4")))]
pub struct ThrottleArgs {
    /// How long each rate is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    duration: u64,
    /// Measure only the cases whose name has this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Set the mirror's rate, not the node's
    #[arg(long)]
    of_mirror: bool,
    #[command(flatten)]
    stage: StageArgs,
}

#[derive(Clone, Copy)]
struct Case {
    rate: u64,
    /// The rate that it is changed to afterwards.
    next_rate: u64,
    batch_bytes: usize,
    partitions: i32,
    on_one_shard: bool,
}

struct Run {
    mb_per_sec: f64,
    /// Of an equal share.
    least_served: f64,
    change_ms: f64,
}

fn cases() -> impl Iterator<Item = Case> {
    // Ten seconds are four of the largest batches, so that case has four partitions.
    let loads = [
        (MB, 50 * MB, 16 * 1024, 16),
        (MB, 50 * MB, 2_500_000, 4),
        (200 * MB, MB, 16 * 1024, 16),
        (200 * MB, 20 * MB, 512 * 1024, 16),
    ];
    loads
        .into_iter()
        .flat_map(|(rate, next_rate, batch_bytes, partitions)| {
            [true, false].map(|on_one_shard| Case {
                rate,
                next_rate,
                batch_bytes,
                partitions,
                on_one_shard,
            })
        })
}

impl Case {
    fn name(self) -> String {
        let shards = if self.on_one_shard {
            "one shard"
        } else {
            "all shards"
        };
        format!(
            "{} MB/s, {} KB batches, {shards}",
            self.rate / MB,
            self.batch_bytes / 1000
        )
    }
}

pub fn run(args: ThrottleArgs, binary: &Path, json: bool) -> Result<()> {
    let stage = Stage::new(args.stage, binary)?;
    let key = match args.of_mirror {
        true => format!("mirror.name.{MIRROR}.throttled.rate"),
        false => "mirror.replication.throttled.rate".to_owned(),
    };
    let mut figures = Vec::new();
    for case in cases().filter(|case| case.name().contains(&args.only)) {
        let (name, limit) = (case.name(), (case.rate / MB) as f64);
        eprintln!("{name}");
        let runs = stage.repeat(|| measure(&stage, case, &key, args.duration))?;
        let error = |run: &Run| (run.mb_per_sec / limit - 1.0).abs() * 100.0;
        let change = format!("{name}: ms to change to {} MB/s", case.next_rate / MB);
        figures.extend([
            Figure::ratio(&format!("{name}: MB/s"), &runs, |run| {
                [limit, run.mb_per_sec]
            }),
            Figure::plain(&format!("{name}: % error"), &runs, error).at_most(ERROR_PERCENT),
            Figure::plain(&format!("{name}: least share"), &runs, |run| {
                run.least_served
            }),
            Figure::plain(&change, &runs, |run| run.change_ms).at_most(CHANGE_MS),
        ]);
    }
    ensure!(
        !figures.is_empty(),
        "no case has that name; try --only '1 MB/s' or --only 'all shards'"
    );
    figure::print(&figures, ["limit", "measured"], json)
}

fn measure(stage: &Stage, case: Case, key: &str, seconds: u64) -> Result<Run> {
    let bytes = case.rate * (seconds + 2) + case.next_rate * CHANGE_PATIENCE.as_secs();
    // There is far more than will be fetched, so that no partition runs out.
    let replay = Replay::prepare(10 * bytes, case.partitions, case.batch_bytes)?;
    let replay = Arc::new(replay.held_back(Duration::ZERO));
    let mut node = stage.fresh_node()?;
    stage.folder.check_room(bytes, case.partitions as usize)?;
    let source = Source::start(&replay, stage.source_cpu)?;
    node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;
    set_rate(&node, key, case.rate)?;
    node.start_mirror(MIRROR, replay.name)?;
    if case.on_one_shard {
        let partitions = (0..case.partitions).map(|partition| TopicPartition {
            topic: replay.name.to_owned(),
            partition,
        });
        let (partitions, shard) = (partitions.collect(), ShardId(0));
        node.call(&MovePartitions { partitions, shard })?;
    }
    thread::sleep(WARM_UP);
    replay.release();
    thread::sleep(WARM_UP);

    // A batch is stored whole, so the window runs from one arrival to another.
    let (began, bytes_before) = next_arrival(&mut node)?;
    let ends_before = ends(&mut node)?;
    let half_a_batch = Duration::from_secs_f64(case.batch_bytes as f64 / case.rate as f64 / 2.0);
    thread::sleep(began + Duration::from_secs(seconds) - half_a_batch - Instant::now());
    let (ended, bytes_after) = next_arrival(&mut node)?;
    let gains = ends(&mut node)?.into_iter().zip(ends_before);
    let gains = Vec::from_iter(gains.map(|(after, before)| (after - before) as f64));
    let least = gains.iter().copied().fold(f64::INFINITY, f64::min);

    let changed_at = Instant::now();
    set_rate(&node, key, case.next_rate)?;
    let acted_at = settled_at(&mut node, case.next_rate)?;
    Ok(Run {
        mb_per_sec: (bytes_after - bytes_before) as f64 / 1e6 / (ended - began).as_secs_f64(),
        least_served: least * gains.len() as f64 / gains.iter().sum::<f64>(),
        change_ms: (acted_at - changed_at).as_secs_f64() * 1000.0,
    })
}

fn set_rate(node: &MeasuredNode, key: &str, rate: u64) -> Result<()> {
    set_config(
        node.node.address(),
        (BROKER_RESOURCE, ""),
        key,
        &rate.to_string(),
    )
}

/// When the node next has more bytes, and how many it then has.
fn next_arrival(node: &mut MeasuredNode) -> Result<(Instant, u64)> {
    let (began, before) = (Instant::now(), node.mirrored_bytes()?);
    loop {
        thread::sleep(POLL);
        let bytes = node.mirrored_bytes()?;
        if bytes > before {
            return Ok((Instant::now(), bytes));
        }
        ensure!(
            began.elapsed() < 20 * CHANGE_PATIENCE,
            "the mirror has stopped"
        );
    }
}

fn ends(node: &mut MeasuredNode) -> Result<Vec<i64>> {
    let partitions = node.call(&DescribeMirrors::default())?.partitions;
    let ends = partitions.iter().map(|it| Some(it.destination_offset?.0));
    ends.collect::<Option<_>>()
        .context("a partition is offline")
}

/// From when on the node kept to `rate`. If it did not, the time at which this gave up.
fn settled_at(node: &mut MeasuredNode, rate: u64) -> Result<Instant> {
    let (began, mut samples) = (Instant::now(), Vec::<(Instant, u64)>::new());
    while began.elapsed() < CHANGE_PATIENCE {
        let (bytes, now) = (node.mirrored_bytes()?, Instant::now());
        if let Some(&(at, before)) = samples.iter().rfind(|(at, _)| now - *at >= SETTLED) {
            let found = (bytes - before) as f64 / (now - at).as_secs_f64();
            if (found / rate as f64 - 1.0).abs() <= SETTLED_ERROR {
                return Ok(at);
            }
        }
        samples.push((now, bytes));
        thread::sleep(POLL);
    }
    Ok(Instant::now())
}
