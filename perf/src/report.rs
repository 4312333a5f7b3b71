//! A benchmark's figures, as JSON and as a table. A GB is 10⁹ bytes and an MB 10⁶.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::spread::Spread;

/// A source that is busy for this share of a turn may be what limits it.
const SOURCE_SATURATED: f64 = 0.85;
/// Below this share of its core, the ceiling was waiting for something else.
const CORE_IDLING: f64 = 0.5;
/// CPU times come in ticks of 10 ms, which blur a turn shorter than this.
const SHORT_TURN: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Setup {
    pub bytes: u64,
    pub partitions: u32,
    pub batch_bytes: usize,
    pub shards: usize,
    /// The shards'. The ceiling and the control core use the first.
    pub cpus: Vec<usize>,
    /// `None` if the shards leave no CPU for the source.
    pub source_cpu: Option<usize>,
    /// Whether the data folder is on tmpfs.
    pub in_memory: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub source_cpu: Duration,
}

/// One turn of each.
pub(crate) struct Round {
    pub ceiling: Turn,
    pub doppel: Turn,
    pub served_bytes: u64,
    pub copied_bytes: u64,
    pub peak_resident_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BenchReport {
    #[serde(flatten)]
    setup: Setup,
    runs: usize,
    ceiling: Speed,
    doppel: Speed,
    /// doppel's throughput over the ceiling's in the same round.
    ratio: Spread,
    peak_resident_mb: Spread,
    copied_bytes_per_byte: Spread,
    /// Above 1 if the node fetched some batches twice.
    served_bytes_per_byte: Spread,
    /// Reasons to doubt the figures.
    notes: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Speed {
    gb_per_second: Spread,
    cpu_seconds_per_gb: Spread,
    /// The share of one CPU that the source used meanwhile.
    source_load: Spread,
}

impl BenchReport {
    /// There is at least one round.
    pub(crate) fn new(setup: Setup, rounds: &[Round]) -> Self {
        let bytes = setup.bytes as f64;
        let speed = |turn: fn(&Round) -> Turn| Speed {
            gb_per_second: Spread::over(rounds, |round| {
                bytes / 1e9 / turn(round).elapsed.as_secs_f64()
            }),
            cpu_seconds_per_gb: Spread::over(rounds, |round| {
                turn(round).cpu.as_secs_f64() * 1e9 / bytes
            }),
            source_load: Spread::over(rounds, |round| {
                turn(round).source_cpu.div_duration_f64(turn(round).elapsed)
            }),
        };
        let (ceiling, doppel) = (speed(|round| round.ceiling), speed(|round| round.doppel));
        let doubts = [
            (
                cfg!(debug_assertions),
                "This is a debug build. Measure a release build.",
            ),
            (
                setup.in_memory,
                "The folder is on tmpfs, so no disk was measured. Name another with --dir.",
            ),
            (
                ceiling.cpu_seconds_per_gb.median * ceiling.gb_per_second.median < CORE_IDLING,
                "The ceiling's core was mostly idle, so the disk was the limit. Compare the CPU seconds.",
            ),
            (
                setup.source_cpu.is_none(),
                "The source had no CPU of its own, and took time from what it fed.",
            ),
            (
                setup.shards > 1,
                "The ceiling is one core's, and doppel had several shards.",
            ),
            (
                ceiling.source_load.max.max(doppel.source_load.max) > SOURCE_SATURATED,
                "The source was nearly always busy, so it may have been the bottleneck.",
            ),
            (
                rounds
                    .iter()
                    .any(|round| round.ceiling.elapsed < SHORT_TURN),
                "The turns were too short to time well. Raise --size.",
            ),
        ];
        Self {
            runs: rounds.len(),
            ratio: Spread::over(rounds, |round| {
                round.ceiling.elapsed.div_duration_f64(round.doppel.elapsed)
            }),
            peak_resident_mb: Spread::over(rounds, |round| round.peak_resident_bytes as f64 / 1e6),
            copied_bytes_per_byte: Spread::over(rounds, |round| round.copied_bytes as f64 / bytes),
            served_bytes_per_byte: Spread::over(rounds, |round| round.served_bytes as f64 / bytes),
            notes: doubts
                .into_iter()
                .filter_map(|(holds, note)| holds.then_some(note))
                .collect(),
            setup,
            ceiling,
            doppel,
        }
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            setup,
            ceiling,
            doppel,
            ..
        } = self;
        let Setup {
            partitions,
            batch_bytes,
            shards,
            cpus,
            ..
        } = setup;
        let gb = setup.bytes as f64 / 1e9;
        writeln!(
            f,
            "{gb:.2} GB in batches of {batch_bytes} bytes; partitions: {partitions}; shards: {shards}, on CPUs {cpus:?}"
        )?;
        writeln!(f, "Median (range); runs: {}\n", self.runs)?;
        writeln!(f, "{:<26}{:<24}ceiling", "", "doppel")?;
        for (name, decimals, ours, bare) in [
            (
                "GB a second",
                2,
                doppel.gb_per_second,
                Some(ceiling.gb_per_second),
            ),
            ("share of the ceiling", 2, self.ratio, None),
            (
                "CPU seconds a GB",
                2,
                doppel.cpu_seconds_per_gb,
                Some(ceiling.cpu_seconds_per_gb),
            ),
            ("peak resident MB", 0, self.peak_resident_mb, None),
            ("bytes copied a byte", 3, self.copied_bytes_per_byte, None),
            ("bytes fetched a byte", 3, self.served_bytes_per_byte, None),
            (
                "source's share of a CPU",
                2,
                doppel.source_load,
                Some(ceiling.source_load),
            ),
        ] {
            let bare = bare.map(|spread| spread.text(decimals)).unwrap_or_default();
            writeln!(
                f,
                "{}",
                format!("{name:<26}{:<24}{bare}", ours.text(decimals)).trim_end()
            )?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

#[test]
fn the_ratio_is_taken_round_by_round_and_a_busy_source_is_noted() {
    let turn = |seconds, source_seconds| Turn {
        elapsed: Duration::from_secs(seconds),
        cpu: Duration::from_secs(1),
        source_cpu: Duration::from_secs(source_seconds),
    };
    let round = |ceiling, doppel| Round {
        ceiling,
        doppel,
        served_bytes: 0,
        copied_bytes: 0,
        peak_resident_bytes: 0,
    };
    let setup = Setup {
        bytes: 4_000_000_000,
        partitions: 1,
        batch_bytes: 1,
        shards: 1,
        cpus: vec![0],
        source_cpu: Some(1),
        in_memory: false,
    };
    let report = BenchReport::new(
        setup,
        &[round(turn(1, 1), turn(4, 0)), round(turn(2, 0), turn(2, 0))],
    );

    assert_eq!(
        report.ratio,
        Spread {
            median: 0.625,
            min: 0.25,
            max: 1.0
        }
    );
    let text = report.to_string();
    assert!(
        text.contains("1.50 (1.00-2.00)        3.00 (2.00-4.00)"),
        "{text}"
    );
    assert!(text.contains("bottleneck"), "{text}");
}
