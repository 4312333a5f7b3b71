//! The rows of a comparison, as JSON has them. A GB is 10⁹ bytes and an MB 10⁶.

mod charts;
mod limit;
mod table;
mod targets;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::charts::draw_charts;
use self::limit::Limit;
pub use self::table::text;
use super::host::Host;
use super::scenario::Scenario;
use super::systems::System;
use crate::spread::Spread;

/// A figure is `None` where it does not apply.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// The source's stored bytes, over the time until the copy was durable.
    pub mb_per_sec: Option<f64>,
    /// The same until the copy was readable, which for Kafka means in the page cache.
    pub unflushed_mb_per_sec: Option<f64>,
    /// User and kernel time of the destination's processes.
    pub cpu_sec_per_gb: Option<f64>,
    /// With the kernel's own threads too, such as writeback and the loop device.
    pub host_cpu_sec_per_gb: Option<f64>,
    pub peak_rss_mb: Option<f64>,
    pub lag_p50_ms: Option<f64>,
    pub lag_p99_ms: Option<f64>,
}

type Figure = fn(&Figures) -> Option<f64>;

/// One measured turn. The shares are of its time, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    #[serde(flatten)]
    pub figures: Figures,
    pub seconds: f64,
    pub destination_busy: f64,
    /// What the destination's own processes took of its CPUs.
    pub destination_share: f64,
    /// What its JIT compilers took of one CPU elsewhere. It falls as a JVM warms.
    pub jit_share: f64,
    /// The source's CPUs, with whatever ran there.
    pub source_busy: f64,
    /// What the source itself took of them.
    pub source_share: f64,
    pub delay_line_share: f64,
    pub disk_busy: Option<f64>,
}

/// The delayed link without any Kafka on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkFigures {
    pub round_trip_ms: f64,
    pub mb_per_sec: f64,
    pub congestion_control: String,
}

/// How the source's listener encrypts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TlsFigures {
    pub protocol: String,
    pub cipher: String,
    pub kernel_offers_tls: bool,
}

/// One system in one scenario.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub(super) scenario: Scenario,
    system: System,
    #[serde(flatten)]
    median: Figures,
    spread: Extremes,
    limit: Limit,
    rounds: Vec<Round>,
    link: Option<LinkFigures>,
    #[serde(default)]
    pub(super) tls: Option<TlsFigures>,
    host: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Extremes {
    min: Figures,
    max: Figures,
}

/// `None` if there are no values.
fn spread(values: impl Iterator<Item = f64>) -> Option<Spread> {
    let values = Vec::from_iter(values);
    (!values.is_empty()).then(|| Spread::over(&values, |&value| value))
}

/// To about three digits.
fn rounded(value: f64) -> String {
    format!("{value:.0$}", decimals(value))
}

fn with_range(spread: Spread) -> String {
    spread.text(decimals(spread.median))
}

fn decimals(value: f64) -> usize {
    [100.0, 10.0, 0.1].iter().filter(|&&it| value < it).count()
}

impl Row {
    pub(super) fn new(
        scenario: Scenario,
        system: System,
        rounds: Vec<Round>,
        host: &Host,
        link: Option<LinkFigures>,
    ) -> Self {
        let summary = |pick: fn(Spread) -> f64| {
            let of = |figure| range(&rounds, figure).map(pick);
            Figures {
                mb_per_sec: of(|it| it.mb_per_sec),
                unflushed_mb_per_sec: of(|it| it.unflushed_mb_per_sec),
                cpu_sec_per_gb: of(|it| it.cpu_sec_per_gb),
                host_cpu_sec_per_gb: of(|it| it.host_cpu_sec_per_gb),
                peak_rss_mb: of(|it| it.peak_rss_mb),
                lag_p50_ms: of(|it| it.lag_p50_ms),
                lag_p99_ms: of(|it| it.lag_p99_ms),
            }
        };
        Self {
            scenario,
            system,
            median: summary(|it| it.median),
            spread: Extremes {
                min: summary(|it| it.min),
                max: summary(|it| it.max),
            },
            limit: Limit::of(&rounds, link.as_ref()),
            rounds,
            link,
            tls: None,
            host: host.description.clone(),
        }
    }
}

fn range(rounds: &[Round], figure: Figure) -> Option<Spread> {
    spread(rounds.iter().filter_map(|round| figure(&round.figures)))
}

fn find(rows: &[Row], scenario: Scenario, system: System) -> Option<&Row> {
    (rows.iter()).find(|row| (row.scenario, row.system) == (scenario, system))
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = self.figures;
        for (value, unit) in [
            (it.mb_per_sec, "MB/s"),
            (it.unflushed_mb_per_sec, "unflushed"),
            (it.cpu_sec_per_gb, "CPU s/GB"),
            (it.lag_p99_ms, "ms p99"),
            (
                (self.jit_share > 0.0).then_some(self.jit_share * 100.0),
                "% JIT",
            ),
        ] {
            if let Some(value) = value {
                write!(f, "{} {unit}, ", rounded(value))?;
            }
        }
        write!(f, "in {:.1} s", self.seconds)
    }
}
