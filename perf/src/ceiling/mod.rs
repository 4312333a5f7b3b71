//! The ceiling: the least that any mirror must do, on one core. It receives Fetch responses into
//! aligned buffers, takes their CRC and writes them to one preallocated file.
//!
//! From the replaying source it parses nothing, and it knows each request in advance, so it never
//! waits for an answer. A real broker's responses it has to walk, in `broker.rs`.

mod broker;
mod writer;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_net::{ClientOptions, Connection};
use doppel_runtime::{ShardNetwork, ShardStream};
use doppel_security::tls::Stream;
use futures::AsyncReadExt;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

pub use self::broker::{BrokerCopy, run_from_broker};
use self::writer::{Target, Writer, on_shard};
use crate::source::{Replay, Source};
use crate::usage::process_cpu;

const MIB: usize = 1024 * 1024;
const PARTITION_FETCH_BYTES: usize = 4 * MIB;
const RESPONSE_BYTES: usize = 32 * MIB;
/// Keeps a request within a socket's buffer, since it is sent while a response is still unread.
const PARTITIONS_PER_FETCH: usize = 500;

pub struct Copied {
    /// From the first Fetch request to the end of the sync.
    pub elapsed: Duration,
    /// Of this whole process, so the source's is in it.
    pub process_cpu: Duration,
    /// Of all the responses, without their length prefixes.
    pub bytes: u64,
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "taking it is the work being measured")
    )]
    pub crc: u32,
}

/// Copies the source's whole topic to `path`.
pub fn run(source: &Source, path: &Path, cpu: Option<usize>) -> Result<Copied> {
    let copied = on_shard(cpu, || copy(source, path))?;
    let (served, total) = (source.served_bytes(), source.replay().total_bytes());
    ensure!(
        served == total && copied.bytes > total,
        "the ceiling fetched {served} bytes of {total}"
    );
    Ok(copied)
}

async fn copy(source: &Source, path: &Path) -> Result<Copied> {
    let target = Target::create(path, source.replay().total_bytes()).await?;
    let mut connection =
        Connection::<ShardNetwork>::connect(&source.address(), &ClientOptions::default()).await?;
    let version = connection.version::<FetchRequest>()?;
    let (mut writer, mut crc) = (Writer::new(&target, 1), 0);

    let cpu_before = process_cpu(std::process::id())?;
    for (index, request) in requests(source.replay()).enumerate() {
        connection.send(&request, version).await?;
        if index > 0 {
            take_response(connection.stream_mut(), &mut writer, &mut crc).await?;
        }
    }
    take_response(connection.stream_mut(), &mut writer, &mut crc).await?;
    let bytes = writer.finish().await?;
    target.sync().await?;
    Ok(Copied {
        elapsed: source.since_first_fetch()?,
        process_cpu: process_cpu(std::process::id())? - cpu_before,
        bytes,
        crc: std::hint::black_box(crc),
    })
}

/// Requests that together ask for every batch once.
fn requests(replay: &Replay) -> impl Iterator<Item = FetchRequest> {
    let batches = (PARTITION_FETCH_BYTES / replay.batch_bytes)
        .clamp(1, replay.batches_per_partition as usize);
    let partition_bytes = batches * replay.batch_bytes;
    let width = (RESPONSE_BYTES / partition_bytes).clamp(1, PARTITIONS_PER_FETCH);
    let request = move |first_batch: i64, first_partition: i32| {
        let partitions = (first_partition..replay.partitions)
            .take(width)
            .map(|index| {
                FetchPartition::default()
                    .with_partition(index)
                    .with_fetch_offset(first_batch * replay.records_per_batch)
                    .with_partition_max_bytes(partition_bytes as i32)
            });
        let topic = FetchTopic::default()
            .with_topic_id(replay.topic_id.0)
            .with_partitions(partitions.collect());
        FetchRequest::default().with_topics(vec![topic])
    };
    (0..replay.batches_per_partition)
        .step_by(batches)
        .flat_map(move |batch| {
            (0..replay.partitions)
                .step_by(width)
                .map(move |partition| request(batch, partition))
        })
}

/// Takes one response whole, headers and all.
async fn take_response(
    stream: &mut Stream<ShardStream>,
    writer: &mut Writer,
    crc: &mut u32,
) -> Result<()> {
    const UNREADABLE: &str = "cannot read from the replaying source";
    let mut length = [0; 4];
    stream.read_exact(&mut length).await.context(UNREADABLE)?;
    let mut left = u32::from_be_bytes(length) as usize;
    while left > 0 {
        let room = writer.room(left);
        let count = stream.read(room).await.context(UNREADABLE)?;
        ensure!(count > 0, UNREADABLE);
        // At once, while the bytes are still in this core's cache.
        *crc = crc32c::crc32c_append(*crc, &room[..count]);
        left -= count;
        writer.advance(count).await?;
    }
    Ok(())
}

#[test]
fn the_ceiling_stores_every_byte_that_the_source_serves() {
    for (bytes, partitions, batch_bytes) in
        [(20_000_000, 2, 300_000), (1, 600, 100), (1, 1, 5_000_000)]
    {
        let replay = Replay::prepare(bytes, partitions, batch_bytes).unwrap();
        let source = Source::start(&replay.into(), None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ceiling");

        let copied = run(&source, &path, None).unwrap();

        assert!(source.served_bytes() >= bytes && copied.bytes > source.served_bytes());
        let stored = std::fs::read(path).unwrap();
        assert_eq!(crc32c::crc32c(&stored[..copied.bytes as usize]), copied.crc);
    }
}
