//! Single calls to a broker, for looking at a cluster past its clients.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    BrokerId, FetchRequest, FindCoordinatorRequest, GroupId, MetadataRequest, MetadataResponse,
    OffsetFetchRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::history::Partition;
use crate::logs::{Log, split_batches};

const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// The replica ID for which a follower answers too.
const ANY_REPLICA: i32 = -2;
const FETCH_BYTES: i32 = 8 << 20;

fn call<R: Request>(address: &str, version: i16, request: &R) -> Result<R::Response> {
    let mut frame = vec![0; 4];
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))?;
    request.encode(&mut frame, version)?;
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    let exchange = || -> std::io::Result<Vec<u8>> {
        let (mut stream, mut size) = (TcpStream::connect(address)?, [0; 4]);
        stream.set_read_timeout(Some(SILENCE_LIMIT))?;
        stream.write_all(&frame)?;
        stream.read_exact(&mut size)?;
        let mut body = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut body)?;
        Ok(body)
    };
    let mut body = Bytes::from(exchange().with_context(|| format!("{address} does not answer"))?);
    ResponseHeader::decode(&mut body, R::Response::header_version(version))?;
    R::Response::decode(&mut body, version)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn metadata(address: &str) -> Result<MetadataResponse> {
    call(address, 12, &MetadataRequest::default().with_topics(None))
}

/// All that one replica has of a partition.
pub(crate) fn read_replica(address: &str, topic: &str, index: i32) -> Result<Log> {
    let mut log = Log::default();
    loop {
        let partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(log.end)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default().with_topic(TopicName(text(topic)));
        let request = FetchRequest::default()
            .with_replica_id(BrokerId(ANY_REPLICA))
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let response = call(address, 12, &request)?;
        let topic = response
            .responses
            .into_iter()
            .next()
            .context("a Fetch got no topic")?;
        let answer = topic
            .partitions
            .into_iter()
            .next()
            .context("a Fetch got no partition")?;
        let (name, code) = (topic.topic.0, answer.error_code);
        ensure!(
            code == 0,
            "{address} answers a Fetch of {name}-{index} with error {code}"
        );
        let batches = split_batches(answer.records.unwrap_or_default());
        if batches.is_empty() {
            return Ok(log);
        }
        batches.into_iter().try_for_each(|it| log.append(it))?;
    }
}

/// What a group has committed, apart from what is in open transactions.
pub(crate) fn positions(address: &str, group: &str) -> Result<BTreeMap<Partition, i64>> {
    let found = call(
        address,
        3,
        &FindCoordinatorRequest::default().with_key(text(group)),
    )?;
    ensure!(
        found.error_code == 0,
        "{group} has no coordinator: error {}",
        found.error_code
    );
    let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group)));
    let response = call(
        &format!("{}:{}", found.host, found.port),
        7,
        &request.with_topics(None),
    )?;
    ensure!(
        response.error_code == 0,
        "the offsets of {group} give error {}",
        response.error_code
    );
    let mut positions = BTreeMap::new();
    for topic in &response.topics {
        for it in &topic.partitions {
            positions.insert(
                format!("{}-{}", topic.name.0, it.partition_index),
                it.committed_offset,
            );
        }
    }
    Ok(positions)
}
