//! What a benchmark is asked to do.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use doppel_runtime::limits::{PARTITIONS, REQUEST_BYTES, SHARDS};

/// The most runs of one benchmark.
const RUNS: usize = 1000;
/// As for `mirror.num.replica.fetchers`.
const FETCHERS: usize = 64;
const RATE_KEY: &str = "throttled.rate";

#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// The `doppel` program to measure.
    pub binary: PathBuf,
    /// A folder on the disk to measure. The default is the current one, as for a node's data.
    pub dir: Option<PathBuf>,
    /// The cluster to read. Without one, the source is made up and runs in this process.
    pub cluster: Option<UsersCluster>,
    pub mirror_settings: Vec<(String, String)>,
    /// About the most that is on the disk at once. The made-up source holds this much, rounded up
    /// to a whole batch in every partition.
    pub bytes: u64,
    /// Of the made-up source.
    pub partitions: u32,
    pub batch_bytes: usize,
    pub shards: usize,
    pub fetchers: usize,
    pub runs: usize,
    /// Of each run. The made-up source is mirrored again and again for this long.
    pub duration: Option<Duration>,
    /// In bytes a second.
    pub max_rate: Option<u64>,
    /// Counts to try first. The best then take the place of `shards` and `fetchers`.
    pub sweep: Option<SweepCounts>,
    /// Is told of each step as it begins.
    pub progress: fn(&str),
    /// Set it to end the benchmark.
    pub cancelled: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct UsersCluster {
    pub bootstrap: String,
    /// With the mirror's own security.
    pub client: doppel_net::ClientOptions,
    /// A LIST, as the user typed it.
    pub topics: String,
}

/// An empty list stands for counts that suit this host.
#[derive(Clone, Debug, Default)]
pub struct SweepCounts {
    pub shards: Vec<usize>,
    pub fetchers: Vec<usize>,
}

impl BenchOptions {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            dir: None,
            cluster: None,
            mirror_settings: Vec::new(),
            bytes: 3_000_000_000,
            partitions: 16,
            batch_bytes: 512 * 1024,
            shards: 1,
            fetchers: 1,
            runs: 3,
            duration: None,
            max_rate: None,
            sweep: None,
            progress: |_| {},
            cancelled: Arc::default(),
        }
    }

    /// All that the mirror is created with, but for its source.
    pub(super) fn settings(&self) -> Vec<(String, String)> {
        let rate = (self.max_rate).map(|rate| (RATE_KEY.to_owned(), rate.to_string()));
        self.mirror_settings.iter().cloned().chain(rate).collect()
    }

    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.bytes > 0,
            "there is nothing to mirror; give a size above 0"
        );
        let mut counts = vec![
            ("the partition count", self.partitions as usize, PARTITIONS),
            ("the batch size", self.batch_bytes, REQUEST_BYTES),
            ("the number of runs", self.runs, RUNS),
        ];
        let sweep = self.sweep.clone().unwrap_or_default();
        let shards = sweep.shards.into_iter().chain([self.shards]);
        counts.extend(shards.map(|count| ("the shard count", count, SHARDS)));
        let fetchers = sweep.fetchers.into_iter().chain([self.fetchers]);
        counts.extend(fetchers.map(|count| ("the fetcher count", count, FETCHERS)));
        for (what, value, limit) in counts {
            ensure!(
                (1..=limit).contains(&value),
                "{what} is {value}, and must be from 1 to {limit}"
            );
        }
        for (key, flag) in [("bootstrap.servers", "--source"), (RATE_KEY, "--max-rate")] {
            let given = self.mirror_settings.iter().any(|(given, _)| given == key);
            ensure!(!given, "the benchmark sets {key} itself; use {flag}");
        }
        Ok(())
    }
}
