//! The demo's records. Each follows from its partition and offset, so reading back needs no copy.

use std::ops::{ControlFlow, Range};

use anyhow::{Result, ensure};
use bytes::Bytes;
use doppel_net::Isolation;
use doppel_storage::batch::{Codec, Record};
use futures::future::try_join_all;
use indicatif::ProgressBar;

use crate::client::Client;
use crate::group::offsets::{self, Offsets, Place};
use crate::progress;
use crate::topic::consumer::{Consumer, Start};
use crate::topic::create::{CreateArgs, create};
use crate::topic::producer::Producer;
use crate::topic::route::Route;

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const PARTITIONS: i32 = 4;
pub const RECORD_BYTES: usize = 1000;
/// The record that is written after the failover, to partition 0.
pub const LAST_WORD: &str = "back in business";
/// The record that the source takes just before it is lost.
pub const STRANDED_WORD: &str = "never mirrored";
const BATCH_RECORDS: u64 = 500;

#[derive(Clone, Copy)]
pub struct Orders {
    per_partition: u64,
}

impl Orders {
    pub fn of_size(bytes: u64) -> Self {
        Self {
            per_partition: bytes.div_ceil(RECORD_BYTES as u64 * PARTITIONS as u64),
        }
    }

    pub fn records(self) -> u64 {
        self.per_partition * PARTITIONS as u64
    }

    pub fn bytes(self) -> u64 {
        self.records() * RECORD_BYTES as u64
    }

    /// Creates the topic and fills it. Each partition has a connection of its own, because a
    /// connection waits for a sync after every batch.
    pub async fn load(self, address: &str) -> Result<()> {
        let topic = CreateArgs {
            name: TOPIC.to_owned(),
            partitions: Some(PARTITIONS),
            replication_factor: None,
            config: Vec::new(),
        };
        create(&mut Client::at(address), &topic).await?;
        let bar = progress::bytes(self.bytes());
        try_join_all((0..PARTITIONS).map(|index| self.load_partition(address, index, &bar)))
            .await?;
        Ok(())
    }

    async fn load_partition(self, address: &str, partition: i32, bar: &ProgressBar) -> Result<()> {
        let client = &mut Client::at(address);
        let mut producer = producer(client).await?;
        for first in (0..self.per_partition).step_by(BATCH_RECORDS as usize) {
            let offsets = first..self.per_partition.min(first + BATCH_RECORDS);
            for offset in offsets.clone() {
                producer.push(
                    partition,
                    None,
                    Bytes::copy_from_slice(&value(partition, offset)),
                );
            }
            producer.flush(client).await?;
            bar.inc((offsets.end - first) * RECORD_BYTES as u64);
        }
        Ok(())
    }

    /// How many records the group reads before the failover. It stops in the middle of a partition.
    pub fn first_part(self) -> u64 {
        self.per_partition * 3 / 2
    }

    /// How many of those are in `partition`.
    fn first_part_of(self, partition: i32) -> u64 {
        let before = self.per_partition * partition as u64;
        self.per_partition
            .min(self.first_part().saturating_sub(before))
    }

    /// With the last word.
    fn all_of(self, partition: i32) -> u64 {
        self.per_partition + u64::from(partition == 0)
    }

    /// Gives the positions that the group has then committed.
    pub async fn read_first_part(self, client: &mut Client) -> Result<Offsets> {
        let places = |partition| 0..self.first_part_of(partition);
        let positions = self.read(client, Offsets::new(), places).await?;
        offsets::commit(client, GROUP, &positions).await?;
        Ok(positions)
    }

    /// Fails unless the group's positions lead to exactly the records that it has not read, and
    /// counts those.
    pub async fn read_rest(self, client: &mut Client) -> Result<u64> {
        let committed = offsets::fetch(client, GROUP).await?;
        let places = |partition| self.first_part_of(partition)..self.all_of(partition);
        let positions = self.read(client, committed, places).await?;
        offsets::commit(client, GROUP, &positions).await?;
        Ok(self.records() + 1 - self.first_part())
    }

    /// Fails unless the topic holds exactly what was loaded, and the last word.
    pub async fn read_back(self, client: &mut Client) -> Result<()> {
        let places = |partition| 0..self.all_of(partition);
        self.read(client, Offsets::new(), places).await.map(drop)
    }

    /// Reads on from `positions`, where each partition must have the records of its `places`, and
    /// gives the positions after them.
    async fn read(
        self,
        client: &mut Client,
        mut positions: Offsets,
        places: impl Fn(i32) -> Range<u64>,
    ) -> Result<Offsets> {
        let route = Route::find(client, TOPIC).await?;
        let isolation = Isolation::ReadCommitted;
        let mut consumer = Consumer::open(client, route, None, Start::Earliest, isolation).await?;
        let records: u64 = (0..PARTITIONS)
            .map(&places)
            .map(|it| it.end - it.start)
            .sum();
        let bar = progress::bytes(records * RECORD_BYTES as u64);
        for partition in 0..PARTITIONS {
            let position = positions.entry(Place::new(TOPIC, partition)).or_default();
            consumer.seek(partition, *position);
            let mut unread = places(partition);
            let stops_early = unread.end < self.all_of(partition);
            let check = |record: Record| {
                let Some(place) = unread.next() else {
                    ensure!(stops_early, "{TOPIC}-{partition} has a record too many");
                    return Ok(ControlFlow::Break(()));
                };
                self.check(partition, place, record.offset.0, record.value.as_deref())?;
                *position = record.offset + 1;
                if (place + 1).is_multiple_of(BATCH_RECORDS) {
                    bar.inc(BATCH_RECORDS * RECORD_BYTES as u64);
                }
                Ok(ControlFlow::Continue(()))
            };
            let _at_the_end_or_not = consumer.drain(client, partition, check).await?;
            ensure!(
                unread.is_empty(),
                "{TOPIC}-{partition} ends after {} of {} records",
                unread.start,
                unread.end
            );
        }
        Ok(positions)
    }

    /// Checks a partition's `place`th record.
    fn check(self, partition: i32, place: u64, offset: i64, found: Option<&[u8]>) -> Result<()> {
        let as_written = if place < self.per_partition {
            offset == place as i64 && found == Some(&value(partition, place))
        } else {
            // The failover's own control record takes an offset before it.
            offset >= place as i64 && found == Some(LAST_WORD.as_bytes())
        };
        ensure!(
            as_written,
            "{TOPIC}-{partition} at offset {offset} is not what was written"
        );
        Ok(())
    }
}

pub async fn write(client: &mut Client, word: &'static str) -> Result<()> {
    let mut producer = producer(client).await?;
    producer.push(0, None, word.into());
    producer.flush(client).await
}

async fn producer(client: &mut Client) -> Result<Producer> {
    let route = Route::find(client, TOPIC).await?;
    Producer::start(client, route, Codec::None).await
}

fn value(partition: i32, offset: u64) -> [u8; RECORD_BYTES] {
    let mut value = [0; RECORD_BYTES];
    fastrand::Rng::with_seed(offset * PARTITIONS as u64 + partition as u64).fill(&mut value);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_changed_moved_or_from_another_partition_is_caught() {
        let orders = Orders::of_size(40_000);
        let mut changed = value(1, 5);
        changed[RECORD_BYTES - 1] ^= 1;
        assert!(orders.check(1, 5, 5, Some(&value(1, 5))).is_ok());
        assert!(orders.check(1, 5, 5, Some(&changed)).is_err());
        assert!(orders.check(1, 5, 6, Some(&value(1, 5))).is_err());
        assert!(orders.check(1, 5, 5, Some(&value(2, 5))).is_err());
        assert!(orders.check(0, 10, 11, Some(LAST_WORD.as_bytes())).is_ok());
        assert!(orders.check(0, 10, 10, Some(&value(0, 10))).is_err());
    }
}
