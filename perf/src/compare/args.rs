//! The comparison's flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, value_parser};

use super::scenario::Scenario;
use super::systems::System;

pub type Setting = (String, String);

/// Measure doppel beside MirrorMaker 2, a Kafka follower and the ceiling, from one real Kafka
#[derive(Debug, Parser)]
#[command(after_help = "\
Examples:
  doppel-perf compare --quick
  doppel-perf compare --scenarios bulk,small --systems doppel,kafka-follower --runs 5
  doppel-perf compare --json > rows.json
  doppel-perf compare --from rows.json --charts docs/charts

docs/comparison.md has the method.")]
pub struct CompareArgs {
    /// Copy less, and leave out tls and the variants of wide and wan, to end within ten minutes
    #[arg(long)]
    pub quick: bool,
    /// What to measure [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub scenarios: Vec<Scenario>,
    /// Whom to measure [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub systems: Vec<System>,
    /// The measured rounds of each scenario
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=100))]
    pub runs: u16,
    /// The unmeasured turns that a new JVM gets. A later scenario adds at most one
    /// [default: 4, or 2 with --quick]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(..=100))]
    pub warm_ups: Option<u16>,
    /// The size of bulk's topic, which the other sizes follow [default: 3000, or 1000 with --quick]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub size: Option<u32>,
    /// Give MirrorMaker the whole topic that the others copy, which takes it much longer
    #[arg(long)]
    pub same_size: bool,
    /// A folder on the disk that the destinations write to [default: as root an ext4 in memory,
    /// else the current folder]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The CPUs of the source and the load, such as 4,5 [default: the last that is allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub source_cpus: Vec<usize>,
    /// The CPUs of every destination [default: the first that is allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub destination_cpus: Vec<usize>,
    /// A setting of doppel's node
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub set: Vec<Setting>,
    /// A setting of doppel's mirror
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub mirror_config: Vec<Setting>,
    /// A setting of the Kafka follower, and of the broker that MirrorMaker writes to
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub kafka_config: Vec<Setting>,
    /// A line of MirrorMaker's properties, in which the clusters are `source` and `target`
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub mm2_config: Vec<Setting>,
    /// Draw SVG charts into this folder
    #[arg(long, value_name = "DIR")]
    pub charts: Option<PathBuf>,
    /// Measure nothing, and take the rows that an earlier --json printed
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "quick", "scenarios", "systems", "runs", "warm_ups", "size", "same_size", "dir",
        "source_cpus", "destination_cpus", "set", "mirror_config", "kafka_config", "mm2_config",
    ])]
    pub from: Option<PathBuf>,
}

impl CompareArgs {
    pub(super) fn bulk_bytes(&self) -> u64 {
        let default = if self.quick { 1000 } else { 3000 };
        u64::from(self.size.unwrap_or(default)) * 1_000_000
    }

    /// A turn of `tail` lasts a second for each 200 MB of `bulk`: 15 by default, and 5 with `--quick`.
    pub(super) fn tail_length(&self) -> Duration {
        Duration::from_secs_f64((self.bulk_bytes() as f64 / 200e6).clamp(1.0, 60.0))
    }

    pub(super) fn warm_ups(&self) -> u16 {
        self.warm_ups.unwrap_or(if self.quick { 2 } else { 4 })
    }

    pub(super) fn includes(&self, scenario: Scenario) -> bool {
        use Scenario::{Tls, Wan1, WanDefaultBuffer, Wide1000};
        match self.scenarios[..] {
            [] => !(self.quick && matches!(scenario, Wide1000 | Tls | Wan1 | WanDefaultBuffer)),
            _ => self.scenarios.contains(&scenario),
        }
    }

    pub(super) fn wants(&self, system: System) -> bool {
        self.systems.is_empty() || self.systems.contains(&system)
    }
}

fn setting(text: &str) -> Result<Setting, &'static str> {
    match text.contains(['\n', '\r']) {
        true => Err("write it on one line"),
        false => crate::key_value(text),
    }
}

#[test]
fn the_flags_size_the_turns() {
    let args = |flags: &[&str]| CompareArgs::parse_from([&["compare"], flags].concat());
    assert_eq!(args(&[]).tail_length().as_secs(), 15);
    assert_eq!(args(&["--quick"]).tail_length().as_secs(), 5);
    for scenario in [Scenario::Bulk, Scenario::Small, Scenario::Wide] {
        let topic = |system, flags| scenario.backlog(system, &args(flags));
        let whole = topic(System::Doppel, &[]);
        assert_ne!(topic(System::MirrorMaker2, &[]), whole);
        assert_eq!(topic(System::MirrorMaker2, &["--same-size"]), whole);
    }
}
