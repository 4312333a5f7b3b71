//! The ceiling: the least that any mirror must do, on one core. It receives Fetch responses into
//! aligned buffers, takes their CRC and writes them to one preallocated file.
//!
//! It parses nothing, and it knows each request in advance, so it never waits for an answer.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_net::{ClientOptions, Connection};
use doppel_runtime::{
    Buffer, Disk, File, Open, Pool, ShardDisk, ShardNetwork, ShardOptions, ShardStream, run_shard,
    spawn, yield_if_needed,
};
use futures::channel::mpsc;
use futures::{AsyncReadExt, StreamExt};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use crate::source::{Replay, Source};
use crate::usage::process_cpu;

const MIB: usize = 1024 * 1024;
/// Writes of 1 MiB or less measured slower, and cost more CPU for each byte.
const WRITE_BYTES: usize = 2 * MIB;
const WRITES_IN_FLIGHT: usize = 16;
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
    let pool_bytes = (WRITES_IN_FLIGHT + 1) * WRITE_BYTES;
    let shard = || {
        run_shard(
            ShardOptions { cpu, pool_bytes },
            copy(source, path, pool_bytes),
        )?
    };
    let copied =
        thread::scope(|scope| scope.spawn(shard).join()).expect("the ceiling does not panic")?;
    let (served, total) = (source.served_bytes(), source.replay().total_bytes());
    ensure!(
        served == total && copied.bytes > total,
        "the ceiling fetched {served} bytes of {total}"
    );
    Ok(copied)
}

async fn copy(source: &Source, path: &Path, pool_bytes: usize) -> Result<Copied> {
    let unwritable = || format!("cannot write {path:?}");
    let file = ShardDisk
        .open(path, Open::Empty)
        .await
        .with_context(unwritable)?;
    file.allocate(source.replay().total_bytes() + MIB as u64)
        .await
        .with_context(unwritable)?;
    let mut connection =
        Connection::<ShardNetwork>::connect(&source.address(), &ClientOptions::default()).await?;
    let version = connection.version::<FetchRequest>()?;
    let mut writer = Writer::new(file, Pool::new(pool_bytes));

    let cpu_before = process_cpu(std::process::id())?;
    for (index, request) in requests(source.replay()).enumerate() {
        connection.send(&request, version).await?;
        if index > 0 {
            writer.take_response(connection.stream_mut()).await?;
        }
    }
    writer.take_response(connection.stream_mut()).await?;
    let (bytes, crc) = writer.finish().await.with_context(unwritable)?;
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

struct Writer {
    file: Rc<dyn File>,
    pool: Rc<Pool>,
    buffer: Buffer,
    filled: usize,
    /// Where `buffer` goes in the file.
    position: u64,
    crc: u32,
    in_flight: usize,
    report: mpsc::UnboundedSender<io::Result<()>>,
    /// Holds at most `in_flight` results.
    results: mpsc::UnboundedReceiver<io::Result<()>>,
}

impl Writer {
    fn new(file: Rc<dyn File>, pool: Rc<Pool>) -> Self {
        let (report, results) = mpsc::unbounded();
        let buffer = pool.take_now(WRITE_BYTES);
        Self {
            file,
            pool,
            buffer,
            filled: 0,
            position: 0,
            crc: 0,
            in_flight: 0,
            report,
            results,
        }
    }

    async fn take_response(&mut self, stream: &mut ShardStream) -> Result<()> {
        const UNREADABLE: &str = "cannot read from the replaying source";
        let mut length = [0; 4];
        stream.read_exact(&mut length).await.context(UNREADABLE)?;
        let mut left = u32::from_be_bytes(length) as usize;
        while left > 0 {
            let room = &mut self.buffer[self.filled..WRITE_BYTES.min(self.filled + left)];
            let count = stream.read(room).await.context(UNREADABLE)?;
            ensure!(count > 0, UNREADABLE);
            // At once, while the bytes are still in this core's cache.
            self.crc = crc32c::crc32c_append(self.crc, &room[..count]);
            self.filled += count;
            left -= count;
            if self.filled == WRITE_BYTES {
                self.write()
                    .await
                    .context("cannot write the ceiling's file")?;
            }
        }
        Ok(())
    }

    async fn write(&mut self) -> io::Result<()> {
        self.drain_to(WRITES_IN_FLIGHT - 1).await?;
        let full = std::mem::replace(&mut self.buffer, self.pool.take_now(WRITE_BYTES));
        let (blocks, position) = (full.freeze(self.filled), self.position);
        self.position += std::mem::take(&mut self.filled) as u64;
        self.in_flight += 1;
        let (file, report) = (self.file.clone(), self.report.clone());
        spawn(async move { drop(report.unbounded_send(file.write_at(blocks, position).await)) });
        // A socket that always has data never makes this task wait, and writes reach the ring
        // only when it does.
        yield_if_needed().await;
        Ok(())
    }

    async fn drain_to(&mut self, in_flight: usize) -> io::Result<()> {
        while self.in_flight > in_flight {
            self.results.next().await.expect("a sender is kept")?;
            self.in_flight -= 1;
        }
        Ok(())
    }

    /// Makes everything durable, and gives its size and CRC.
    async fn finish(mut self) -> io::Result<(u64, u32)> {
        if self.filled > 0 {
            self.write().await?;
        }
        self.drain_to(0).await?;
        self.file.sync().await?;
        Ok((self.position, self.crc))
    }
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
