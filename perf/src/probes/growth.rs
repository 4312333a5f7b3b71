//! What ten times the partitions, groups, connections and log size cost a node, and its restart
//! after `kill -9`.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{ValueEnum, value_parser};
use doppel_net::admin::{PartitionState, StopMirror};
use doppel_runtime::{now_ms, raise_open_file_limit};
use doppel_storage::batch::{Builder, Codec};
use kafka_protocol::messages::FetchRequest;

use super::client::{Client, FETCH_VERSION, PRODUCE_VERSION};
use super::client::{accepted, fetch_request, fetched_bytes, until};
use super::scale::wait_for_state;
use super::stage::{Stage, StageArgs};
use crate::figure::{self, Figure};
use crate::node::{MIRROR, MeasuredNode, Mirrored};
use crate::produce;
use crate::source::{Replay, Source, TOPIC};
use crate::usage::{disk_read_bytes, resident_bytes};

const FACTOR: u32 = 10;
/// "No faster than the work", with room for noise.
const LINEAR: f64 = 12.0;
/// "Does not grow", likewise.
const FLAT: f64 = 1.5;
/// What one request writes or reads, of the partitions.
const PARTITIONS_A_REQUEST: usize = 100;
const OFFSETS_A_GROUP: usize = 8;
/// The records that each connection waits for, one after another.
const WAKE_UPS: i64 = 10;
const LOG_PARTITIONS: i32 = 16;
const LOG_BATCH_BYTES: usize = 512 * 1024;
/// For each partition. Together they are too little for a checkpoint.
const LATER_BATCHES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Amount {
    Partitions,
    Groups,
    Connections,
    Size,
}

/// Measure what ten times the partitions, groups, connections and log size cost
#[derive(Debug, clap::Args)]
pub struct GrowthArgs {
    /// The smaller node's partitions; each is written and read
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=9000))]
    partitions: u32,
    /// Its groups; each gets a member, which commits
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=20_000))]
    groups: u32,
    /// Its connections; each waits for records
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..=2500))]
    connections: u32,
    /// What it mirrors, into 16 partitions
    #[arg(long, value_name = "MB", default_value_t = 400, value_parser = value_parser!(u32).range(1..=1_000_000))]
    size: u32,
    /// Measure only these [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<Amount>,
    #[command(flatten)]
    stage: StageArgs,
}

struct Costs {
    work: Mirrored,
    /// Before the work.
    idle_resident_bytes: u64,
    /// From the kill until all is served again.
    restart: Duration,
    /// For a log: the time and the bytes read of [`later_restart`].
    later_restart: (Duration, u64),
}

pub fn run(args: GrowthArgs, binary: &Path, json: bool) -> Result<()> {
    raise_open_file_limit();
    let stage = Stage::new(args.stage, binary)?;
    type Case = fn(&Stage, u32) -> Result<Costs>;
    let cases: [(_, _, _, Case); 4] = [
        (
            Amount::Partitions,
            args.partitions,
            "partitions",
            partitions,
        ),
        (Amount::Groups, args.groups, "groups", groups),
        (
            Amount::Connections,
            args.connections,
            "connections",
            connections,
        ),
        (Amount::Size, args.size, "MB of log", log),
    ];
    let mut figures = Vec::new();
    for (amount, few, unit, case) in cases {
        if !args.only.is_empty() && !args.only.contains(&amount) {
            continue;
        }
        let many = few * FACTOR;
        let runs = stage.repeat(|| Ok([case(&stage, few)?, case(&stage, many)?]))?;
        let grown = |what: &str, figure: fn(&Costs) -> f64| {
            let measure = format!("{few} and {many} {unit}: {what}");
            Figure::ratio(&measure, &runs, |run| run.each_ref().map(figure))
        };
        let added = |it: &Costs| {
            let peak = it.work.peak_resident_bytes;
            peak.saturating_sub(it.idle_resident_bytes) as f64 / 1e6
        };
        figures.extend([
            grown("seconds", |it| it.work.elapsed.as_secs_f64()).at_most(LINEAR),
            grown("CPU seconds", |it| it.work.cpu.as_secs_f64()).at_most(LINEAR),
            grown("peak MB above idle", added).at_most(LINEAR),
            grown("seconds to restart", |it| it.restart.as_secs_f64()).at_most(LINEAR),
        ]);
        if amount == Amount::Size {
            figures.extend([
                grown("seconds to restart later", |it| {
                    it.later_restart.0.as_secs_f64()
                })
                .at_most(FLAT),
                grown("MB read for that", |it| it.later_restart.1 as f64 / 1e6).at_most(FLAT),
            ]);
        }
    }
    figure::print(&figures, ["smaller", "larger"], json)
}

/// Measures `work`, and then the time from `kill -9` until `recovered` returns.
fn measure(
    node: &mut MeasuredNode,
    work: impl FnOnce(&mut MeasuredNode) -> Result<()>,
    recovered: impl FnOnce(&mut MeasuredNode) -> Result<()>,
) -> Result<Costs> {
    let idle_resident_bytes = resident_bytes(node.node.pid())?;
    let mark = node.mark()?;
    work(node)?;
    let work = node.since(&mark)?;
    let killed_at = node.crash_and_restart()?;
    recovered(node)?;
    Ok(Costs {
        work,
        idle_resident_bytes,
        restart: killed_at.elapsed(),
        later_restart: Default::default(),
    })
}

fn client(node: &MeasuredNode) -> Result<Client> {
    Client::connect(node.node.address())
}

fn batch() -> Bytes {
    let mut batch = Builder::new(Codec::None);
    batch.push(now_ms(), None, Some(&[7; 1000]));
    batch.finish()
}

fn partitions(stage: &Stage, count: u32) -> Result<Costs> {
    let (indexes, batch) = (Vec::from_iter(0..count as i32), batch());
    let read_all = |node: &mut MeasuredNode| {
        let mut client = client(node)?;
        indexes.chunks(PARTITIONS_A_REQUEST).try_for_each(|some| {
            let request = fetch_request(TOPIC, some.iter().map(|&index| (index, 0)));
            let bytes = until("the partitions serve", || {
                fetched_bytes(&client.call(FETCH_VERSION, &request)?)
            })?;
            ensure!(bytes == some.len() * batch.len(), "a record is missing");
            Ok(())
        })
    };
    let work = |node: &mut MeasuredNode| {
        let mut client = client(node)?;
        client.create_topic(TOPIC, count as i32, &[])?;
        for some in indexes.chunks(PARTITIONS_A_REQUEST) {
            let mut request = produce::request(TOPIC, 0, -1, batch.clone());
            let data = &mut request.topic_data[0].partition_data;
            *data = Vec::from_iter(some.iter().map(|&it| data[0].clone().with_index(it)));
            let topics = client.call(PRODUCE_VERSION, &request)?.responses;
            let mut answers = topics.iter().flat_map(|it| &it.partition_responses);
            answers.try_for_each(|it| accepted(it.error_code))?;
        }
        read_all(node)
    };
    let mut node = stage.fresh_node()?;
    stage.folder.check_room(0, count as usize)?;
    measure(&mut node, work, read_all)
}

fn groups(stage: &Stage, count: u32) -> Result<Costs> {
    let mut node = stage.fresh_node()?;
    let mut first = client(&node)?;
    first.create_topic(TOPIC, OFFSETS_A_GROUP as i32, &[])?;
    first.find_coordinators()?;
    let groups = || (0..count).map(|it| (format!("group-{it}"), [it.into(); OFFSETS_A_GROUP]));
    let read_all = |node: &mut MeasuredNode| {
        let mut client = client(node)?;
        for (group, offsets) in groups() {
            let found = until("the group is served", || client.committed(&group))?;
            ensure!(found == offsets, "{group} has the offsets {found:?}");
        }
        let listed = until("groups are listed", || client.group_count())?;
        ensure!(listed == count as usize, "{listed} groups are listed");
        Ok(())
    };
    let work = |node: &mut MeasuredNode| {
        for (group, offsets) in groups() {
            let epoch = until("the member joins", || first.join(&group, TOPIC))?;
            first.commit(&group, Some(epoch), TOPIC, &offsets)?;
        }
        read_all(node)
    };
    measure(&mut node, work, read_all)
}

fn connections(stage: &Stage, count: u32) -> Result<Costs> {
    let (mut node, batch) = (stage.fresh_node()?, batch());
    client(&node)?.create_topic(TOPIC, 1, &[])?;
    // They stay open until the node is killed.
    let mut consumers = Vec::new();
    let serve = |node: &MeasuredNode, consumers: &mut Vec<Client>, offsets| {
        let mut producer = client(node)?;
        *consumers = Result::from_iter((0..count).map(|_| client(node)))?;
        for offset in offsets {
            let poll = fetch_request(TOPIC, [(0, offset)]).with_min_bytes(1);
            let poll = poll.with_max_wait_ms(300_000);
            (consumers.iter_mut()).try_for_each(|it| it.send(FETCH_VERSION, &poll))?;
            producer.produce(TOPIC, 0, batch.clone())?;
            for consumer in &mut *consumers {
                let bytes = fetched_bytes(&consumer.receive::<FetchRequest>(FETCH_VERSION)?)?;
                ensure!(bytes == batch.len(), "a consumer got {bytes} bytes");
            }
        }
        Ok(())
    };
    measure(
        &mut node,
        |node| serve(node, &mut consumers, 0..WAKE_UPS),
        |node| serve(node, &mut Vec::new(), WAKE_UPS..WAKE_UPS + 1),
    )
}

fn log(stage: &Stage, megabytes: u32) -> Result<Costs> {
    let bytes = u64::from(megabytes) * 1_000_000;
    let replay = Arc::new(Replay::prepare(bytes, LOG_PARTITIONS, LOG_BATCH_BYTES)?);
    let mut node = stage.fresh_node()?;
    (stage.folder).check_room(replay.total_bytes(), LOG_PARTITIONS as usize)?;
    let source = Source::start(&replay, stage.source_cpu)?;
    node.create_mirror(MIRROR, &source.address(), stage.mirror_settings())?;
    let whole = |node: &mut MeasuredNode| node.wait_for(&source.extents(), |_| Ok(true)).map(drop);
    let work = |node: &mut MeasuredNode| {
        node.start_mirror(MIRROR, TOPIC)?;
        whole(node)
    };
    let costs = measure(&mut node, work, whole)?;
    Ok(Costs {
        later_restart: later_restart(node)?,
        ..costs
    })
}

/// A kill in mid-fill costs what the last checkpoint has left, which depends on the pace. This does not.
fn later_restart(mut node: MeasuredNode) -> Result<(Duration, u64)> {
    let (name, topics) = (MIRROR.into(), None);
    node.call(&StopMirror { name, topics })?;
    wait_for_state(
        &mut node,
        PartitionState::Stopped,
        LOG_PARTITIONS,
        Instant::now(),
    )?;
    node.restart()?;
    let mut large = Builder::new(Codec::None);
    large.push(now_ms(), None, Some(&vec![7; LOG_BATCH_BYTES]));
    let write_to_all = |node: &MeasuredNode, batch: &Bytes| {
        let mut client = client(node)?;
        (0..LOG_PARTITIONS).try_for_each(|index| {
            until("the partition takes writes", || {
                client.produce(TOPIC, index, batch.clone())
            })
            .map(drop)
        })
    };
    let large = large.finish();
    (0..LATER_BATCHES).try_for_each(|_| write_to_all(&node, &large))?;
    let killed_at = node.crash_and_restart()?;
    write_to_all(&node, &batch())?;
    Ok((killed_at.elapsed(), disk_read_bytes(node.node.pid())?))
}
