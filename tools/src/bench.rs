//! `doppel bench`: its arguments. The measuring is `doppel_perf`'s.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use doppel_cluster::SourceAccess;
use doppel_net::ClientOptions;
use doppel_perf::{BenchOptions, SweepCounts, UsersCluster};

use crate::args::key_value;
use crate::mirror::gather;
use crate::units::MB;
use crate::{interrupt, output};

/// For a run whose end would otherwise be far off.
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const LONGEST_SECONDS: f64 = 86_400.0;
/// Below this, a bare number was surely meant as megabytes.
const LOWEST_RATE: f64 = 10_000.0;

/// Measure how fast this host mirrors, and what limits it
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel bench
  doppel bench --dir /mnt/nvme --size 3000 --runs 5 --json
  doppel bench --source kafka-1:9092 --topics 'orders,payments-.*' --duration 30 --max-rate 200MB
  doppel bench --sweep --duration 5

Without --source the data is made up. A cluster named with --source is only read.")]
pub struct BenchArgs {
    /// Any brokers of a cluster to mirror from
    #[arg(long, value_name = "HOST:PORT[,...]", requires = "topics")]
    source: Option<String>,
    /// Names or regular expressions of its topics to mirror
    #[arg(long, value_name = "LIST", requires = "source")]
    topics: Option<String>,
    /// A mirror setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A properties file of mirror settings, such as the source's client.properties
    #[arg(long, value_name = "FILE", requires = "source")]
    config_file: Option<PathBuf>,
    /// A folder on the disk to measure; what is written there is removed [default: the current one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How long each run lasts [default: 10 with --source or --max-rate, else until --size is mirrored]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    /// A cap in bytes a second, or with a unit: 50MB, 1.5GB, 64MiB
    #[arg(long, value_name = "RATE", value_parser = rate)]
    max_rate: Option<u64>,
    /// How much is mirrored before it is deleted [default: 3000]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// The partitions of the made-up data [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "source")]
    partitions: Option<u32>,
    /// The size of its batches [default: 524288]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(1..), conflicts_with = "source")]
    batch_size: Option<u32>,
    /// The shards of the mirroring node; several counts are swept [default: 1]
    #[arg(long, value_name = "N[,...]", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    shards: Vec<u32>,
    /// Its fetchers for each shard and source broker; several counts are swept [default: 1]
    #[arg(long, value_name = "N[,...]", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    fetchers: Vec<u32>,
    /// Try shard and fetcher counts, and print the best as settings
    #[arg(long)]
    sweep: bool,
    /// How often to measure [default: 3, or 1 if a run has a duration]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    runs: Option<u32>,
}

impl BenchArgs {
    fn into_options(self, binary: PathBuf) -> Result<BenchOptions> {
        let settings = gather(
            self.config_file.as_deref(),
            self.config.into_iter().collect(),
            &[],
        )?;
        let client = ClientOptions {
            security: SourceAccess::take(&mut settings.clone())?.0.security()?,
            ..ClientOptions::default()
        };
        let default = BenchOptions::new(binary);
        let [shards, fetchers] = [self.shards, self.fetchers]
            .map(|counts| Vec::from_iter(counts.into_iter().map(|it| it as usize)));
        let open_ended = self.source.is_some() || self.max_rate.is_some();
        let duration = self.duration.or(open_ended.then_some(DEFAULT_DURATION));
        let (first_shards, first_fetchers) = (
            shards.first().copied().unwrap_or(default.shards),
            fetchers.first().copied().unwrap_or(default.fetchers),
        );
        let sweep = match (self.sweep, shards.len().max(fetchers.len())) {
            (true, _) => Some(SweepCounts { shards, fetchers }),
            (false, 0 | 1) => None,
            (false, _) => Some(SweepCounts {
                shards: [shards, vec![first_shards]].concat(),
                fetchers: [fetchers, vec![first_fetchers]].concat(),
            }),
        };
        let cluster = self.source.zip(self.topics);
        Ok(BenchOptions {
            dir: self.dir,
            cluster: cluster.map(|(bootstrap, topics)| UsersCluster {
                bootstrap,
                client,
                topics,
            }),
            mirror_settings: settings.into_iter().collect(),
            bytes: self.size.map_or(default.bytes, |size| u64::from(size) * MB),
            partitions: self.partitions.unwrap_or(default.partitions),
            batch_bytes: self.batch_size.map_or(default.batch_bytes, |it| it as _),
            shards: first_shards,
            fetchers: first_fetchers,
            runs: (self.runs).map_or(duration.map_or(default.runs, |_| 1), |it| it as _),
            duration,
            max_rate: self.max_rate,
            sweep,
            progress: |step| {
                if io::stderr().is_terminal() {
                    output::note(step);
                }
            },
            ..default
        })
    }
}

/// A number, and the unit after it in lower case.
fn with_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some((number.trim().parse().ok()?, unit.trim().to_lowercase()))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = with_unit(text).and_then(|(number, unit)| match &*unit {
        "" | "s" => Some(number),
        "m" | "min" => Some(number * 60.0),
        _ => None,
    });
    match seconds {
        Some(seconds @ 0.1..=LONGEST_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!(
            "give seconds from 0.1 to {LONGEST_SECONDS}, such as 30 or 5m"
        )),
    }
}

fn rate(text: &str) -> Result<u64, String> {
    if ["Kb", "Mb", "Gb"].iter().any(|bits| text.contains(bits)) {
        return Err("that reads as bits, and the rate is in bytes; write it as in 50MB".to_owned());
    }
    let bytes = with_unit(text).and_then(|(number, unit)| {
        let factor = match unit.trim_end_matches("/s").trim_end_matches('b') {
            "" => 1,
            "k" => 1000,
            "m" => MB,
            "g" => 1000 * MB,
            "ki" => 1 << 10,
            "mi" => 1 << 20,
            "gi" => 1 << 30,
            _ => return None,
        };
        Some(number * factor as f64)
    });
    match bytes {
        Some(bytes @ LOWEST_RATE..=1e15) => Ok(bytes as u64),
        _ => Err(format!(
            "give at least {LOWEST_RATE} bytes a second, or add a unit, as in 50MB or 1.5GB"
        )),
    }
}

pub async fn run(args: BenchArgs, json: bool) -> Result<()> {
    let binary = std::env::current_exe().context("cannot find this program's own file")?;
    let options = args.into_options(binary)?;
    let (interrupted, cancelled) = (interrupt::catch()?, options.cancelled.clone());
    let mut measuring = tokio::task::spawn_blocking(|| doppel_perf::bench(options));
    let report = tokio::select! {
        biased;
        error = interrupted => {
            // It removes its files on the way out.
            cancelled.store(true, Ordering::Relaxed);
            drop(measuring.await);
            return Err(error);
        }
        report = &mut measuring => report??,
    };
    if json {
        output::print_json(&report)
    } else {
        output::print(report.to_string().trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_in_bytes_unless_it_has_a_unit() {
        let rates = ["20000", "50MB", "1.5 GB/s", "64MiB", "200m"].map(|it| rate(it).unwrap());
        assert_eq!(rates, [20_000, 50 * MB, 1500 * MB, 64 << 20, 200 * MB]);
        for wrong in ["50", "", "-1MB", "fast", "nan", "1Mbit", "1e99"] {
            assert!(rate(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_duration_is_in_seconds_unless_it_has_a_unit() {
        let millis = ["0.5", "30s", "2m"].map(|it| seconds(it).unwrap().as_millis());
        assert_eq!(millis, [500, 30_000, 120_000]);
        for wrong in ["0", "-3", "inf", "5ms", "99999999"] {
            assert!(seconds(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_rate_in_bits_is_not_taken_for_bytes() {
        assert!(rate("100Mb").unwrap_err().contains("bits"));
    }
}
