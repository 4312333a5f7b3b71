//! The topic that the source serves: a ring of prepared batches, repeated at rising offsets.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, TopicId, now_ms};
use doppel_storage::batch::{Builder, Codec, HEADER_BYTES};
use rustix::fs::{MemfdFlags, memfd_create};

use super::Schedule;

/// The name of a topic that is given no other.
pub const TOPIC: &str = "bench";

const VALUE_BYTES: usize = 1000;
/// About what a record adds to its value.
const RECORD_OVERHEAD_BYTES: usize = 10;
/// Far more than a core's own caches hold, so that no reader finds its input already there.
const RING_BYTES: usize = 32 * 1024 * 1024;

/// All partitions are equally long, and all batches equally large.
pub struct Replay {
    pub name: &'static str,
    pub topic_id: TopicId,
    pub partitions: i32,
    pub batches_per_partition: i64,
    pub records_per_batch: i64,
    pub batch_bytes: usize,
    /// Of every record.
    pub timestamp: i64,
    /// Without one, all batches are there from the start.
    pub schedule: Option<Schedule>,
    ring: Bytes,
    /// The ring again, for `sendfile`.
    file: File,
}

impl Replay {
    /// A topic of at least `bytes`, in batches of about `batch_bytes`.
    pub fn prepare(bytes: u64, partitions: i32, batch_bytes: usize) -> Result<Self> {
        let room = batch_bytes.saturating_sub(HEADER_BYTES);
        let records = (room / (VALUE_BYTES + RECORD_OVERHEAD_BYTES)).max(1);
        let mut value = vec![0; room.saturating_sub(RECORD_OVERHEAD_BYTES).min(VALUE_BYTES)];
        let (mut rng, timestamp) = (fastrand::Rng::with_seed(1), now_ms());
        let mut next_batch = || {
            let mut builder = Builder::new(Codec::None).at(Offset(0), LeaderEpoch(0));
            for _ in 0..records {
                rng.fill(&mut value);
                builder.push(timestamp, None, Some(&value));
            }
            builder.finish()
        };
        let mut ring = next_batch().to_vec();
        let batch_bytes = ring.len();
        while (ring.len() as u64) < bytes.min(RING_BYTES as u64) {
            ring.extend_from_slice(&next_batch());
        }
        let file =
            memfd_create("replay", MemfdFlags::CLOEXEC).context("cannot make a memory file")?;
        let mut file = File::from(file);
        file.write_all(&ring).context("cannot fill a memory file")?;
        Ok(Self {
            name: TOPIC,
            schedule: None,
            topic_id: TopicId::random(),
            partitions,
            batches_per_partition: bytes.div_ceil(partitions as u64 * batch_bytes as u64) as i64,
            records_per_batch: records as i64,
            batch_bytes,
            timestamp,
            ring: ring.into(),
            file,
        })
    }

    /// Keeps the topic empty until [`Self::release`], and then adds a batch every `interval`.
    pub fn held_back(mut self, interval: Duration) -> Self {
        self.schedule = Some(Schedule::every(interval));
        self
    }

    /// Lets the batches appear, and says when the first did.
    pub fn release(&self) -> Instant {
        (self.schedule.as_ref()).map_or_else(Instant::now, Schedule::release)
    }

    pub fn total_batches(&self) -> u64 {
        (self.batches_per_partition as u64).saturating_mul(self.partitions as u64)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_batches().saturating_mul(self.batch_bytes as u64)
    }

    /// How many batches there are by now, in all partitions.
    pub fn batch_count(&self) -> u64 {
        let appeared = (self.schedule.as_ref()).map(|it| it.count_at(Instant::now()));
        appeared.unwrap_or(u64::MAX).min(self.total_batches())
    }

    /// A partition's share of the topic's first `count` batches.
    pub(super) fn batches_in(&self, partition: i32, count: u64) -> i64 {
        (count.saturating_sub(partition as u64)).div_ceil(self.partitions as u64) as i64
    }

    /// Where every partition ends, once all its batches have appeared.
    pub fn end_offset(&self) -> Offset {
        Offset(self.batches_per_partition * self.records_per_batch)
    }

    /// A partition's batch in two pieces: its base offset, which the CRC leaves out, and the rest.
    pub(super) fn batch(&self, partition: i32, number: i64) -> [Bytes; 2] {
        let serial = i64::from(partition) * self.batches_per_partition + number;
        let start = serial as usize % (self.ring.len() / self.batch_bytes) * self.batch_bytes;
        let base_offset = (number * self.records_per_batch).to_be_bytes();
        [
            Bytes::copy_from_slice(&base_offset),
            self.ring
                .slice(start + base_offset.len()..start + self.batch_bytes),
        ]
    }

    /// The file that holds `chunk` and its place there, if it is a piece of the ring.
    pub(super) fn locate(&self, chunk: &[u8]) -> Option<(&File, u64)> {
        let position = chunk
            .as_ptr()
            .addr()
            .checked_sub(self.ring.as_ptr().addr())?;
        (position < self.ring.len()).then_some((&self.file, position as u64))
    }
}
