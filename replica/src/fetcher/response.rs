//! Reads a Fetch response, v4 to v18, as a stream. It allocates for nothing that a peer claims.

use std::time::Duration;

use doppel_net::DivergingEpoch;
use doppel_runtime::limits::NAME_BYTES;
use doppel_runtime::{LeaderEpoch, Offset, TopicId};
use futures::io::AsyncRead;

use super::wire::{ReadBuffer, ResponseError, Wire};

/// What a response must be, to be the answer to a request.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    /// TLS copies every byte.
    pub is_encrypted: bool,
    pub version: i16,
    pub correlation_id: i32,
    pub max_bytes: usize,
    /// The longest wait for any one read.
    pub silence_limit: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseHead {
    pub throttle_time_ms: i32,
    pub error_code: i16,
    pub session_id: i32,
}

/// How a response names a topic, which depends on its version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicKey {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionHead {
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: Offset,
    /// -1 before v5.
    pub log_start: Offset,
}

/// Call [`Self::next_partition`], read as much of its records as is wanted, call
/// [`Self::end_partition`], and repeat.
pub struct Response<'a, S> {
    wire: Wire<'a, S>,
    is_encrypted: bool,
    version: i16,
    pub head: ResponseHead,
    topic: Option<TopicKey>,
    topics_left: usize,
    partitions_left: usize,
    records_left: usize,
}

impl<'a, S: AsyncRead + Unpin> Response<'a, S> {
    pub async fn open(
        stream: &'a mut S,
        buffer: &'a mut ReadBuffer,
        expected: Expected,
    ) -> Result<Self, ResponseError> {
        let mut response = Self {
            wire: Wire::open(stream, buffer, expected.max_bytes, expected.silence_limit).await?,
            is_encrypted: expected.is_encrypted,
            version: expected.version,
            head: ResponseHead::default(),
            topic: None,
            topics_left: 0,
            partitions_left: 0,
            records_left: 0,
        };
        if response.i32().await? != expected.correlation_id {
            return Err(ResponseError::Malformed("it answers another request"));
        }
        response.tags().await?;
        response.head.throttle_time_ms = response.i32().await?;
        if expected.version >= 7 {
            response.head.error_code = response.i16().await?;
            response.head.session_id = response.i32().await?;
        }
        response.topics_left = response.length().await?;
        Ok(response)
    }

    /// `None` once the whole response has been read.
    pub async fn next_partition(&mut self) -> Result<Option<PartitionHead>, ResponseError> {
        while self.partitions_left == 0 {
            if self.topic.take().is_some() {
                self.tags().await?;
            }
            if self.topics_left == 0 {
                self.tags().await?;
                return match self.wire.left() {
                    0 => Ok(None),
                    _ => Err(ResponseError::Malformed("bytes follow its last field")),
                };
            }
            self.topics_left -= 1;
            self.topic = Some(self.topic_key().await?);
            self.partitions_left = self.length().await?;
        }
        self.partitions_left -= 1;
        let (index, error_code) = (self.i32().await?, self.i16().await?);
        let (high_watermark, _last_stable) = (Offset(self.i64().await?), self.i64().await?);
        let head = PartitionHead {
            index,
            error_code,
            high_watermark,
            log_start: Offset(match self.version {
                5.. => self.i64().await?,
                _ => -1,
            }),
        };
        for _aborted_transaction in 0..self.length().await? {
            self.wire.skip(16).await?;
            self.tags().await?;
        }
        if self.version >= 11 {
            let _preferred_read_replica = self.i32().await?;
        }
        self.records_left = self.length().await?;
        Ok(Some(head))
    }

    /// The topic of the partition that is being read.
    pub fn topic(&self) -> &TopicKey {
        self.topic.as_ref().expect("a partition is being read")
    }

    pub fn records_left(&self) -> usize {
        self.records_left
    }

    /// The next `bytes` of the records, or all that is left of them, without consuming them.
    pub async fn peek_records(&mut self, bytes: usize) -> Result<&[u8], ResponseError> {
        self.wire.peek(bytes.min(self.records_left)).await
    }

    pub async fn skip_records(&mut self, bytes: usize) -> Result<(), ResponseError> {
        self.records_left -= bytes;
        self.wire.skip(bytes).await
    }

    /// Fills the start of `space`, which must not be empty or longer than the records left. Gives
    /// the count of bytes, and how many of them were copied.
    pub async fn read_records(
        &mut self,
        space: &mut [u8],
    ) -> Result<(usize, usize), ResponseError> {
        let (bytes, copied) = self.wire.read_into(space).await?;
        self.records_left -= bytes;
        Ok((bytes, if self.is_encrypted { bytes } else { copied }))
    }

    /// Drops what is left of the partition's records, and reads what follows them.
    pub async fn end_partition(&mut self) -> Result<Option<DivergingEpoch>, ResponseError> {
        self.skip_records(self.records_left).await?;
        let mut diverging = None;
        for _ in 0..self.tag_count().await? {
            let (tag, mut bytes) = (self.varint().await?, self.varint().await?);
            if tag == 0 && bytes >= 12 {
                let epoch = LeaderEpoch(self.i32().await?);
                let end_offset = Offset(self.i64().await?);
                diverging = (end_offset.0 >= 0).then_some(DivergingEpoch { epoch, end_offset });
                bytes -= 12;
            }
            self.wire.skip(bytes).await?;
        }
        Ok(diverging)
    }

    fn is_flexible(&self) -> bool {
        self.version >= 12
    }

    async fn topic_key(&mut self) -> Result<TopicKey, ResponseError> {
        if self.version >= 13 {
            return Ok(TopicKey::Id(TopicId::from(self.wire.array::<16>().await?)));
        }
        let bytes = match self.is_flexible() {
            true => self.varint().await?.saturating_sub(1),
            false => self.i16().await? as u16 as usize,
        };
        if bytes > NAME_BYTES {
            return Err(ResponseError::Malformed("a topic name is too long"));
        }
        let name = String::from_utf8_lossy(self.wire.peek(bytes).await?).into_owned();
        self.wire.skip(bytes).await?;
        Ok(TopicKey::Name(name))
    }

    /// Of an array or of bytes. Null counts as empty.
    async fn length(&mut self) -> Result<usize, ResponseError> {
        let length = match self.is_flexible() {
            true => self.varint().await? as i64 - 1,
            false => self.i32().await?.into(),
        };
        match (-1..=self.wire.left() as i64).contains(&length) {
            true => Ok(length.max(0) as usize),
            false => Err(ResponseError::Malformed("a length runs past its end")),
        }
    }

    async fn tag_count(&mut self) -> Result<usize, ResponseError> {
        if self.is_flexible() {
            self.varint().await
        } else {
            Ok(0)
        }
    }

    async fn tags(&mut self) -> Result<(), ResponseError> {
        for _ in 0..self.tag_count().await? {
            let (_tag, bytes) = (self.varint().await?, self.varint().await?);
            self.wire.skip(bytes).await?;
        }
        Ok(())
    }

    async fn varint(&mut self) -> Result<usize, ResponseError> {
        let mut value = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let [byte] = self.wire.array().await?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(ResponseError::Malformed("a varint is too long"))
    }

    async fn i16(&mut self) -> Result<i16, ResponseError> {
        self.wire.array().await.map(i16::from_be_bytes)
    }

    async fn i32(&mut self) -> Result<i32, ResponseError> {
        self.wire.array().await.map(i32::from_be_bytes)
    }

    async fn i64(&mut self) -> Result<i64, ResponseError> {
        self.wire.array().await.map(i64::from_be_bytes)
    }
}
