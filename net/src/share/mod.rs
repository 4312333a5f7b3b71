//! The messages of share groups whose newest versions `kafka-protocol` lacks. Kafka 4.2 added them:
//! ShareFetch and ShareAcknowledge v2 for renewed locks and exact record limits, and
//! DescribeShareGroupOffsets v1 for the lag.

mod codec;
#[cfg(test)]
mod tests;

use anyhow::Result;
use bytes::Bytes;
use doppel_runtime::TopicId;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange,
};

use self::codec::{Part, api, skip_tags, structs};
use crate::Guarded;
use crate::chunks::Chunks;
use crate::guard::shape::{Field, Kind, Shape};

/// The pieces of whole batches, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records(pub Vec<Bytes>);

impl Records {
    pub fn size(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}

api!(ShareFetch, 1..=2, ShareFetchRequest, ShareFetchResponse);
api!(
    ShareAcknowledge,
    1..=2,
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse
);
api!(
    DescribeShareGroupOffsets,
    0..=1,
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse
);

structs! {
    ShareFetchRequest {
        group_id: Option<StrBytes>,
        member_id: Option<StrBytes>,
        /// 0 opens a session, and -1 closes it.
        session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        /// The records of one acquired range, about.
        batch_size: i32,
        /// With 0 a batch is delivered whole, and with 1 `max_records` is exact.
        acquire_mode [since 2]: i8,
        is_renewal [since 2]: bool,
        topics: Vec<AskedTopic>,
        forgotten_topics: Vec<ForgottenTopic>,
    }
    ShareAcknowledgeRequest {
        group_id: Option<StrBytes>,
        member_id: Option<StrBytes>,
        session_epoch: i32,
        is_renewal [since 2]: bool,
        topics: Vec<AskedTopic>,
    }
    AskedTopic {
        id: TopicId,
        partitions: Vec<AskedPartition>,
    }
    AskedPartition {
        index: i32,
        acknowledgements: Vec<AcknowledgementBatch>,
    }
    AcknowledgementBatch {
        first_offset: i64,
        last_offset: i64,
        /// One for all offsets, or one for each: 0 gap, 1 accept, 2 release, 3 reject, 4 renew.
        types: Vec<i8>,
    }
    ForgottenTopic {
        id: TopicId,
        partitions: Vec<i32>,
    }

    ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        lock_timeout_ms: i32,
        topics: Vec<FetchedTopic>,
        nodes: Vec<LeaderEndpoint>,
    }
    FetchedTopic {
        id: TopicId,
        partitions: Vec<FetchedPartition>,
    }
    FetchedPartition {
        index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acknowledge_error_code: i16,
        acknowledge_error_message: Option<StrBytes>,
        current_leader: CurrentLeader,
        records: Records,
        acquired: Vec<AcquiredRecords>,
    }
    AcquiredRecords {
        first_offset: i64,
        last_offset: i64,
        delivery_count: i16,
    }
    ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        lock_timeout_ms [since 2]: i32,
        topics: Vec<AcknowledgedTopic>,
        nodes: Vec<LeaderEndpoint>,
    }
    AcknowledgedTopic {
        id: TopicId,
        partitions: Vec<AcknowledgedPartition>,
    }
    AcknowledgedPartition {
        index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        current_leader: CurrentLeader,
    }
    /// It counts only beside an error that says that the leader has changed.
    CurrentLeader {
        id: i32,
        epoch: i32,
    }
    LeaderEndpoint {
        id: i32,
        host: StrBytes,
        port: i32,
        rack: Option<StrBytes>,
    }

    DescribeShareGroupOffsetsRequest {
        groups: Vec<GroupQuery>,
    }
    GroupQuery {
        group_id: StrBytes,
        /// `None` asks for all.
        topics: Option<Vec<TopicQuery>>,
    }
    TopicQuery {
        name: StrBytes,
        partitions: Vec<i32>,
    }
    DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        groups: Vec<GroupOffsets>,
    }
    GroupOffsets {
        group_id: StrBytes,
        topics: Vec<TopicOffsets>,
        error_code: i16,
        error_message: Option<StrBytes>,
    }
    TopicOffsets {
        name: StrBytes,
        id: TopicId,
        partitions: Vec<PartitionOffset>,
    }
    PartitionOffset {
        index: i32,
        /// -1 if the group has none.
        start_offset: i64 = -1,
        leader_epoch: i32,
        lag [since 1]: i64 = -1,
        error_code: i16,
        error_message: Option<StrBytes>,
    }
}

impl ShareFetchResponse {
    /// A whole frame, as chunks for [`crate::write_chunks`].
    pub fn frame(&self, correlation_id: i32, version: i16) -> Vec<Bytes> {
        let mut out = Chunks::of_response(correlation_id);
        // The header's tagged fields.
        out.varint(0);
        self.put(&mut out, version);
        out.into_frame()
    }
}
