//! Tries shard and fetcher counts, and picks the least that is about as fast as any.

use anyhow::Result;
use serde::Serialize;

use super::limit::{Cause, Limit};
use super::{Bench, SweepCounts};

const SHARDS: [usize; 5] = [1, 2, 4, 8, 16];
const FETCHERS: [usize; 3] = [1, 2, 4];
/// Single runs differ by this much anyway.
pub(super) const NEAR_ENOUGH: f64 = 0.95;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sweep {
    pub trials: Vec<Trial>,
    pub best: Trial,
    /// The best, as lines of a node's properties file.
    pub settings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trial {
    pub shards: usize,
    pub fetchers: usize,
    pub mb_per_sec: f64,
    pub cpu_sec_per_gb: f64,
    pub limited_by: Cause,
}

impl Bench {
    pub(super) fn sweep(&self, counts: &SweepCounts) -> Result<Sweep> {
        let or = |given: &[usize], default: &[usize]| {
            std::collections::BTreeSet::from_iter(
                if given.is_empty() { default } else { given }.to_vec(),
            )
        };
        let fitting = SHARDS.partition_point(|&count| count <= self.cpus.len());
        if self.options.cluster.is_some() {
            // Or the first trial alone would read from the source's disks, and not its page cache.
            (self.options.progress)("warming the source up");
            self.run(&self.shape(1, 1), None)?;
        }
        let mut trials = Vec::new();
        for shards in or(&counts.shards, &SHARDS[..fitting]) {
            for fetchers in or(&counts.fetchers, &FETCHERS) {
                (self.options.progress)(&format!("trying shards: {shards}, fetchers: {fetchers}"));
                let run = self.run(&self.shape(shards, fetchers), None)?;
                trials.push(Trial {
                    shards,
                    fetchers,
                    mb_per_sec: run.bytes_per_sec() / 1e6,
                    cpu_sec_per_gb: run.cpu_seconds_per_gb(),
                    limited_by: Limit::of(&run, self.options.max_rate).limited_by,
                });
            }
        }
        Ok(Sweep::of(trials))
    }
}

impl Sweep {
    /// There is at least one trial, and they come by rising counts.
    fn of(trials: Vec<Trial>) -> Self {
        let fastest = trials.iter().map(|it| it.mb_per_sec).fold(0.0, f64::max);
        let best = (trials.iter()).find(|it| it.mb_per_sec >= fastest * NEAR_ENOUGH);
        let best = *best.expect("the fastest is near itself");
        Self {
            settings: vec![
                format!("shards={}", best.shards),
                format!("mirror.num.replica.fetchers={}", best.fetchers),
            ],
            trials,
            best,
        }
    }
}

#[test]
fn more_shards_and_fetchers_must_earn_their_place() {
    let figures = [(1, 1, 500.0), (1, 2, 900.0), (2, 1, 970.0), (2, 2, 1000.0)];
    let trials = figures.map(|(shards, fetchers, mb_per_sec)| Trial {
        shards,
        fetchers,
        mb_per_sec,
        cpu_sec_per_gb: 1.0,
        limited_by: Cause::Unknown,
    });
    let settings = Sweep::of(trials.into()).settings;
    assert_eq!(settings, ["shards=2", "mirror.num.replica.fetchers=1"]);
}
