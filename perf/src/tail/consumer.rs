//! A consumer of one topic at one broker, which notes when each response arrives.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use doppel_net::{Connection, error_name};
use doppel_storage::batch::{self, Header};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};

use crate::blocking::{Blocking, connect, wait};

/// The last version that names topics. From version 11 a follower serves consumers too.
const VERSION: i16 = 12;
const PARTITION_BYTES: i32 = 4 << 20;
const WAIT_MS: i32 = 500;
/// For a topic to appear, or to come back.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(10);

pub struct Batch {
    pub partition: i32,
    pub header: Header,
    pub bytes: Bytes,
}

pub struct Consumer {
    connection: Connection<Blocking>,
    /// It holds the position in each partition.
    request: FetchRequest,
}

impl Consumer {
    /// Begins at the high watermarks of a topic that still holds its first record.
    pub fn at_end(address: &str, topic: &str, partitions: i32) -> Result<Self> {
        let partition = |index| FetchPartition::default().with_partition(index);
        let topic = FetchTopic::default()
            .with_topic(TopicName(topic.to_owned().into()))
            .with_partitions((0..partitions).map(partition).collect());
        let mut consumer = Self {
            connection: connect(address)?,
            request: FetchRequest::default().with_topics(vec![topic]),
        };
        // A follower answers no ListOffsets, but it does answer a Fetch.
        for answer in consumer.fetch()? {
            let asked = consumer.asked(answer.partition_index)?;
            asked.fetch_offset = answer.high_watermark;
            asked.partition_max_bytes = PARTITION_BYTES;
        }
        consumer.request.max_wait_ms = WAIT_MS;
        consumer.request.min_bytes = 1;
        Ok(consumer)
    }

    /// The next batches, and when they came. There are none after half a second without any.
    pub fn poll(&mut self) -> Result<(Instant, Vec<Batch>)> {
        let (answers, arrived) = (self.fetch()?, Instant::now());
        let mut batches = Vec::new();
        for answer in answers {
            let asked = self.asked(answer.partition_index)?;
            for batch in batch::split(answer.records.unwrap_or_default()) {
                let (header, bytes) = batch?;
                asked.fetch_offset = header.next_offset().0;
                batches.push(Batch {
                    partition: asked.partition,
                    header,
                    bytes,
                });
            }
        }
        Ok((arrived, batches))
    }

    fn asked(&mut self, partition: i32) -> Result<&mut FetchPartition> {
        let asked = (self.request.topics[0].partitions).get_mut(partition as usize);
        asked.context("a Fetch response names a partition that was not asked for")
    }

    fn fetch(&mut self) -> Result<Vec<PartitionData>> {
        let began = Instant::now();
        loop {
            let response = wait(self.connection.call_at(&self.request, VERSION))?;
            let topics = response.responses.into_iter();
            let answers = Vec::from_iter(topics.flat_map(|topic| topic.partitions));
            let codes = answers.iter().map(|answer| answer.error_code);
            let mut codes = codes.chain([response.error_code]);
            match codes.find_map(ResponseError::try_from_code) {
                None => return Ok(answers),
                Some(error) if error.is_retriable() && began.elapsed() < PATIENCE => {
                    thread::sleep(RETRY);
                }
                Some(error) => bail!(
                    "cannot read {:?} from {}: {}",
                    self.request.topics[0].topic.as_str(),
                    self.connection.address(),
                    error_name(error.code())
                ),
            }
        }
    }
}
