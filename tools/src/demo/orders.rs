//! The demo's records. Each follows from its partition and offset, so reading back needs no copy.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use bytes::Bytes;
use doppel_net::Isolation;
use doppel_storage::batch::Codec;
use futures::future::try_join_all;
use indicatif::ProgressBar;

use crate::client::Client;
use crate::progress;
use crate::topic::consumer::{Consumer, Start};
use crate::topic::create::{CreateArgs, create};
use crate::topic::producer::Producer;
use crate::topic::route::Route;

pub const TOPIC: &str = "orders";
pub const PARTITIONS: i32 = 4;
pub const RECORD_BYTES: usize = 1000;
/// The record that is written after the failover, to partition 0.
pub const LAST_WORD: &str = "back in business";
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

    /// Fails unless the topic holds exactly what was loaded, and then the last word.
    pub async fn read_back(self, client: &mut Client) -> Result<()> {
        let route = Route::find(client, TOPIC).await?;
        let mut consumer = Consumer::open(
            client,
            route,
            None,
            Start::Earliest,
            Isolation::ReadCommitted,
        )
        .await?;
        let bar = progress::bytes(self.bytes());
        for partition in 0..PARTITIONS {
            let mut seen = 0;
            let check = |record: doppel_storage::batch::Record| {
                self.check(partition, seen, record.offset.0, record.value.as_deref())?;
                seen += 1;
                if seen.is_multiple_of(BATCH_RECORDS) {
                    bar.inc(BATCH_RECORDS * RECORD_BYTES as u64);
                }
                Ok(ControlFlow::Continue(()))
            };
            let _never_broken_off = consumer.drain(client, partition, check).await?;
            let written = self.per_partition + u64::from(partition == 0);
            ensure!(
                seen == written,
                "{TOPIC}-{partition} gave back {seen} of {written} records"
            );
        }
        Ok(())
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

pub async fn write_last_word(client: &mut Client) -> Result<()> {
    let mut producer = producer(client).await?;
    producer.push(0, None, LAST_WORD.into());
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
