//! The ceiling for a real broker, whose batches are not known in advance. It checks each batch,
//! which also tells it where to go on, and keeps no index, no state and no file for a partition.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppel_net::{ClientOptions, Connection, error_name};
use doppel_replica::fetcher::{Expected, ReadBuffer, Response};
use doppel_runtime::limits::RESPONSE_BYTES;
use doppel_runtime::{Offset, ShardNetwork, ShardStream};
use doppel_security::tls::Stream;
use doppel_storage::batch::{Checker, size_of_all};
use futures::future::join_all;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::writer::{Target, WRITERS, Writer, on_shard};
use super::{Copied, MIB, PARTITIONS_PER_FETCH};
use crate::extent::Extent;
use crate::usage::process_cpu;

/// Kafka cuts the last batch of a partition off, so the more is asked, the less is wasted.
const FETCH_BYTES: i32 = 50 * MIB as i32;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct BrokerCopy<'a> {
    pub extents: &'a [Extent],
    /// About how many bytes they hold. That much is preallocated before the clock starts.
    pub bytes: u64,
    /// To each leader, from 1 to 16. With two, the broker prepares one answer while it sends the
    /// other. A long link needs more.
    pub connections: usize,
    pub receive_buffer_bytes: Option<usize>,
    pub cpu: Option<usize>,
}

/// Copies the extents to `path`. The result's `bytes` are those of whole batches whose CRC held.
pub fn run_from_broker(copy: BrokerCopy<'_>, path: &Path) -> Result<Copied> {
    on_shard(copy.cpu, || copy_all(copy, path))
}

async fn copy_all(copy: BrokerCopy<'_>, path: &Path) -> Result<Copied> {
    let target = Target::create(path, copy.bytes).await?;
    let mut shares = BTreeMap::<_, VecDeque<_>>::new();
    let holding = copy.extents.iter().filter(|it| it.end > it.start);
    for (number, extent) in holding.enumerate() {
        let key = (&*extent.leader, number % copy.connections.clamp(1, WRITERS));
        shares.entry(key).or_default().push_back(extent.clone());
    }
    let options = ClientOptions {
        receive_buffer_bytes: copy.receive_buffer_bytes,
        ..ClientOptions::default()
    };
    let (count, mut lanes) = (shares.len(), Vec::new());
    for ((leader, _), share) in shares {
        let connection = Connection::connect(leader, &options).await?;
        lanes.push(copy_share(connection, share, Writer::new(&target, count)));
    }

    let (cpu_before, began) = (process_cpu(std::process::id())?, Instant::now());
    let bytes = join_all(lanes).await.into_iter().sum::<Result<u64>>()?;
    target.sync().await?;
    Ok(Copied {
        elapsed: began.elapsed(),
        process_cpu: process_cpu(std::process::id())? - cpu_before,
        bytes,
        crc: 0,
    })
}

/// Each extent's `start` is its position.
async fn copy_share(
    mut connection: Connection<ShardNetwork>,
    mut pending: VecDeque<Extent>,
    mut writer: Writer,
) -> Result<u64> {
    let version = connection.version_within::<FetchRequest>(4..=12)?;
    let (mut buffer, mut bytes, mut progressed_at) = (ReadBuffer::default(), 0, Instant::now());
    while !pending.is_empty() {
        let count = pending.len().min(PARTITIONS_PER_FETCH);
        let asked = Vec::from_iter(pending.drain(..count));
        let expected = Expected {
            is_encrypted: false,
            version,
            correlation_id: connection.send(&request(&asked), version).await?,
            max_bytes: RESPONSE_BYTES,
            silence_limit: SILENCE_LIMIT,
        };
        let mut response = Response::open(connection.stream_mut(), &mut buffer, expected).await?;
        let code = response.head.error_code;
        ensure!(code == 0, "the source answered {}", error_name(code));
        // Without a session, a broker answers in the order asked.
        let mut asked = asked.into_iter();
        while let Some(head) = response.next_partition().await? {
            let extent = asked.next().filter(|it| it.partition == head.index);
            let mut extent = extent.context("the source answered in another order")?;
            let (topic, index, code) = (&extent.topic, head.index, head.error_code);
            ensure!(code == 0, "{topic:?}-{index}: {}", error_name(code));
            if let Some((next, taken)) = take_records(&mut response, &mut writer).await? {
                (extent.start, progressed_at) = (next, Instant::now());
                bytes += taken;
            }
            response.end_partition().await?;
            if extent.start < extent.end {
                pending.push_back(extent);
            }
        }
        pending.extend(asked);
        ensure!(
            progressed_at.elapsed() < SILENCE_LIMIT,
            "the source has sent no batch for {SILENCE_LIMIT:?}"
        );
    }
    writer.finish().await?;
    Ok(bytes)
}

/// Gives the offset after the last whole batch, and the bytes of all whole ones.
async fn take_records(
    response: &mut Response<'_, Stream<ShardStream>>,
    writer: &mut Writer,
) -> Result<Option<(Offset, u64)>> {
    let (mut checker, mut batches) = (Checker::new(Offset(0)), Vec::new());
    while response.records_left() >= checker.missing().max(1) {
        let room = writer.room(response.records_left());
        let (count, _) = response.read_records(room).await?;
        checker.feed(&room[..count], &mut batches)?;
        writer.advance(count).await?;
    }
    let next = batches.last().map(|last| last.header.next_offset());
    Ok(next.map(|next| (next, size_of_all(&batches) as u64)))
}

fn request(extents: &[Extent]) -> FetchRequest {
    let partition = |extent: &Extent| {
        FetchPartition::default()
            .with_partition(extent.partition)
            .with_fetch_offset(extent.start.0)
            .with_partition_max_bytes(FETCH_BYTES)
    };
    let topics = extents.chunk_by(|a, b| a.topic == b.topic).map(|same| {
        FetchTopic::default()
            .with_topic(TopicName(same[0].topic.to_string().into()))
            .with_partitions(same.iter().map(partition).collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(500)
        .with_min_bytes(1)
        .with_max_bytes(FETCH_BYTES)
        .with_topics(topics.collect())
}

#[test]
fn every_batch_is_taken_once_over_any_number_of_connections() {
    use crate::source::{Replay, Source, TOPIC};

    for (bytes, partitions, batch_bytes, connections) in
        [(60_000_000, 3, 300_000, 1), (200_000, 600, 100, 3)]
    {
        let replay = Replay::prepare(bytes, partitions, batch_bytes).unwrap();
        let source = Source::start(&replay.into(), None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let copy = BrokerCopy {
            extents: &crate::extent::read(&source.address(), &[TOPIC.into()]).unwrap(),
            bytes,
            connections,
            receive_buffer_bytes: None,
            cpu: None,
        };
        let path = folder.path().join("ceiling");

        let copied = run_from_broker(copy, &path).unwrap();

        let total = source.replay().total_bytes();
        assert_eq!((copied.bytes, source.served_bytes()), (total, total));
        let stored = std::fs::read(path).unwrap();
        assert!(stored.iter().filter(|&&byte| byte != 0).count() as u64 > total / 2);
    }
}
