//! The Fetch response encoder. `kafka-protocol`'s would copy every record into its output.

use bytes::{BufMut, Bytes};
use doppel_runtime::{LeaderEpoch, NodeId, Offset, TopicId};

use crate::AbortedTransaction;
use crate::chunks::Chunks;

/// A Fetch response, whatever its version. Fields that a version lacks are left out.
#[derive(Clone, Debug, Default)]
pub struct FetchReply {
    pub throttle_time_ms: i32,
    pub error_code: i16,
    pub session_id: i32,
    pub topics: Vec<TopicReply>,
    /// Of the partitions' `current_leader`s. Sent from version 16.
    pub nodes: Vec<NodeEndpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeEndpoint {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct TopicReply {
    /// Sent up to version 12.
    pub name: String,
    /// Sent from version 13.
    pub id: TopicId,
    pub partitions: Vec<PartitionReply>,
}

#[derive(Clone, Debug, Default)]
pub struct PartitionReply {
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    pub diverging_epoch: Option<DivergingEpoch>,
    /// Sent from version 12, like the field above.
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
    /// Sent from version 11.
    pub preferred_replica: Option<NodeId>,
    pub aborted: Option<Vec<AbortedTransaction>>,
    /// The pieces of the batches, in order.
    pub records: Vec<Bytes>,
}

/// The last epoch that a fetcher shares with this log, and where it ends here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DivergingEpoch {
    pub epoch: LeaderEpoch,
    pub end_offset: Offset,
}

/// A whole frame of version 4 to 18, as chunks for [`crate::write_chunks`]. The caller keeps the
/// reply within a frame's 2 GiB.
pub fn encode_fetch_response(correlation_id: i32, version: i16, reply: &FetchReply) -> Vec<Bytes> {
    let chunks = Chunks::of_response(correlation_id);
    let mut out = Encoder { version, chunks };
    out.no_tags();
    out.chunks.own.put_i32(reply.throttle_time_ms);
    if version >= 7 {
        out.chunks.own.put_i16(reply.error_code);
        out.chunks.own.put_i32(reply.session_id);
    }
    out.length(Some(reply.topics.len()));
    for topic in &reply.topics {
        out.topic(topic);
    }
    match version >= 16 && !reply.nodes.is_empty() {
        true => out.nodes(&reply.nodes),
        false => out.no_tags(),
    }
    out.chunks.into_frame()
}

struct Encoder<'a> {
    version: i16,
    chunks: Chunks<'a>,
}

impl<'a> Encoder<'a> {
    fn flexible(&self) -> bool {
        self.version >= 12
    }

    fn topic(&mut self, topic: &'a TopicReply) {
        if self.version >= 13 {
            self.chunks.own.put_slice(topic.id.0.as_bytes());
        } else {
            if self.flexible() {
                self.length(Some(topic.name.len()));
            } else {
                let length = i16::try_from(topic.name.len());
                self.chunks
                    .own
                    .put_i16(length.expect("the name came in a request of this version"));
            }
            self.chunks.own.put_slice(topic.name.as_bytes());
        }
        self.length(Some(topic.partitions.len()));
        for partition in &topic.partitions {
            self.partition(partition);
        }
        self.no_tags();
    }

    fn partition(&mut self, partition: &'a PartitionReply) {
        self.chunks.own.put_i32(partition.index);
        self.chunks.own.put_i16(partition.error_code);
        self.chunks.own.put_i64(partition.high_watermark.0);
        self.chunks.own.put_i64(partition.last_stable_offset.0);
        if self.version >= 5 {
            self.chunks.own.put_i64(partition.log_start_offset.0);
        }
        self.length(partition.aborted.as_ref().map(Vec::len));
        for aborted in partition.aborted.iter().flatten() {
            self.chunks.own.put_i64(aborted.producer_id.0);
            self.chunks.own.put_i64(aborted.first_offset.0);
            self.no_tags();
        }
        if self.version >= 11 {
            let preferred = partition.preferred_replica;
            self.chunks.own.put_i32(preferred.unwrap_or(NodeId::NONE).0);
        }
        self.length(Some(partition.records.iter().map(Bytes::len).sum()));
        self.chunks.lend(&partition.records);
        if !self.flexible() {
            return;
        }
        let (diverging, leader) = (partition.diverging_epoch, partition.current_leader);
        self.chunks
            .varint(usize::from(diverging.is_some()) + usize::from(leader.is_some()));
        // Each has its tag and its size first.
        if let Some(diverging) = diverging {
            self.chunks.own.put_slice(&[0, 13]);
            self.chunks.own.put_i32(diverging.epoch.0);
            self.chunks.own.put_i64(diverging.end_offset.0);
            self.no_tags();
        }
        if let Some((leader, epoch)) = leader {
            self.chunks.own.put_slice(&[1, 9]);
            self.chunks.own.put_i32(leader.0);
            self.chunks.own.put_i32(epoch.0);
            self.no_tags();
        }
    }

    /// The response's only tagged field, with tag 0.
    fn nodes(&mut self, nodes: &[NodeEndpoint]) {
        self.chunks.own.put_slice(&[1, 0]);
        let start = self.chunks.own.len();
        self.length(Some(nodes.len()));
        for node in nodes {
            self.chunks.own.put_i32(node.id.0);
            self.text(Some(&node.host));
            self.chunks.own.put_i32(node.port.into());
            self.text(node.rack.as_deref());
            self.no_tags();
        }
        let field = self.chunks.own.split_off(start);
        self.chunks.varint(field.len());
        self.chunks.own.put_slice(&field);
    }

    fn text(&mut self, text: Option<&str>) {
        self.length(text.map(str::len));
        self.chunks
            .own
            .put_slice(text.unwrap_or_default().as_bytes());
    }

    /// The length of an array or of bytes, where `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if !self.flexible() {
            return self
                .chunks
                .own
                .put_i32(length.map_or(-1, |length| length as i32));
        }
        self.chunks.varint(length.map_or(0, |length| length + 1));
    }

    fn no_tags(&mut self) {
        if self.flexible() {
            self.chunks.own.put_u8(0);
        }
    }
}
