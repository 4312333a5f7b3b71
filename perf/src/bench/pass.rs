//! doppel's part of a round: one pass or several, and the lag.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use doppel_net::admin::ListMirrors;
use serde::Serialize;

use super::evidence::{Evidence, Observer, round_trip};
use super::report::Lag;
use super::{Bench, UsersCluster};
use crate::extent::{self, Extent};
use crate::node::{MIRROR, Mark, MeasuredNode, Mirrored, sync_file_system};
use crate::source::{Replay, Source, TOPIC};
use crate::tail::{PacedTail, paced_topic};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const LAG_WARM_UP: Duration = Duration::from_millis(200);
/// Unless a run is shorter.
const LAG_SPAN: Duration = Duration::from_secs(3);
const LAG_RECORDS_PER_SEC: u64 = 1000;
const LAG_PARTITIONS: u32 = 16;

/// How the node is set up.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shape {
    pub shards: usize,
    pub fetchers: usize,
    /// The shards'. The ceiling and the control core use the first.
    pub cpus: Vec<usize>,
    /// `None` if the source is the user's, or if the shards leave no CPU for it.
    pub source_cpu: Option<usize>,
}

/// One pass, or the sum of several.
pub(super) struct Pass {
    pub mirrored: Mirrored,
    pub evidence: Evidence,
    pub partitions: usize,
    pub caught_up: bool,
    pub warnings: Vec<String>,
    /// Of the made-up source: its CPU time, and the bytes that it served.
    pub served: Option<(Duration, u64)>,
    /// Of the user's cluster.
    pub link: Option<Link>,
}

pub(super) struct Link {
    pub round_trip: Duration,
    /// The most that can have carried data.
    pub connections: usize,
}

impl Pass {
    pub fn bytes_per_sec(&self) -> f64 {
        self.mirrored.bytes as f64 / self.mirrored.elapsed.as_secs_f64()
    }

    pub fn cpu_seconds_per_gb(&self) -> f64 {
        self.mirrored.cpu.as_secs_f64() * 1e9 / self.mirrored.bytes as f64
    }

    fn add(&mut self, next: Self) {
        let (sum, more) = (&mut self.mirrored, next.mirrored);
        sum.elapsed += more.elapsed;
        sum.cpu += more.cpu;
        sum.bytes += more.bytes;
        sum.copied_bytes += more.copied_bytes;
        sum.peak_resident_bytes = sum.peak_resident_bytes.max(more.peak_resident_bytes);
        for (sum, more) in sum.shards.iter_mut().zip(more.shards) {
            sum.cpu += more.cpu;
            sum.load.mirrored_bytes += more.load.mirrored_bytes;
        }
        self.evidence.add(next.evidence);
        self.served = (self.served.zip(next.served)).map(|(a, b)| (a.0 + b.0, a.1 + b.1));
    }
}

impl Bench {
    /// Also measures the lag, if it is given a place for it.
    pub(super) fn run(&self, shape: &Shape, lag: Option<&mut Option<Lag>>) -> Result<Pass> {
        let duration = self.options.duration.unwrap_or(Duration::MAX);
        let run = match (&self.options.cluster, &self.replay) {
            (Some(cluster), _) => self.cluster_pass(shape, cluster, duration, lag)?,
            (None, Some(replay)) => {
                let mut run = self.replay_pass(shape, replay, duration)?;
                while self
                    .options
                    .duration
                    .is_some_and(|it| run.mirrored.elapsed < it)
                {
                    run.add(self.replay_pass(shape, replay, duration - run.mirrored.elapsed)?);
                }
                if let Some(lag) = lag {
                    *lag = Some(self.replay_lag(shape)?);
                }
                run
            }
            (None, None) => unreachable!("a source is made up unless the user has one"),
        };
        ensure!(
            run.mirrored.bytes > 0,
            "nothing was mirrored in {:.1?}; raise --duration or --max-rate",
            run.mirrored.elapsed
        );
        Ok(run)
    }

    fn replay_pass(&self, shape: &Shape, replay: &Arc<Replay>, limit: Duration) -> Result<Pass> {
        let mut source = Source::start(replay, shape.source_cpu)?;
        let mut pass = self.with_node(shape, |node| {
            let begun = self.begin(node, shape, &source.address())?;
            node.start_mirror(MIRROR, TOPIC)?;
            // Like the ceiling, it is timed from its first Fetch.
            let age = || source.since_first_fetch().unwrap_or_default();
            let mut pass = watch(node, begun, &source.extents(), |_| Ok(age() < limit))?;
            pass.mirrored.elapsed = source.since_first_fetch()?;
            Ok(pass)
        })?;
        pass.served = Some((source.stop()?, source.served_bytes()));
        Ok(pass)
    }

    fn cluster_pass(
        &self,
        shape: &Shape,
        cluster: &UsersCluster,
        limit: Duration,
        lag: Option<&mut Option<Lag>>,
    ) -> Result<Pass> {
        self.with_node(shape, |node| {
            let begun = self.begin(node, shape, &cluster.bootstrap)?;
            let topics = node.start_mirror(MIRROR, &cluster.topics)?;
            ensure!(
                !topics.is_empty(),
                "no topic of the source matches {:?}; give --topics one that holds records",
                cluster.topics
            );
            let extents = extent::read_with(&cluster.bootstrap, &cluster.client, &topics)?;
            let holding = Vec::from_iter(extents.iter().filter(|it| it.end > it.start));
            ensure!(
                !holding.is_empty(),
                "the topics are empty; give --topics one that holds records"
            );
            let began = begun.0.at;
            let mut pass = watch(node, begun, &extents, |node| {
                Ok(began.elapsed() < limit && node.mirrored_bytes()? < self.options.bytes)
            })?;
            if let Some(lag) = lag {
                *lag = Some(match pass.caught_up {
                    true => self.live_lag(node, cluster, &topics, limit.min(LAG_SPAN))?,
                    false => behind(node)?,
                });
            }
            // So that it reads no more of the user's cluster than was asked for.
            node.node.kill()?;
            let leaders = HashSet::<_>::from_iter(holding.iter().map(|it| &it.leader)).len();
            pass.link = Some(Link {
                round_trip: round_trip(&holding[0].leader)?,
                connections: holding.len().min(leaders * shape.shards * shape.fetchers),
            });
            Ok(pass)
        })
    }

    fn begin(
        &self,
        node: &mut MeasuredNode,
        shape: &Shape,
        source: &str,
    ) -> Result<(Mark, Observer)> {
        node.create_mirror(MIRROR, source, &self.options.settings())?;
        sync_file_system(self.folder.path())?;
        let observer = Observer::start(&node.node, &shape.cpus)?;
        Ok((node.mark()?, observer))
    }

    fn replay_lag(&self, shape: &Shape) -> Result<Lag> {
        (self.options.progress)("measuring the lag");
        // At half of a throttle's rate, so that the lag is not that of a queue.
        let allowed = self.options.max_rate.map_or(u64::MAX, |rate| rate / 2000);
        let per_sec = allowed.clamp(1, LAG_RECORDS_PER_SEC) as u32;
        let partitions = self.options.partitions.min(LAG_PARTITIONS);
        let topic = paced_topic(TOPIC, partitions as i32, per_sec)?;
        let source = Source::start(&topic, shape.source_cpu)?;
        let span = self
            .options
            .duration
            .map_or(LAG_SPAN, |it| it.min(LAG_SPAN));
        let span = span.max(Duration::from_secs(2) / per_sec);
        let lags = self.with_node(shape, |node| {
            node.create_mirror(MIRROR, &source.address(), &self.options.settings())?;
            node.start_mirror(MIRROR, TOPIC)?;
            let tail = PacedTail::start(&topic, node.node.address(), shape.source_cpu)?;
            let from = topic.release() + LAG_WARM_UP;
            self.pause_until(from + span)?;
            Ok(tail
                .finish()?
                .due_within(std::slice::from_ref(&(from..from + span))))
        })?;
        Ok(Lag::measured(
            lags.lag()?,
            format!(
                "from when the source has a record until a consumer of the node has it, at {per_sec} records of 1 KB a second"
            ),
        ))
    }

    pub(super) fn pause_until(&self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.check()?;
            thread::sleep(LOOK_INTERVAL.min(end - Instant::now()));
        }
        Ok(())
    }
}

/// Follows a mirror that has been started, until it has caught up or `go_on` says no.
fn watch(
    node: &mut MeasuredNode,
    (mark, mut observer): (Mark, Observer),
    extents: &[Extent],
    mut go_on: impl FnMut(&mut MeasuredNode) -> Result<bool>,
) -> Result<Pass> {
    let (mut looked_at, mut looks) = (Instant::now(), 0);
    let caught_up = node.wait_for(extents, |node| {
        if looked_at.elapsed() < LOOK_INTERVAL {
            return Ok(true);
        }
        // The kernel walks its whole socket table for a look, which takes time from the source.
        if looks % 3 == 0 {
            observer.look();
        }
        looks += 1;
        looked_at = Instant::now();
        go_on(node)
    })?;
    // A node that is still writing is not synced: it would go on meanwhile, past its limits.
    let mirrored = match caught_up {
        true => node.durable_since(&mark)?,
        false => node.since(&mark)?,
    };
    Ok(Pass {
        evidence: observer.finish()?,
        partitions: extents.len(),
        warnings: node.warnings.clone(),
        served: None,
        link: None,
        mirrored,
        caught_up,
    })
}

fn behind(node: &mut MeasuredNode) -> Result<Lag> {
    let lag = node.call(&ListMirrors {})?.pop().and_then(|it| it.lag);
    let records = lag.map(|lag| format!("{lag} records ")).unwrap_or_default();
    Ok(Lag::unknown(format!(
        "the mirror was still {records}behind; raise --size or --duration, or pick smaller topics"
    )))
}
