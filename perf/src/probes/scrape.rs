//! What scraping the metrics costs a node that has many partitions, and mirrors as fast as it can.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use doppel_net::admin::PartitionState;

use super::scale::wait_for_state;
use super::stage::{Stage, StageArgs};
use crate::figure::{self, Figure};
use crate::node::{MIRROR, MeasuredNode};
use crate::source::{Replay, Source};
use crate::tail::spawn_on;

const COST_PERCENT: f64 = 2.0;
const SECOND: Duration = Duration::from_secs(1);
/// One scrape a second costs less than two runs differ by. So the cost is also found at this many.
const FAST: u32 = 10;
const WARM_UP_SCRAPES: usize = 3;
const BULK_PARTITIONS: i32 = 16;
const BULK_BATCH_BYTES: usize = 512 * 1024;
const WIDE_BATCH_BYTES: usize = 200;

/// Measure what scraping /metrics costs a mirror's throughput
#[derive(Debug, clap::Args)]
pub struct ScrapeArgs {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    stage: StageArgs,
}

#[derive(Debug, clap::Args)]
struct Load {
    /// The mirrored partitions that have caught up
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(i32).range(1..=90_000))]
    partitions: i32,
    /// What 16 further partitions have to catch up on
    #[arg(long, value_name = "MB", default_value_t = 3000, value_parser = value_parser!(u32).range(1..))]
    size: u32,
    /// How long the idle node is watched, with and without scrapes
    #[arg(long, value_name = "SECONDS", default_value_t = 3, value_parser = value_parser!(u32).range(1..=600))]
    idle: u32,
}

struct Run {
    /// Without an HTTP listener, with a scrape a second, and with [`FAST`].
    mb_per_sec: [f64; 3],
    idle: Idle,
}

struct Idle {
    /// Of a core, beyond what the node takes without scrapes.
    percent: f64,
    response_bytes: usize,
}

pub fn run(args: ScrapeArgs, binary: &Path, json: bool) -> Result<()> {
    let (stage, load) = (Stage::new(args.stage, binary)?, args.load);
    let runs = stage.repeat(|| {
        let (mut mb_per_sec, mut turns) = ([0.0; 3], [(0, 0), (1, 1), (2, FAST)]);
        fastrand::shuffle(&mut turns);
        for (turn, scrapes) in turns {
            mb_per_sec[turn] =
                Wide::start(&stage, &load, scrapes > 0)?.catch_up(&stage, scrapes)?;
        }
        let idle = Wide::start(&stage, &load, true)?.idle(load.idle)?;
        Ok(Run { mb_per_sec, idle })
    })?;
    let pair = |turn: usize| move |run: &Run| [run.mb_per_sec[0], run.mb_per_sec[turn]];
    let lost = |run: &Run| (1.0 - run.mb_per_sec[2] / run.mb_per_sec[0]) * 100.0 / f64::from(FAST);
    let figures = [
        Figure::ratio("MB a second, a scrape a second", &runs, pair(1)),
        Figure::ratio(
            &format!("MB a second, {FAST} scrapes a second"),
            &runs,
            pair(2),
        ),
        Figure::plain("percent lost for each of those", &runs, lost).at_most(COST_PERCENT),
        Figure::plain("percent of an idle core, a scrape a second", &runs, |run| {
            run.idle.percent
        })
        .at_most(COST_PERCENT),
        Figure::plain("MB in a scrape", &runs, |run| {
            run.idle.response_bytes as f64 / 1e6
        }),
    ];
    figure::print(&figures, ["no HTTP", "scraped"], json)
}

/// A node whose many partitions have caught up, and whose bulk topic is still held back.
struct Wide {
    node: MeasuredNode,
    bulk: Arc<Replay>,
    source: Source,
}

impl Wide {
    fn start(stage: &Stage, load: &Load, has_http: bool) -> Result<Self> {
        let bytes = u64::from(load.size) * 1_000_000;
        let bulk = Replay::prepare(bytes, BULK_PARTITIONS, BULK_BATCH_BYTES)?;
        let bulk = Arc::new(bulk.held_back(Duration::ZERO));
        let bytes = (WIDE_BATCH_BYTES / 2) as u64 * load.partitions as u64;
        let mut wide = Replay::prepare(bytes, load.partitions, WIDE_BATCH_BYTES)?;
        wide.name = "a-topic-with-many-partitions";
        let mut node = stage.fresh_node_with(|it| if has_http { it.http() } else { it })?;
        (stage.folder).check_room(bulk.total_bytes(), load.partitions as usize)?;
        let source = Source::start_with(vec![bulk.clone(), Arc::new(wide)], stage.source_cpu)?;
        node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;
        node.start_mirror(MIRROR, ".*")?;
        let all = load.partitions + BULK_PARTITIONS;
        wait_for_state(&mut node, PartitionState::Mirroring, all, Instant::now())?;
        // The first ones pay for memory and a thread that later ones find there, and a run has few.
        if let Some(address) = node.node.http_address() {
            (0..WARM_UP_SCRAPES).try_for_each(|_| scrape(&address).map(drop))?;
        }
        thread::sleep(SECOND);
        Ok(Self { node, bulk, source })
    }

    /// Gives the MB a second, at so many scrapes a second.
    fn catch_up(mut self, stage: &Stage, scrapes: u32) -> Result<f64> {
        let (running, ended) = mpsc::channel();
        let scraper = self.node.node.http_address().map(|address| {
            spawn_on(stage.client_cpu, "scraper", move || {
                scrape_until(&address, SECOND / scrapes, &ended)
            })
        });
        let (scraper, began) = (scraper.transpose()?, self.bulk.release());
        self.node.wait_for(&self.source.extents(), |_| Ok(true))?;
        let took = began.elapsed();
        drop(running);
        (scraper.map(|it| it.join().expect("scraping does not panic"))).transpose()?;
        Ok(self.bulk.total_bytes() as f64 / 1e6 / took.as_secs_f64())
    }

    fn idle(mut self, seconds: u32) -> Result<Idle> {
        let address = (self.node.node.http_address()).context("the node has no HTTP listener")?;
        let (mut shares, response_bytes) = ([0.0; 2], scrape(&address)?);
        for (share, scrapes) in shares.iter_mut().zip([false, true]) {
            let mark = self.node.mark()?;
            for second in 1..=seconds {
                scrapes.then(|| scrape(&address)).transpose()?;
                thread::sleep((SECOND * second).saturating_sub(mark.at.elapsed()));
            }
            let spent = self.node.since(&mark)?;
            *share = spent.cpu.div_duration_f64(spent.elapsed);
        }
        Ok(Idle {
            percent: (shares[1] - shares[0]) * 100.0,
            response_bytes,
        })
    }
}

fn scrape_until(address: &str, interval: Duration, ended: &Receiver<()>) -> Result<()> {
    // So that a short run gets its fair number.
    let mut due = Instant::now() + interval / 2;
    while ended.recv_timeout(due - Instant::now()) == Err(RecvTimeoutError::Timeout) {
        scrape(address)?;
        due += interval;
    }
    Ok(())
}

/// Gives the size of the response.
fn scrape(address: &str) -> Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: probe\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    ensure!(
        status.ends_with(b"200"),
        "a scrape failed: {}",
        status.escape_ascii()
    );
    let (mut buffer, mut bytes) = (vec![0; 1 << 18], status.len());
    while let read @ 1.. = stream.read(&mut buffer)? {
        bytes += read;
    }
    Ok(bytes)
}
