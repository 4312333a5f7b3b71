//! A seeded log that has every kind of file and of batch, and what its readers see of it.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Disk, LeaderEpoch, Offset, ProducerId, SimDisk};
use doppel_storage::batch::{self, Builder, Codec, Control, Header};
use doppel_storage::{ActiveProducer, Compaction, Log, LogConfig, StorageError};
use fastrand::Rng;

use crate::bench::{append, boot_log, read_from};

pub const SEGMENT_BYTES: u64 = 60_000;

pub struct Sample {
    /// As the node has left it, after a shutdown or a crash.
    pub disk: SimDisk,
    pub batches: Vec<Bytes>,
}

impl Sample {
    pub async fn new(seed: u64) -> Self {
        let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
        let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        let mut writer = Writer::default();
        writer.write(&log, 40, &mut rng).await;
        if seed % 2 == 1 {
            let compaction = Some(Compaction {
                delete_retention_ms: i64::MAX / 2,
                min_lag_ms: 0,
                max_lag_ms: i64::MAX,
                min_dirty_ratio: 0.0,
            });
            log.configure(LogConfig {
                compaction,
                ..log.config()
            });
            log.compact(1000, 1 << 16, async |_| {}).await.unwrap();
        }
        store.close().await.unwrap();

        // A second start, so that there are synced points.
        let disk = disk.kill();
        let (store, log) = boot_log(&disk, SEGMENT_BYTES).await;
        writer.write(&log, 25, &mut rng).await;
        log.sync().await.unwrap();
        let batches = read_from(&log, Offset(0)).await.unwrap();
        if seed % 4 < 2 {
            store.close().await.unwrap();
        } else {
            // Until the journal vouches for its last frame, damage to that passes for a torn write.
            for _ in 0..40 {
                store.tick();
                disk.list("/".as_ref()).await.unwrap();
            }
        }
        Self {
            disk: disk.kill(),
            batches,
        }
    }
}

#[derive(Default)]
struct Writer {
    epoch: i32,
    sequences: HashMap<i64, i32>,
    open: Vec<i64>,
}

impl Writer {
    async fn write(&mut self, log: &Rc<Log>, batches: usize, rng: &mut Rng) {
        for _ in 0..batches {
            self.epoch += i32::from(rng.u8(..12) == 0);
            let batch = self.next_batch(log.end_offset(), rng);
            let mut header = Header::parse(&batch).unwrap();
            (header.base_offset, header.leader_epoch) = (log.end_offset(), LeaderEpoch(self.epoch));
            let placed = [&header.encode(), &batch[batch::HEADER_BYTES..]].concat();
            append(log, &[placed.into()]).await.unwrap();
        }
    }

    fn next_batch(&mut self, offset: Offset, rng: &mut Rng) -> Bytes {
        if let Some(producer) = self.open.pop_if(|_| rng.u8(..3) == 0) {
            let marker = rng.choice([Control::Abort, Control::Commit]).unwrap();
            return marker.batch(ProducerId(producer), 0, offset.0);
        }
        let (mut builder, records) = (Builder::new(Codec::None), rng.i32(1..5));
        if let producer @ 1.. = rng.i64(-1..3) {
            let sequence = self.sequences.entry(producer).or_default();
            builder = builder
                .producer(ProducerId(producer), 0, *sequence)
                .transactional();
            *sequence += records;
            self.open.retain(|&other| other != producer);
            self.open.push(producer);
        }
        let largest = rng.choice([20, 20, 300, 9000]).unwrap();
        for _ in 0..records {
            let mut value = vec![0; rng.usize(..largest)];
            rng.fill(&mut value);
            builder.push(offset.0, Some(&[rng.u8(..30)]), Some(&value));
        }
        builder.finish()
    }
}

/// What follows from a log's batches.
#[derive(Debug, PartialEq)]
pub struct Derived {
    offsets: [Offset; 3],
    /// The batches that a `read_committed` consumer drops.
    aborted: Vec<Offset>,
    by_time: Vec<Option<Offset>>,
    pub producers: Vec<ActiveProducer>,
}

impl Derived {
    pub async fn of(log: &Log) -> Result<Self, StorageError> {
        let (end, mut aborted, mut by_time) = (log.end_offset(), Vec::new(), Vec::new());
        let transactions = log.aborted(Offset(0)..end).await?;
        for batch in read_from(log, Offset(0)).await? {
            let header = Header::parse(&batch).unwrap();
            let is_aborted = transactions.iter().any(|it| {
                let offsets = it.first_offset..it.marker_offset;
                it.producer_id == header.producer_id && offsets.contains(&header.base_offset)
            });
            aborted.extend((is_aborted && header.record_count > 0).then_some(header.base_offset));
        }
        for timestamp in (0..end.0 + 20).step_by(20) {
            by_time.push(log.find_time(timestamp).await?.map(|it| it.offset));
        }
        Ok(Self {
            offsets: [log.start_offset(), log.last_stable_offset(), end],
            aborted,
            by_time,
            producers: log.producers().describe().collect(),
        })
    }
}
