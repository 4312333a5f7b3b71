//! Lag against a cluster that must not be written to. Nobody acknowledges anything to us there, and
//! its records' timestamps are from other clocks. So two consumers on this host watch the records
//! that its own producers write: one at the source, and one at the node.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppel_net::{ClientOptions, Connection, FetchFrom, Isolation, LATEST, error_name};
use doppel_runtime::Offset;

use super::report::Lag;
use super::{Bench, UsersCluster};
use crate::blocking::{Blocking, wait};
use crate::extent::{self, Extent};
use crate::node::MeasuredNode;
use crate::tail::Percentiles;

/// Only the busiest are watched.
const PARTITIONS: usize = 8;
/// The time in which they are told from the others.
const SURVEY: Duration = Duration::from_secs(1);
/// Between two samples of a partition, each of which reads one batch from the source.
const PAUSE: Duration = Duration::from_millis(10);
const FETCH_WAIT: Duration = Duration::from_millis(100);
/// For the last sample to reach the node.
const PATIENCE: Duration = Duration::from_secs(10);

/// When a high watermark was first seen.
type Sighting = (Instant, Offset);

impl Bench {
    /// For a mirror that has caught up.
    pub(super) fn live_lag(
        &self,
        node: &MeasuredNode,
        cluster: &UsersCluster,
        topics: &[String],
        span: Duration,
    ) -> Result<Lag> {
        (self.options.progress)("measuring the lag");
        let before = extent::read_with(&cluster.bootstrap, &cluster.client, topics)?;
        self.pause_until(Instant::now() + SURVEY)?;
        let mut growing = extent::read_with(&cluster.bootstrap, &cluster.client, topics)?;
        let ends = before.iter().map(|it| ((&it.topic, it.partition), it.end));
        let ends = std::collections::HashMap::<_, _>::from_iter(ends);
        for extent in &mut growing {
            let earlier = ends.get(&(&extent.topic, extent.partition));
            extent.start = earlier.copied().unwrap_or(extent.end);
        }
        growing.retain(|it| it.end > it.start);
        growing.sort_by_key(|it| Reverse(it.end.0 - it.start.0));
        growing.truncate(PARTITIONS);

        let (address, until) = (node.node.address(), Instant::now() + span);
        let lags = thread::scope(|scope| {
            let watch =
                |extent| scope.spawn(move || lags_of(extent, &cluster.client, address, until));
            let watching = Vec::from_iter(growing.iter().map(watch));
            let lags = watching.into_iter().map(|thread| thread.join());
            Result::<Vec<_>>::from_iter(lags.map(|it| it.expect("watching does not panic")))
        });
        // A leader that moves meanwhile is no reason to lose the other figures.
        Ok(match lags.map(|lags| lags.concat()) {
            Err(error) => Lag::unknown(format!("{error:#}")),
            Ok(lags) if lags.is_empty() => Lag::unknown(
                "nothing was written to the topics meanwhile, and the benchmark writes nothing".into(),
            ),
            Ok(lags) => Lag::measured(
                Percentiles::of(lags)?,
                "how much later a consumer on this host sees new records at the node than at the source".into(),
            ),
        })
    }
}

/// The samples are taken at the source alone, so a slow node cannot thin them.
fn lags_of(
    extent: &Extent,
    source: &ClientOptions,
    node: &str,
    until: Instant,
) -> Result<Vec<Duration>> {
    let (mut there, mut here) = (
        Watch::at(&extent.leader, source, extent)?,
        Watch::at(node, &ClientOptions::default(), extent)?,
    );
    let (mut arrivals, last) = (vec![here.skip_to_end()?], OnceLock::new());
    let samples = thread::scope(|scope| {
        let sampling = scope.spawn(|| {
            let samples = there.sample(until);
            let newest = samples.as_ref().ok().and_then(|samples| samples.last());
            last.get_or_init(|| newest.map_or(Offset(0), |&(_, end)| end));
            samples
        });
        while last.get().is_none_or(|&last| here.end < last) {
            ensure!(
                Instant::now() < until + PATIENCE,
                "the mirror fell more than {PATIENCE:?} behind"
            );
            arrivals.extend(here.next()?);
        }
        sampling.join().expect("sampling does not panic")
    })?;
    samples
        .iter()
        .map(|sample| lag(sample, &arrivals))
        .collect()
}

fn lag(&(seen_at, end): &Sighting, arrivals: &[Sighting]) -> Result<Duration> {
    let arrival = arrivals.get(arrivals.partition_point(|&(_, reached)| reached < end));
    Ok(arrival.context("the source's log got shorter")?.0 - seen_at)
}

/// Follows one partition's high watermark at one broker.
struct Watch<'a> {
    connection: Connection<Blocking>,
    extent: &'a Extent,
    end: Offset,
}

impl<'a> Watch<'a> {
    fn at(address: &str, options: &ClientOptions, extent: &'a Extent) -> Result<Self> {
        Ok(Self {
            connection: wait(Connection::connect(address, options))?,
            end: extent.end,
            extent,
        })
    }

    fn sample(&mut self, until: Instant) -> Result<Vec<Sighting>> {
        let mut samples = Vec::new();
        while Instant::now() < until {
            // What came during the pause would be seen late, and flatter the node.
            self.skip_to_end()?;
            if let Some(sighting) = self.next()? {
                samples.push(sighting);
                thread::sleep(PAUSE);
            }
        }
        Ok(samples)
    }

    fn skip_to_end(&mut self) -> Result<Sighting> {
        let asked = [(&*self.extent.topic, self.extent.partition)];
        let listed = wait((self.connection).list_offsets(&asked, LATEST, Isolation::default()))?[0];
        self.check(listed.error_code)?;
        self.end = listed.offset;
        Ok((Instant::now(), self.end))
    }

    /// Waits a moment for the partition to grow.
    fn next(&mut self) -> Result<Option<Sighting>> {
        let fetched = wait(self.connection.fetch(&FetchFrom {
            topic: &self.extent.topic,
            topic_id: Default::default(),
            partition: self.extent.partition,
            offset: self.end,
            isolation: Isolation::default(),
            max_bytes: 1,
            max_wait: FETCH_WAIT,
        }))?;
        let seen_at = Instant::now();
        self.check(fetched.error_code)?;
        ensure!(
            fetched.throttle.is_zero(),
            "a quota at the source held the watching consumer back"
        );
        let grown = fetched.high_watermark > self.end;
        self.end = self.end.max(fetched.high_watermark);
        Ok(grown.then_some((seen_at, self.end)))
    }

    fn check(&self, code: i16) -> Result<()> {
        let (topic, partition) = (&self.extent.topic, self.extent.partition);
        ensure!(code == 0, "{topic:?}-{partition}: {}", error_name(code));
        Ok(())
    }
}

#[test]
fn a_sample_arrives_with_the_first_watermark_that_covers_it() {
    let start = Instant::now();
    let at = |millis, end| (start + Duration::from_millis(millis), Offset(end));
    let arrivals = [at(0, 10), at(7, 12), at(30, 20)];
    let lags = [at(5, 12), at(6, 13), at(40, 20)].map(|it| lag(&it, &arrivals).unwrap());
    assert_eq!(lags, [2, 24, 0].map(Duration::from_millis));
    assert!(lag(&at(50, 21), &arrivals).is_err());
}
