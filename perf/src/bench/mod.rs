//! `doppel bench`: a real node mirrors a made-up source or the user's own, and is measured.
//!
//! A pass is one fresh node that mirrors at most `--size`, after which its data is deleted. A run
//! is one pass, or as many as fill `--duration`.

mod evidence;
mod guard;
mod limit;
mod live_lag;
mod options;
mod pass;
mod report;
mod sweep;
mod text;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use doppel_runtime::allowed_cpus_best_first;

pub use self::options::{BenchOptions, SweepCounts, UsersCluster};
use self::pass::Shape;
pub use self::report::BenchReport;
use self::report::{Round, Turn};
use crate::ceiling;
use crate::folder::Folder;
use crate::source::{Replay, Source};

/// What the ceiling's warm-up writes when the user has asked for a short run.
const SHORT_WARM_UP_BYTES: u64 = 200_000_000;

struct Bench {
    options: BenchOptions,
    folder: Folder,
    /// Whole cores first.
    cpus: Vec<usize>,
    /// The made-up source's topic, unless the source is the user's.
    replay: Option<Arc<Replay>>,
}

/// Runs the benchmark. However it ends, nothing is left on the disk.
pub fn bench(options: BenchOptions) -> Result<BenchReport> {
    options.check()?;
    let mut bench = Bench {
        folder: Folder::new_in(options.dir.as_deref())?,
        cpus: allowed_cpus_best_first().context("cannot tell which CPUs this process may use")?,
        replay: None,
        options,
    };
    bench.folder.check_room(bench.options.bytes, 0)?;
    if bench.options.cluster.is_none() {
        bench.replay = Some(bench.prepare(bench.options.bytes)?);
    }
    bench.measure()
}

impl Bench {
    fn measure(&self) -> Result<BenchReport> {
        let options = &self.options;
        // It has no throttle, and would read the user's cluster a second time.
        let with_ceiling = self.replay.is_some() && options.max_rate.is_none();
        let mut shape = self.shape(options.shards, options.fetchers);
        if with_ceiling {
            // A disk's first writes, and a virtual one's above all, are slower than its later ones.
            (options.progress)("warming up");
            let most = options.duration.map_or(u64::MAX, |_| SHORT_WARM_UP_BYTES);
            self.ceiling_turn(&shape, most)?;
        }
        let sweep = options.sweep.as_ref().map(|counts| self.sweep(counts));
        let sweep = sweep.transpose()?;
        if let Some(sweep) = &sweep {
            shape = self.shape(sweep.best.shards, sweep.best.fetchers);
        }
        let (mut rounds, mut lag) = (Vec::new(), None);
        for number in 1..=options.runs {
            (options.progress)(&format!("run {number} of {}", options.runs));
            let doppel = self.run(&shape, (number == options.runs).then_some(&mut lag))?;
            let ceiling = with_ceiling.then(|| self.ceiling_turn(&shape, doppel.mirrored.bytes));
            rounds.push(Round {
                ceiling: ceiling.transpose()?,
                doppel,
            });
        }
        let lag = lag.context("no lag was measured")?;
        Ok(BenchReport::new(self, shape, &rounds, lag, sweep))
    }

    fn shape(&self, shards: usize, fetchers: usize) -> Shape {
        Shape {
            shards,
            fetchers,
            cpus: self.cpus.iter().copied().take(shards).collect(),
            source_cpu: self.replay.as_ref().and(self.cpus.get(shards).copied()),
        }
    }

    fn prepare(&self, bytes: u64) -> Result<Arc<Replay>> {
        let (partitions, batch_bytes) = (self.options.partitions, self.options.batch_bytes);
        let replay = Replay::prepare(bytes, partitions as i32, batch_bytes)?;
        (self.folder).check_room(replay.total_bytes(), partitions as usize)?;
        Ok(Arc::new(replay))
    }

    /// The ceiling copies `bytes`, or `--size` if that is less.
    fn ceiling_turn(&self, shape: &Shape, bytes: u64) -> Result<Turn> {
        self.options.check_not_cancelled()?;
        let replay = self.prepare(bytes.min(self.options.bytes))?;
        let mut source = Source::start(&replay, shape.source_cpu)?;
        let (path, waiter) = (self.folder.path().join("ceiling"), thread::current());
        let copied = thread::scope(|scope| {
            let copying = scope.spawn(|| {
                let copied = ceiling::run(&source, &path, Some(shape.cpus[0]));
                waiter.unpark();
                copied
            });
            while !copying.is_finished() {
                if self.options.check_not_cancelled().is_err() {
                    source.interrupt();
                }
                thread::park_timeout(Duration::from_millis(100));
            }
            copying.join().expect("the ceiling does not panic")
        });
        let (source_cpu, copied) = (source.stop()?, copied?);
        self.folder.clear()?;
        Ok(Turn {
            bytes: replay.total_bytes(),
            elapsed: copied.elapsed,
            cpu: copied.process_cpu.saturating_sub(source_cpu),
            source_cpu: Some(source_cpu),
        })
    }
}

#[test]
fn impossible_options_are_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |change: fn(&mut BenchOptions)| {
        let mut options = BenchOptions {
            dir: Some(folder.path().into()),
            ..BenchOptions::new("unused")
        };
        change(&mut options);
        bench(options).unwrap_err().to_string()
    };
    assert!(refusal(|options| options.runs = 0).contains("runs is 0"));
    assert!(refusal(|options| options.partitions = u32::MAX).contains("partition count"));
    assert!(refusal(|options| options.fetchers = 65).contains("from 1 to 64"));
    assert!(refusal(|options| options.bytes = u64::MAX).contains("lower --size"));
    assert!(refusal(|options| options.dir = Some("/dev/null/x".into())).contains("--dir"));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
