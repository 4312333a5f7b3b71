//! What a catch-up at full speed does to `describe`, and to consumers at the tail of other topics.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use doppel_net::admin::DescribeMirrors;
use doppel_net::error_name;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::stage::{Stage, StageArgs};
use crate::blocking::{connect, wait};
use crate::figure::{self, Figure};
use crate::node::MIRROR;
use crate::source::{Replay, Source};
use crate::tail::{Lags, PacedTail, Percentiles, Sample, Tail, TailOptions, paced_topic, spawn_on};

const TAIL_RATIO: f64 = 5.0;
/// "At once", as a person at a terminal has it.
const DESCRIBE_MS: f64 = 100.0;
const DESCRIBE_INTERVAL: Duration = Duration::from_millis(20);
const WARM_UP: Duration = Duration::from_secs(1);
const LOCAL_TOPIC: &str = "local";
const OTHER_MIRROR: &str = "other";
const LOWEST_PRIORITY: i32 = 19;

/// Measure `describe` and tail consumers on an idle node, and during a catch-up
#[derive(Debug, clap::Args)]
pub struct CatchUpArgs {
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    stage: StageArgs,
}

#[derive(Debug, clap::Args)]
struct Load {
    /// What there is to catch up on
    #[arg(long, value_name = "MB", default_value_t = 3000, value_parser = value_parser!(u32).range(1..))]
    size: u32,
    /// The partitions that it is spread over
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(i32).range(1..=90_000))]
    partitions: i32,
    /// The size of its batches
    #[arg(long, value_name = "BYTES", default_value_t = 512 * 1024, value_parser = value_parser!(u32).range(1..=100_000_000))]
    batch_size: u32,
    /// The records of 1 KB that each tail topic gets in a second
    #[arg(long, value_name = "N", default_value_t = 250, value_parser = value_parser!(u32).range(1..=10_000))]
    rate: u32,
    /// How long the idle node is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = value_parser!(u64).range(1..=600))]
    idle: u64,
}

/// Each pair is of the idle node, and of the catch-up.
struct Run {
    same_mirror: [Percentiles; 2],
    other_mirror: [Percentiles; 2],
    local: [Percentiles; 2],
    /// A consumer that reads straight from a source, and so shows what the host alone adds.
    without_node: [Percentiles; 2],
    describe: [Percentiles; 2],
    mb_per_sec: f64,
}

pub fn run(args: CatchUpArgs, binary: &Path, json: bool) -> Result<()> {
    let stage = Stage::new(args.stage, binary)?;
    let runs = stage.repeat(|| measure(&stage, &args.load))?;
    let mut figures = Vec::new();
    let mut add = |what: &str, target: Option<f64>, pair: fn(&Run) -> [Percentiles; 2]| {
        let p50 = |run: &Run| pair(run).map(|it| it.p50_ms);
        figures.push(Figure::ratio(&format!("p50 ms, {what}"), &runs, p50));
        let p99 = |run: &Run| pair(run).map(|it| it.p99_ms);
        let p99 = Figure::ratio(&format!("p99 ms, {what}"), &runs, p99);
        figures.push(target.into_iter().fold(p99, Figure::at_most));
    };
    let target = Some(TAIL_RATIO);
    add("tail in the same mirror", target, |run| run.same_mirror);
    add("tail in another mirror", target, |run| run.other_mirror);
    add("tail of a local topic", target, |run| run.local);
    add("tail without doppel", None, |run| run.without_node);
    add("describe", None, |run| run.describe);
    figures.extend([
        Figure::plain("max ms, describe", &runs, |run| run.describe[1].max_ms).at_most(DESCRIBE_MS),
        Figure::plain("MB a second", &runs, |run| run.mb_per_sec),
    ]);
    figure::print(&figures, ["idle", "catching up"], json)
}

fn measure(stage: &Stage, load: &Load) -> Result<Run> {
    let bytes = u64::from(load.size) * 1_000_000;
    let bulk = Replay::prepare(bytes, load.partitions, load.batch_size as usize)?;
    let bulk = Arc::new(bulk.held_back(Duration::ZERO));
    let mut node = stage.fresh_node()?;
    (stage.folder).check_room(bulk.total_bytes(), load.partitions as usize)?;
    let paced = |name| paced_topic(name, 1, load.rate);
    let (same, other, direct) = (paced("same")?, paced("other")?, paced("direct")?);
    let (topics, cpu) = (vec![bulk.clone(), same.clone()], stage.source_cpu);
    // Where the clients share its CPU, they must not wait for it. Its threads inherit this.
    let starting = spawn_on(None, "source", move || {
        rustix::process::setpriority_process(Some(rustix::thread::gettid()), LOWEST_PRIORITY)?;
        Source::start_with(topics, cpu)
    })?;
    let source = starting.join().expect("the source does not panic")?;
    let (other_source, direct_source) = (Source::start(&other, cpu)?, Source::start(&direct, cpu)?);
    for (mirror, source) in [(MIRROR, &source), (OTHER_MIRROR, &other_source)] {
        node.create_mirror(mirror, &source.address(), stage.mirror_settings())?;
        node.start_mirror(mirror, ".*")?;
    }

    let (address, cpu) = (node.node.address().to_owned(), stage.client_cpu);
    create_topic(&address, LOCAL_TOPIC)?;
    let same = PacedTail::start(&same, &address, cpu)?;
    let other = PacedTail::start(&other, &address, cpu)?;
    let direct = PacedTail::start(&direct, &direct_source.address(), cpu)?;
    let finished = Arc::new(AtomicBool::new(false));
    let shared = (address.clone(), finished.clone());
    let describing = spawn_on(cpu, "describe", move || describe(&shared.0, &shared.1))?;
    let local = Tail::start(&TailOptions {
        requests_per_sec: load.rate,
        warm_up: WARM_UP,
        cpu,
        ..TailOptions::new(&address, &address, LOCAL_TOPIC)
    })?;

    let began = Instant::now();
    thread::sleep(Duration::from_secs(load.idle));
    let idle = began..Instant::now();
    // So that no sample of the idle node is still under way.
    thread::sleep(DESCRIBE_INTERVAL);
    let released_at = bulk.release();
    node.wait_for(&source.extents(), |_| Ok(true))?;
    let catching_up = released_at..Instant::now();

    finished.store(true, Ordering::SeqCst);
    let both = |lags: Lags| -> Result<_> {
        let within = |span: &Range<_>| lags.due_within(std::slice::from_ref(span)).end_to_end();
        Ok([within(&idle)?, within(&catching_up)?])
    };
    Ok(Run {
        same_mirror: both(same.finish()?)?,
        other_mirror: both(other.finish()?)?,
        local: both(local.finish()?)?,
        without_node: both(direct.finish()?)?,
        describe: both(describing.join().expect("describing does not panic")?)?,
        mb_per_sec: bulk.total_bytes() as f64 / 1e6 / (catching_up.end - released_at).as_secs_f64(),
    })
}

/// Each call is timed from when it was due, so a slow one also counts against those behind it.
fn describe(address: &str, finished: &AtomicBool) -> Result<Lags> {
    let (mut connection, mut lags) = (connect(address)?, Lags::default());
    let (mut due, mut finished_at) = (Instant::now(), None);
    while !finished.load(Ordering::SeqCst) || due < *finished_at.get_or_insert_with(Instant::now) {
        thread::sleep(due - Instant::now());
        wait(connection.admin(&DescribeMirrors::default(), None))?;
        lags.0.push(Sample {
            due,
            acknowledged: due,
            arrived: Instant::now(),
        });
        due += DESCRIBE_INTERVAL;
    }
    Ok(lags)
}

fn create_topic(address: &str, name: &'static str) -> Result<()> {
    let topic = CreatableTopic::default()
        .with_name(TopicName(name.into()))
        .with_num_partitions(1)
        .with_replication_factor(1);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    for created in wait(connect(address)?.call(&request))?.topics {
        let code = created.error_code;
        ensure!(code == 0, "cannot create {name}: {}", error_name(code));
    }
    Ok(())
}
