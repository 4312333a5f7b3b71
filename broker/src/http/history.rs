//! This node's recent past, for the status page's charts. It is kept in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_runtime::limits::CHART_POINTS;
use doppel_runtime::now_ms;
use serde::Serialize;
use tokio::time::sleep;

use super::Site;
use crate::control::Control;
use crate::metrics::sum_mirrors;
use crate::shard::figures::Work;

const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct History {
    mirrors: BTreeMap<String, Chart>,
    pub(super) shards: Vec<ShardLoad>,
    /// The last sample, without its mirrors.
    last: Option<(Instant, Vec<Work>)>,
}

#[derive(Default)]
struct Chart {
    /// All that had been mirrored at the last sample.
    bytes: u64,
    points: VecDeque<Point>,
}

impl Chart {
    fn push(&mut self, point: Point) {
        if self.points.len() == CHART_POINTS {
            self.points.pop_front();
        }
        self.points.push_back(point);
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Point {
    at: i64,
    lag: Option<i64>,
    bytes_per_sec: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ShardLoad {
    shard: usize,
    cpu: Option<usize>,
    /// From 0 to 1, since the sample before. Unknown at the first.
    busy: Option<f64>,
    mirrored_bytes_per_sec: Option<u64>,
    replicas: usize,
    pool_bytes: usize,
    pool_used_bytes: usize,
    /// Since the node started.
    write_p99_ms: Option<f64>,
    sync_p99_ms: Option<f64>,
}

pub(super) async fn keep(site: Rc<Site>, control: Rc<Control>) {
    loop {
        if let Ok(shards) = control.ask_shards(async |it| it.work().await).await {
            site.history.borrow_mut().add(shards);
        }
        sleep(INTERVAL).await;
    }
}

impl History {
    pub(super) fn points_of(&self, mirror: &str) -> Vec<Point> {
        let chart = self.mirrors.get(mirror);
        Vec::from_iter(chart.iter().flat_map(|it| &it.points).copied())
    }

    fn add(&mut self, mut shards: Vec<Work>) {
        let (now, last) = (Instant::now(), self.last.take());
        let seconds = last.as_ref().map(|(at, _)| (now - *at).as_secs_f64());
        let rate =
            |bytes: u64, before: u64| Some((bytes.saturating_sub(before) as f64 / seconds?) as u64);

        let mirrors = sum_mirrors(shards.iter_mut());
        self.mirrors.retain(|name, _| mirrors.contains_key(name));
        for (name, figures) in mirrors {
            let chart = self.mirrors.entry(name).or_default();
            let before = std::mem::replace(&mut chart.bytes, figures.bytes);
            chart.push(Point {
                at: now_ms(),
                lag: figures.standings.lag(),
                bytes_per_sec: rate(figures.bytes, before).unwrap_or(0),
            });
        }

        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        let load = |(shard, work): (usize, &Work)| {
            let before = last.as_ref().map(|(_, shards)| &shards[shard]);
            let worked = before.map(|it| work.cpu_time.saturating_sub(it.cpu_time));
            ShardLoad {
                shard,
                cpu: work.cpu,
                busy: (worked.zip(seconds)).map(|(it, all)| (it.as_secs_f64() / all).min(1.0)),
                mirrored_bytes_per_sec: before
                    .and_then(|it| rate(work.mirrored_bytes, it.mirrored_bytes)),
                replicas: work.replicas,
                pool_bytes: work.pool_bytes,
                pool_used_bytes: work.pool_used_bytes,
                write_p99_ms: work.write_p99.map(millis),
                sync_p99_ms: work.sync_p99.map(millis),
            }
        };
        self.shards = shards.iter().enumerate().map(load).collect();
        self.last = Some((now, shards));
    }
}

#[test]
fn a_point_past_the_limit_takes_the_place_of_the_oldest() {
    for (count, oldest) in [(CHART_POINTS, 0), (CHART_POINTS + 1, 1)] {
        let (mut chart, lag, bytes_per_sec) = (Chart::default(), None, 0);
        (0..count as i64).for_each(|at| {
            chart.push(Point {
                at,
                lag,
                bytes_per_sec,
            })
        });
        assert_eq!(
            (chart.points.len(), chart.points[0].at),
            (CHART_POINTS, oldest)
        );
    }
}
