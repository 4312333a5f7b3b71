//! Whether a source and its mirror stay the same size under a steady load, in which everything that
//! is made also expires.

mod load;
mod sample;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use doppel_harness::Node;
use doppel_net::admin::{TopicPartition, VerifyMirror};

use self::load::{COMPACTED, Load, ROUNDS_A_SECOND, TOPICS, TRIMMED};
use self::sample::Sample;
use super::client::{Client, until};
use crate::folder::Folder;
use crate::node::{MIRROR, MeasuredNode};
use crate::{extent, figure, key_value};

/// However slow the host is, each partition gets a sealed segment.
const LEAST_ROUNDS: u64 = 12;
const SAMPLES: u32 = 720;
/// So many are printed as the run goes.
const SHOWN_SAMPLES: u32 = 24;
/// The first quarter of a run must be long enough for all that expires to have done so, several times.
/// Offsets are kept for a minute at least, after a member's session of 45 s.
const JUDGED_FROM: Duration = Duration::from_secs(20 * 60);
const KEEPS_A_JUDGED_RUN: u32 = 20;

/// Mirror under a steady load, and fail unless memory, descriptors and disk use stay flat
#[derive(Debug, clap::Args)]
pub struct SoakArgs {
    /// How long; there is a verdict from 20 minutes, and 20 times --keep, on
    #[arg(long, value_name = "N", default_value_t = 60.0, value_parser = minutes)]
    minutes: f64,
    /// How long records, tombstones and producers are kept; transactional IDs too, from 30 on
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(1..=86_400))]
    keep: u32,
    /// What is written to the topic with retention, each second
    #[arg(long, value_name = "KB", default_value_t = 2000, value_parser = value_parser!(u32).range(10..=5000))]
    rate: u32,
    /// A folder on the disk to use [default: the current one]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A setting of both nodes
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
}

fn minutes(text: &str) -> Result<f64, &'static str> {
    let minutes = text.parse().ok().filter(|it| (0.01..=1e6).contains(it));
    minutes.ok_or("give a number from 0.01 to 1000000")
}

pub fn run(args: SoakArgs, binary: &Path, json: bool) -> Result<()> {
    let folder = Folder::new_in(args.dir.as_deref())?;
    let (span, keep) = (
        Duration::from_secs_f64(args.minutes * 60.0),
        Duration::from_secs(args.keep.into()),
    );
    let bytes_a_second = args.rate as usize * 1000;
    folder.check_room(4 * bytes_a_second as u64 * keep.as_secs(), 0)?;
    let start = |name| start_node(binary, &folder.path().join(name), keep, &args.set);
    let (mut source, mut mirror) = (start("source")?, start("mirror")?);
    let mut load = Load::prepare(&source.node, &mirror.node, keep, bytes_a_second)?;
    mirror.create_mirror(MIRROR, source.node.address(), &[])?;
    mirror.start_mirror(MIRROR, &TOPICS.join(","))?;

    let (began, mut samples, mut rounds) = (Instant::now(), Vec::new(), Vec::new());
    while began.elapsed() < span || load.rounds < LEAST_ROUNDS {
        // After a stall the rounds go on at their pace, since a burst would be another load.
        let next = Instant::now() + Duration::from_secs(1) / ROUNDS_A_SECOND;
        let done = load.round();
        // If a node died, its log says more than a broken connection does.
        (source.node.check_running()).and(mirror.node.check_running().and(done))?;
        if began.elapsed() >= span * samples.len() as u32 / SAMPLES {
            let pair = [Sample::of(&source.node)?, Sample::of(&mirror.node)?];
            if (samples.len() as u32).is_multiple_of(SAMPLES / SHOWN_SAMPLES) {
                let (seconds, [source, mirror]) = (began.elapsed().as_secs(), &pair);
                eprintln!("{seconds:>6} s  source: {source}  mirror: {mirror}");
            }
            samples.push(pair);
            rounds.push(load.rounds);
            folder.check_reserve()?;
            // An idle connection would be closed.
            mirror.mirrored_bytes()?;
        }
        thread::sleep(next - Instant::now());
    }

    let is_judged = span >= JUDGED_FROM.max(keep * KEEPS_A_JUDGED_RUN);
    let figures = sample::figures(&samples, is_judged);
    figure::print(&figures, ["second quarter", "last quarter"], json)?;
    check_outcome(&load, &source.node, &mut mirror)?;
    // Less load at the end would hide growth, and more would pass for it.
    let [early, late] = sample::quarters(&rounds).map(|it| it[it.len() - 1] - it[0]);
    eprintln!(
        "{} rounds, {early} in the second quarter and {late} in the last",
        load.rounds
    );
    ensure!(
        !is_judged || late.abs_diff(early) <= early / 20,
        "the load was not steady, so there is no verdict; run this on a quiet host, or lower --rate"
    );
    let grown = Vec::from_iter(figures.iter().filter_map(|it| it.missed()));
    ensure!(grown.is_empty(), "these grew: {}", grown.join("; "));
    match is_judged {
        true => eprintln!("the copy is the source's, and all stayed flat"),
        false => eprintln!("the copy is the source's; the run was too short for a verdict"),
    }
    Ok(())
}

/// Small pools and segments, so that they fill early and hide no growth.
fn start_node(
    binary: &Path,
    folder: &Path,
    keep: Duration,
    settings: &[(String, String)],
) -> Result<MeasuredNode> {
    let (keep_ms, often_ms) = (keep.as_millis(), keep.as_millis() / 12);
    let builder = Node::builder(binary, folder).http();
    let builder = (builder.set("shards", 2).set("shards.pin", false))
        .set("shard.memory.bytes", 8 << 20)
        .set("offsets.topic.num.partitions", 2)
        .set("offsets.topic.segment.bytes", 256 << 10)
        .set("offsets.retention.minutes", keep.as_secs().div_ceil(60))
        .set("transaction.state.log.num.partitions", 2)
        .set("transaction.state.log.segment.bytes", 256 << 10)
        .set("transactional.id.expiration.ms", keep_ms.max(30_000))
        .set("producer.id.expiration.ms", keep_ms)
        .set("log.cleaner.delete.retention.ms", keep_ms)
        .set("metadata.log.max.record.bytes.between.snapshots", 64 << 10);
    let intervals = [
        "log.retention.check.interval.ms",
        "log.cleaner.backoff.ms",
        "offsets.retention.check.interval.ms",
        "producer.id.expiration.check.interval.ms",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "transaction.remove.expired.transaction.cleanup.interval.ms",
        "mirror.metadata.refresh.interval.ms",
        "mirror.group.offset.sync.interval.ms",
    ];
    let builder = (intervals.iter()).fold(builder, |it, key| it.set(key, often_ms.max(100)));
    MeasuredNode::start((settings.iter()).fold(builder, |it, (key, value)| it.set(key, value)))
}

/// The mirror has all that the source has, and has trimmed and compacted its own logs.
fn check_outcome(load: &Load, source: &Node, mirror: &mut MeasuredNode) -> Result<()> {
    let extents = extent::read(source.address(), &TOPICS.map(String::from))?;
    mirror.wait_for(&extents, |_| Ok(true))?;
    let address = mirror.node.address().to_owned();
    let mut client = Client::connect(&address)?;
    until("the mirror has the groups' offsets", || {
        load.check_offsets(&mut client)
    })?;
    until("the mirror's log start has moved", || {
        let trimmed = extent::read(&address, &[TRIMMED.into()])?;
        ensure!(trimmed.iter().all(|it| it.start.0 > 0), "{trimmed:?}");
        Ok(())
    })?;
    until("the mirror has compacted", || {
        let bytes = load::stored_bytes(&mut client, COMPACTED)?;
        ensure!(bytes < load.compacted_bytes, "it has all {bytes} bytes");
        Ok(())
    })?;
    let partitions = Vec::from_iter(extents.iter().map(|it| TopicPartition {
        topic: it.topic.to_string(),
        partition: it.partition,
    }));
    let request = VerifyMirror {
        name: MIRROR.into(),
        partitions,
    };
    // Retention goes on, and may take away what a comparison is reading.
    let found = until("the logs can be compared", || {
        let found = mirror.call(&request)?;
        let unfinished = found.iter().find(|it| it.error_message.is_some());
        ensure!(unfinished.is_none(), "{unfinished:?}");
        Ok(found)
    })?;
    let differing = found.iter().find(|it| it.difference.is_some());
    ensure!(differing.is_none(), "the copy differs: {differing:?}");
    ensure!(
        found.iter().any(|it| it.batches > 0),
        "nothing was compared"
    );
    Ok(())
}
