//! A client of a lone node that takes one step at a time, for probes that make their own load.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use doppel_net::error_name;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::produce;

/// The last versions that name a topic by its name. With this Produce, a write adds its partition
/// to its transaction.
pub const FETCH_VERSION: i16 = 12;
pub const PRODUCE_VERSION: i16 = 12;
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Client(TcpStream);

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn accepted(code: i16) -> Result<()> {
    ensure!(code == 0, "the node answered {}", error_name(code));
    Ok(())
}

/// Repeats `attempt` until it succeeds.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => {}
            done => return done.with_context(|| format!("gave up waiting until {what}")),
        }
        thread::sleep((began.elapsed() / 20).max(Duration::from_millis(2)));
    }
}

/// From (partition, offset) pairs. It does not wait, and opens no session.
pub fn fetch_request(topic: &str, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = from.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(text(topic).into())
        .with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

/// The bytes of records in a response that refuses nothing.
pub fn fetched_bytes(response: &FetchResponse) -> Result<usize> {
    accepted(response.error_code)?;
    let partitions = response.responses.iter().flat_map(|it| &it.partitions);
    partitions
        .map(|it| accepted(it.error_code).map(|()| it.records.as_ref().map_or(0, Bytes::len)))
        .sum()
}

impl Client {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address);
        let stream = stream.with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request)?;
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(text("probe")))
            .encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        Ok(self.0.write_all(&frame)?)
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let mut size = [0; 4];
        (self.0.read_exact(&mut size)).context("the node did not answer")?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame)?;
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        R::Response::decode(&mut frame, version)
    }

    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let configs = settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topics(vec![topic]);
        let answers = self.call(7, &request)?.topics;
        answers.iter().try_for_each(|it| accepted(it.error_code))
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topic_names(vec![text(name).into()]);
        let answers = self.call(5, &request)?.responses;
        answers.iter().try_for_each(|it| accepted(it.error_code))
    }

    /// Gives the batch's offset once it is durable.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64> {
        let request = produce::request(topic, partition, -1, batch);
        let response = self.call(PRODUCE_VERSION, &request)?;
        let answer = produce::answer(&response)?;
        accepted(answer.error_code).map(|()| answer.base_offset)
    }

    /// Has the node make the coordinators' topics, and waits until groups are served.
    pub fn find_coordinators(&mut self) -> Result<()> {
        until("the coordinators have loaded", || {
            for key_type in [0, 1] {
                let request = FindCoordinatorRequest::default().with_key(text("any"));
                accepted(self.call(3, &request.with_key_type(key_type))?.error_code)?;
            }
            self.committed("any").map(drop)
        })
    }

    /// Makes a member of a consumer group, which sends no further heartbeat. Gives its epoch.
    pub fn join(&mut self, group: &str, topic: &str) -> Result<i32> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text("member"))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![text(topic).into()]))
            .with_topic_partitions(Some(Vec::new()));
        let response = self.call(1, &request)?;
        accepted(response.error_code).map(|()| response.member_epoch)
    }

    /// Commits an offset for each partition from 0 on: as the member that [`Self::join`] has made, or
    /// without an epoch from outside the group.
    pub fn commit(
        &mut self,
        group: &str,
        epoch: Option<i32>,
        topic: &str,
        offsets: &[i64],
    ) -> Result<()> {
        let partitions = (0..).zip(offsets).map(|(index, &offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(epoch.map_or("", |_| "member")))
            .with_generation_id_or_member_epoch(epoch.unwrap_or(-1))
            .with_topics(vec![topic]);
        let topics = self.call(9, &request)?.topics;
        let mut answers = topics.iter().flat_map(|it| &it.partitions);
        answers.try_for_each(|it| accepted(it.error_code))
    }

    /// All that a group has committed, in the order of the partitions.
    pub fn committed(&mut self, group: &str) -> Result<Vec<i64>> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group).into())
            .with_topics(None);
        let response = self.call(7, &request)?;
        accepted(response.error_code)?;
        let mut found = Vec::from_iter(response.topics.iter().flat_map(|it| &it.partitions));
        found.sort_by_key(|it| it.partition_index);
        Ok(found.iter().map(|it| it.committed_offset).collect())
    }

    pub fn group_count(&mut self) -> Result<usize> {
        let response = self.call(4, &ListGroupsRequest::default())?;
        accepted(response.error_code).map(|()| response.groups.len())
    }
}
