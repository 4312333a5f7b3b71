//! `doppel bench`: its arguments. The measuring is `doppel_perf`'s.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use doppel_perf::BenchOptions;

use crate::units::MB;
use crate::{interrupt, output};

/// Measure how fast this host mirrors, beside the most that it could
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel bench
  doppel bench --dir /mnt/nvme --size 3000 --runs 5 --json")]
pub struct BenchArgs {
    /// A folder on the disk to measure; what is written there is removed [default: the current one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How much each run mirrors [default: 3000]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// The partitions that it is spread over [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// The size of each batch [default: 524288]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
    /// The shards of the mirroring node [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    shards: Option<u32>,
    /// How often to measure [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    runs: Option<u32>,
}

pub async fn run(args: BenchArgs, json: bool) -> Result<()> {
    let binary = std::env::current_exe().context("cannot find this program's own file")?;
    let mut options = BenchOptions::new(binary);
    options.dir = args.dir;
    options.bytes = args.size.map_or(options.bytes, |size| u64::from(size) * MB);
    options.partitions = args.partitions.map_or(options.partitions, |it| it as _);
    options.batch_bytes = args.batch_size.map_or(options.batch_bytes, |it| it as _);
    options.shards = args.shards.map_or(options.shards, |it| it as _);
    options.runs = args.runs.map_or(options.runs, |it| it as _);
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
