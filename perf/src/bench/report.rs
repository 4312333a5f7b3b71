//! A benchmark's figures, in the shape of its JSON. A GB is 10⁹ bytes and an MB 10⁶.

use std::time::Duration;

use doppel_net::printable;
use doppel_runtime::ShardId;
use serde::Serialize;

use super::Bench;
use super::limit::{Limit, SATURATED};
use super::pass::{Pass, Shape};
use super::sweep::Sweep;
use crate::node::ShardWork;
use crate::spread::Spread;
use crate::tail::Percentiles;

/// Below this share of its core, the ceiling was waiting for something else.
const CORE_IDLING: f64 = 0.5;
/// A turn shorter than this is mostly its start and its last sync.
const SHORT_TURN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub bytes: u64,
    pub elapsed: Duration,
    pub cpu: Duration,
    /// Of the made-up source.
    pub source_cpu: Option<Duration>,
}

pub(super) struct Round {
    pub ceiling: Option<Turn>,
    pub doppel: Pass,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BenchReport {
    /// The user's cluster.
    pub(super) source: Option<String>,
    /// This, the shards' load and the limit are those of the run with the median throughput.
    pub(super) bytes: u64,
    pub(super) seconds: f64,
    pub(super) partitions: usize,
    pub(super) batch_bytes: Option<usize>,
    #[serde(flatten)]
    pub(super) shape: Shape,
    /// Whether the data folder is on tmpfs.
    in_memory: bool,
    max_rate: Option<u64>,
    pub(super) runs: usize,
    pub(super) ceiling: Option<Speed>,
    pub(super) doppel: Speed,
    /// doppel's throughput over the ceiling's in the same round.
    pub(super) ratio: Option<Spread>,
    pub(super) peak_resident_mb: Spread,
    pub(super) copied_bytes_per_byte: Spread,
    /// Above 1 if the node fetched some batches twice, or was stopped with some under way.
    pub(super) served_bytes_per_byte: Option<Spread>,
    #[serde(flatten)]
    pub(super) lag: Lag,
    pub(super) shard_load: Vec<ShardShare>,
    #[serde(flatten)]
    pub(super) limit: Limit,
    pub(super) sweep: Option<Sweep>,
    /// The node's warnings, and reasons to doubt the figures.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Speed {
    pub gb_per_second: Spread,
    pub cpu_seconds_per_gb: Spread,
    /// The share of one CPU that the made-up source used meanwhile.
    pub source_load: Option<Spread>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lag {
    pub lag: Option<Percentiles>,
    /// What `lag` is, or why there is none.
    pub lag_note: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ShardShare {
    pub shard: ShardId,
    pub cpu: Option<usize>,
    pub mb_per_sec: f64,
    /// The share of the time that its thread ran.
    pub busy: f64,
}

impl Lag {
    pub fn measured(lag: Percentiles, lag_note: String) -> Self {
        let lag = Some(lag);
        Self { lag, lag_note }
    }

    pub fn unknown(lag_note: String) -> Self {
        Self {
            lag: None,
            lag_note,
        }
    }
}

impl Turn {
    fn of(pass: &Pass) -> Self {
        Self {
            bytes: pass.mirrored.bytes,
            elapsed: pass.mirrored.elapsed,
            cpu: pass.mirrored.cpu,
            source_cpu: pass.served.map(|(cpu, _)| cpu),
        }
    }

    fn gb_per_second(&self) -> f64 {
        self.bytes as f64 / 1e9 / self.elapsed.as_secs_f64()
    }
}

impl Speed {
    fn of(turns: &[Turn]) -> Self {
        Self {
            gb_per_second: Spread::over(turns, Turn::gb_per_second),
            cpu_seconds_per_gb: Spread::over(turns, |it| {
                it.cpu.as_secs_f64() * 1e9 / it.bytes as f64
            }),
            source_load: if_all(turns, |it| {
                Some(it.source_cpu?.div_duration_f64(it.elapsed))
            }),
        }
    }
}

/// The spread of a figure that every run has.
fn if_all<T>(runs: &[T], figure: impl Fn(&T) -> Option<f64>) -> Option<Spread> {
    let figures: Vec<_> = runs.iter().map(figure).collect::<Option<_>>()?;
    Some(Spread::over(&figures, |figure| *figure))
}

impl BenchReport {
    /// There is at least one round.
    pub(super) fn new(
        bench: &Bench,
        shape: Shape,
        rounds: &[Round],
        lag: Lag,
        sweep: Option<Sweep>,
    ) -> Self {
        let mut runs = Vec::from_iter(rounds.iter().map(|round| &round.doppel));
        runs.sort_by(|a, b| a.bytes_per_sec().total_cmp(&b.bytes_per_sec()));
        let middle = runs[(runs.len() - 1) / 2];
        let (seconds, options) = (middle.mirrored.elapsed.as_secs_f64(), &bench.options);
        let ceilings: Option<Vec<_>> = rounds.iter().map(|round| round.ceiling).collect();
        let share = |work: &ShardWork| ShardShare {
            shard: work.load.shard,
            cpu: work.load.cpu,
            mb_per_sec: work.load.mirrored_bytes as f64 / 1e6 / seconds,
            busy: (work.cpu.as_secs_f64() / seconds).min(1.0),
        };
        let per_byte = |run: &Pass, bytes: u64| bytes as f64 / run.mirrored.bytes as f64;
        let mut report = Self {
            source: options.cluster.as_ref().map(|it| it.bootstrap.clone()),
            bytes: middle.mirrored.bytes,
            seconds,
            partitions: middle.partitions,
            batch_bytes: bench.replay.as_ref().map(|replay| replay.batch_bytes),
            shape,
            in_memory: bench.folder.is_in_memory(),
            max_rate: options.max_rate,
            runs: rounds.len(),
            ceiling: ceilings.as_deref().map(Speed::of),
            doppel: Speed::of(&Vec::from_iter(runs.iter().map(|run| Turn::of(run)))),
            ratio: if_all(rounds, |round| {
                Some(Turn::of(&round.doppel).gb_per_second() / round.ceiling?.gb_per_second())
            }),
            peak_resident_mb: Spread::over(&runs, |it| {
                it.mirrored.peak_resident_bytes as f64 / 1e6
            }),
            copied_bytes_per_byte: Spread::over(&runs, |it| per_byte(it, it.mirrored.copied_bytes)),
            served_bytes_per_byte: if_all(&runs, |it| Some(per_byte(it, it.served?.1))),
            lag,
            shard_load: middle.mirrored.shards.iter().map(share).collect(),
            limit: Limit::of(middle, options.max_rate),
            sweep,
            notes: Vec::from_iter(middle.warnings.iter().map(|it| printable(it).to_string())),
        };
        let turns = runs.iter().map(|run| Turn::of(run));
        let mut turns = turns.chain(ceilings.into_iter().flatten());
        let doubts = report.doubts(turns.any(|turn| turn.elapsed < SHORT_TURN));
        report.notes.extend(doubts.into_iter().map(String::from));
        report
    }

    fn doubts(&self, short: bool) -> Vec<&'static str> {
        let ceiling = |holds: fn(&Speed) -> bool| self.ceiling.as_ref().is_some_and(holds);
        let doubts = [
            (
                cfg!(debug_assertions),
                "This is a debug build. Measure a release build.",
            ),
            (
                self.in_memory,
                "The folder is on tmpfs, so no disk was measured. Name another with --dir.",
            ),
            (
                ceiling(|it| it.cpu_seconds_per_gb.median * it.gb_per_second.median < CORE_IDLING),
                "The ceiling's core was mostly idle, so the disk was its limit. Compare the CPU seconds.",
            ),
            (
                self.source.is_none() && self.shape.source_cpu.is_none(),
                "The source had no CPU of its own, and took time from what it fed.",
            ),
            (
                self.ceiling.is_some() && self.shape.shards > 1,
                "The ceiling is one core's, and doppel had several shards.",
            ),
            (
                ceiling(|it| it.source_load.is_some_and(|load| load.max > SATURATED)),
                "The source was nearly always busy, so it may have been the ceiling's bottleneck.",
            ),
            (
                short,
                "The runs were too short to time well. Mirror more data.",
            ),
        ];
        let holding = doubts.into_iter().filter(|(holds, _)| *holds);
        holding.map(|(_, note)| note).collect()
    }
}
