//! The logs of one broker, read the same way whichever system wrote them.

use std::time::Duration;

use anyhow::{Result, ensure};
use doppel_net::{ClientOptions, Connection, FetchFrom, Isolation, LATEST, error_name};
use doppel_runtime::{Offset, TopicId};
use doppel_storage::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};

use super::patience::{check_interrupt, until};
use super::scenario::Topic;
use crate::blocking::{Blocking, wait};
use crate::extent::Extent;

/// The replica ID to which a Kafka follower, too, tells where its log ends.
const DEBUGGING_REPLICA: BrokerId = BrokerId(-2);
const FETCH_BYTES: usize = 8 << 20;

/// What a system promises to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    /// Every byte of every batch.
    Batches,
    /// Each record's offset, time, key and value.
    Records,
}

/// Of one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub bytes: u64,
    crc: u32,
    end: i64,
}

impl Digest {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.crc = crc32c::crc32c_append(self.crc, bytes);
    }

    fn add_batches(&mut self, batches: bytes::Bytes, unit: Unit) -> Result<()> {
        for batch in batch::split(batches) {
            let (header, bytes) = batch?;
            self.end = header.next_offset().0;
            if unit == Unit::Batches {
                self.add(&bytes);
                continue;
            }
            for record in batch::records(&bytes)? {
                let record = record?;
                self.add(&record.offset.0.to_be_bytes());
                self.add(&record.timestamp.to_be_bytes());
                for field in [record.key, record.value] {
                    self.add(
                        &field
                            .as_ref()
                            .map_or(-1, |it| it.len() as i32)
                            .to_be_bytes(),
                    );
                    self.add(&field.unwrap_or_default());
                }
            }
        }
        Ok(())
    }
}

pub struct Logs(Connection<Blocking>);

impl Logs {
    pub fn at(address: &str) -> Result<Self> {
        let options = ClientOptions::default();
        Ok(Self(wait(Connection::connect(address, &options))?))
    }

    /// The log ends of those of the topic's partitions that the broker has.
    pub fn ends(&mut self, topic: &Topic) -> Result<Vec<i64>> {
        let partition = |index| {
            ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_timestamp(LATEST)
        };
        let asked = ListOffsetsTopic::default()
            .with_name(TopicName(topic.name.clone().into()))
            .with_partitions((0..topic.partitions).map(partition).collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id(DEBUGGING_REPLICA)
            .with_topics(vec![asked]);
        let topics = wait(self.0.call(&request))?.topics.into_iter();
        let answers = topics.flat_map(|topic| topic.partitions);
        let found = answers.filter(|answer| answer.error_code == 0);
        Ok(found.map(|answer| answer.offset).collect())
    }

    pub fn wait_for_topic(&mut self, topic: &Topic) -> Result<()> {
        let what = format!("{} has all of {}", self.0.address(), topic.name);
        until(&what, || {
            Ok(self.ends(topic)?.len() == topic.partitions as usize)
        })
    }

    pub fn digests(&mut self, extents: &[Extent], unit: Unit) -> Result<Vec<Digest>> {
        (extents.iter().map(|extent| self.digest(extent, unit))).collect()
    }

    fn digest(&mut self, extent: &Extent, unit: Unit) -> Result<Digest> {
        let name = format!("{}-{}", extent.topic, extent.partition);
        let mut digest = Digest::default();
        // A follower serves its last batches only once it has learned the high watermark.
        until(&format!("all of {name} can be read"), || {
            while digest.end < extent.end.0 {
                check_interrupt()?;
                let fetched = wait(self.0.fetch(&FetchFrom {
                    topic: &extent.topic,
                    topic_id: TopicId::default(),
                    partition: extent.partition,
                    offset: Offset(digest.end),
                    isolation: Isolation::default(),
                    max_bytes: FETCH_BYTES,
                    max_wait: Duration::ZERO,
                }))?;
                let (code, before) = (fetched.error_code, digest.end);
                ensure!(
                    ResponseError::try_from_code(code).is_none_or(|it| it.is_retriable()),
                    "cannot read {name}: {}",
                    error_name(code)
                );
                digest.add_batches(fetched.records, unit)?;
                if digest.end <= before {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        Ok(digest)
    }
}
