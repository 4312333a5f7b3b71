//! Makes a batch from records.

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};

use super::header::TRANSACTIONAL;
use super::{Codec, HEADER_BYTES, Header};

/// A batch at offset 0 with no leader epoch, as a producer sends it, unless told otherwise.
pub struct Builder {
    pub(super) header: Header,
    codec: Codec,
    body: Vec<u8>,
    next_delta: i32,
}

impl Builder {
    pub fn new(codec: Codec) -> Self {
        let header = Header {
            base_offset: Offset(0),
            size: HEADER_BYTES,
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            attributes: codec as i16,
            last_offset_delta: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: ProducerId::NONE,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        Self {
            header,
            codec,
            body: Vec::new(),
            next_delta: 0,
        }
    }

    /// Places the batch as a log would.
    #[must_use]
    pub fn at(mut self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Self {
        self.header.base_offset = base_offset;
        self.header.leader_epoch = leader_epoch;
        self
    }

    #[must_use]
    pub fn producer(mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        if self.header.record_count == 0 {
            self.header.base_timestamp = timestamp;
        }
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
        self.header.record_count += 1;

        let length_of = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        let numbers = [
            timestamp - self.header.base_timestamp,
            i64::from(self.next_delta),
            length_of(key),
            length_of(value),
        ];
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        // One byte each for the attributes and for the header count.
        let length = 2 + numbers.map(varint_bytes).iter().sum::<usize>() + key.len() + value.len();
        put_varint(&mut self.body, length as i64);
        self.body.push(0);
        for number in &numbers[..3] {
            put_varint(&mut self.body, *number);
        }
        self.body.extend_from_slice(key);
        put_varint(&mut self.body, numbers[3]);
        self.body.extend_from_slice(value);
        self.body.push(0);
        self.skip(1);
    }

    /// Leaves offsets without records, as compaction does.
    pub fn skip(&mut self, offsets: i32) {
        self.next_delta += offsets;
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn finish(mut self) -> Bytes {
        let body = self.codec.compress(self.body);
        self.header.size = HEADER_BYTES + body.len();
        self.header.last_offset_delta = (self.next_delta - 1).max(0);
        self.header.seal(&body);
        [&self.header.encode()[..], &body].concat().into()
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub(super) fn varint_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(bytes: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}
