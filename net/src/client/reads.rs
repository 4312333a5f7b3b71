//! Reading partitions: their offsets, and their records a whole response at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use bytes::Bytes;
use doppel_runtime::limits::THROTTLE_TIME_MS;
use doppel_runtime::{LeaderEpoch, Network, NodeId, Offset, ProducerId, TopicId};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest};
use kafka_protocol::protocol::Request;

use super::metadata::topic_name;
use super::{ClientError, Cluster, Connection};
use crate::WireError;

/// The timestamp that asks for the log start offset.
pub const EARLIEST: i64 = -2;
/// The timestamp that asks for the high watermark, or for the last stable offset when reading
/// committed records.
pub const LATEST: i64 = -1;

const PARTITIONS_PER_CALL: usize = 10_000;

/// The pause that a response's throttle time asks for, up to the limit.
pub fn throttle_time(millis: i32) -> Duration {
    Duration::from_millis((millis.max(0) as u64).min(THROTTLE_TIME_MS))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

/// One partition's answer to ListOffsets. Its numbers mean nothing unless `error_code` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub error_code: i16,
    /// -1 if no record is as late as the timestamp.
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

/// What to fetch.
#[derive(Clone, Copy, Debug)]
pub struct FetchFrom<'a> {
    pub topic: &'a str,
    /// With the zero ID the topic is fetched by name.
    pub topic_id: TopicId,
    pub partition: i32,
    pub offset: Offset,
    pub isolation: Isolation,
    /// The first batch comes whole even if it is larger.
    pub max_bytes: usize,
    /// How long the broker may wait for a record.
    pub max_wait: Duration,
}

/// One partition's answer to Fetch. Its offsets are -1 where the broker gave none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub error_code: i16,
    /// The first batch may start before the asked offset, and the last may be cut off.
    pub records: Bytes,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// Given only when reading committed records.
    pub aborted: Vec<AbortedTransaction>,
    /// How long the broker wants to be left alone. A throttled answer may hold nothing else.
    pub throttle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
}

/// The replica ID with which ListOffsets looks past the high watermark.
const DEBUGGER: BrokerId = BrokerId(-2);

impl<N: Network> Cluster<N> {
    /// Asks the partitions' leader for their first offsets at or after `timestamp`, or for
    /// [`EARLIEST`] or [`LATEST`]. The answers come in the order asked.
    pub async fn list_offsets(
        &mut self,
        broker: NodeId,
        partitions: &[(impl AsRef<str>, i32)],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        let mut all = Vec::with_capacity(partitions.len());
        for some in partitions.chunks(PARTITIONS_PER_CALL) {
            let call = async |connection: &mut Connection<N>| {
                connection.list_offsets(some, timestamp, isolation).await
            };
            all.extend(self.read(Some(broker), call).await?);
        }
        Ok(all)
    }

    /// Asks a broker where its logs end, whatever is committed. The answers come in the order asked.
    pub async fn log_ends(
        &mut self,
        broker: NodeId,
        partitions: &[(impl AsRef<str>, i32)],
    ) -> Result<Vec<ListedOffset>, ClientError> {
        let mut all = Vec::with_capacity(partitions.len());
        for some in partitions.chunks(PARTITIONS_PER_CALL) {
            let call = async |connection: &mut Connection<N>| {
                let isolation = Isolation::ReadUncommitted;
                (connection.list_offsets_as(DEBUGGER, some, LATEST, isolation)).await
            };
            all.extend(self.read(Some(broker), call).await?);
        }
        Ok(all)
    }

    /// Fetches from one partition at its leader, without a session.
    pub async fn fetch(
        &mut self,
        broker: NodeId,
        from: &FetchFrom<'_>,
    ) -> Result<Fetched, ClientError> {
        self.read(Some(broker), async |connection| {
            connection.fetch(from).await
        })
        .await
    }
}

impl<N: Network> Connection<N> {
    /// As [`Cluster::list_offsets`], in one request to this broker.
    pub async fn list_offsets(
        &mut self,
        partitions: &[(impl AsRef<str>, i32)],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        (self.list_offsets_as(BrokerId(-1), partitions, timestamp, isolation)).await
    }

    async fn list_offsets_as(
        &mut self,
        asker: BrokerId,
        partitions: &[(impl AsRef<str>, i32)],
        timestamp: i64,
        isolation: Isolation,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        // Kafka refuses a partition that is asked for twice.
        let mut by_topic = BTreeMap::<&str, BTreeSet<i32>>::new();
        for (topic, index) in partitions {
            by_topic.entry(topic.as_ref()).or_default().insert(*index);
        }
        let partition = |index| {
            ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_timestamp(timestamp)
        };
        let topics = by_topic.into_iter().map(|(name, indexes)| {
            ListOffsetsTopic::default()
                .with_name(topic_name(name))
                .with_partitions(indexes.into_iter().map(partition).collect())
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id(asker)
            .with_isolation_level(isolation as i8)
            .with_topics(topics.collect())
            .with_timeout_ms(millis(self.options.request_timeout));
        let response = self.call(&request).await?;

        let mut answers = HashMap::new();
        for topic in &response.topics {
            for answer in &topic.partitions {
                let listed = ListedOffset {
                    error_code: answer.error_code,
                    offset: Offset(answer.offset),
                    timestamp: answer.timestamp,
                    leader_epoch: LeaderEpoch(answer.leader_epoch),
                };
                answers.insert((topic.name.as_str(), answer.partition_index), listed);
            }
        }
        let in_order = partitions
            .iter()
            .map(|(topic, index)| answers.get(&(topic.as_ref(), *index)).copied());
        in_order.collect::<Option<_>>().ok_or_else(|| {
            let cause =
                WireError::Decode("it leaves out a partition that was asked for".to_owned());
            self.malformed(ListOffsetsRequest::KEY, cause)
        })
    }

    /// As [`Cluster::fetch`], from this broker.
    pub async fn fetch(&mut self, from: &FetchFrom<'_>) -> Result<Fetched, ClientError> {
        let newest = if from.topic_id.is_none() {
            12
        } else {
            i16::MAX
        };
        let version = self.version_within::<FetchRequest>(0..=newest)?;
        let max_bytes = i32::try_from(from.max_bytes).unwrap_or(i32::MAX);
        let partition = FetchPartition::default()
            .with_partition(from.partition)
            .with_fetch_offset(from.offset.0)
            .with_partition_max_bytes(max_bytes);
        let topic = FetchTopic::default()
            .with_topic(topic_name(from.topic))
            .with_topic_id(from.topic_id.0)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(from.max_wait))
            .with_min_bytes(1)
            .with_max_bytes(max_bytes)
            .with_isolation_level(from.isolation as i8)
            .with_topics(vec![topic]);
        let response = self.call_waiting(&request, version, from.max_wait).await?;

        let mut fetched = Fetched {
            error_code: response.error_code,
            records: Bytes::new(),
            high_watermark: Offset(-1),
            last_stable_offset: Offset(-1),
            log_start_offset: Offset(-1),
            aborted: Vec::new(),
            throttle: throttle_time(response.throttle_time_ms),
        };
        let mut answers = response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions);
        let answer = answers.find(|answer| answer.partition_index == from.partition);
        if let Some(answer) = answer.filter(|_| fetched.error_code == 0) {
            fetched.error_code = answer.error_code;
            fetched.records = answer.records.unwrap_or_default();
            fetched.high_watermark = Offset(answer.high_watermark);
            fetched.last_stable_offset = Offset(answer.last_stable_offset);
            fetched.log_start_offset = Offset(answer.log_start_offset);
            let aborted = answer.aborted_transactions.into_iter().flatten();
            fetched
                .aborted
                .extend(aborted.map(|aborted| AbortedTransaction {
                    producer_id: ProducerId(aborted.producer_id.0),
                    first_offset: Offset(aborted.first_offset),
                }));
        }
        Ok(fetched)
    }
}

fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
