//! What a producer's batch must be, with Kafka's error for each way that it can fail, in Kafka's order.

use bytes::Bytes;
use doppel_cluster::{CompressionType, TimestampType, TopicSettings};
use doppel_replica::Refused;
use doppel_runtime::limits::{BATCH_BYTES, DECOMPRESSED_BYTES, SHARD_VALIDATION_BYTES};
use doppel_runtime::{Offset, now_ms};
use doppel_storage::batch::{Codec, HEADER_BYTES, Header, RawRecords};
use kafka_protocol::ResponseError::{
    self, CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, RecordListTooLarge,
    UnknownServerError,
};

use super::aside;

const NO_TIMESTAMP: i64 = -1;

/// Why a batch is not stored.
#[derive(Clone, Debug)]
pub(super) struct Rejection {
    pub(super) refused: Refused,
    /// The records at fault, by their place in the batch.
    pub(super) records: Vec<(i32, &'static str)>,
    pub(super) log_start_offset: Option<Offset>,
}

impl From<Refused> for Rejection {
    fn from(refused: Refused) -> Self {
        let (records, log_start_offset) = (Vec::new(), None);
        Self {
            refused,
            records,
            log_start_offset,
        }
    }
}

fn reject<T>(code: ResponseError, cause: impl ToString) -> Result<T, Rejection> {
    Err(Refused::new(code, cause).into())
}

/// The header to store, and the bytes after it.
pub(super) type Batch = (Header, Bytes);

struct Validation {
    sent: Header,
    body: Bytes,
    settings: TopicSettings,
    now_ms: i64,
    named_records: usize,
}

/// A rejection names no more than `named_records`.
pub(super) async fn validate(
    (sent, bytes): (Header, Bytes),
    settings: &TopicSettings,
    named_records: usize,
) -> Result<Batch, Rejection> {
    let validation = Validation {
        sent,
        body: bytes.slice(HEADER_BYTES..),
        settings: *settings,
        now_ms: now_ms(),
        named_records,
    };
    if let Some(batch) = validation.run(false)? {
        return Ok(batch);
    }
    match aside::run(move || validation.run(true)).await {
        Ok(result) => Ok(result?.expect("nothing is too slow for it")),
        Err(error) => reject(
            ResponseError::RequestTimedOut,
            format!("the batch cannot be validated now: {error}"),
        ),
    }
}

impl Validation {
    /// Unless it `has_time`, it gives `None` for a batch that is slow to validate.
    fn run(&self, has_time: bool) -> Result<Option<Batch>, Rejection> {
        let (sent, settings) = (&self.sent, &self.settings);
        if sent.base_offset != Offset(0) {
            return reject(InvalidRecord, "a batch's offsets must start at 0");
        }
        self.check_size(sent.size)?;
        let target = self.target_codec();
        // A compressed batch of this size is likely to be given up halfway.
        let expansion = if sent.codec() == Some(Codec::None) {
            1
        } else {
            4
        };
        if !has_time && (sent.size * expansion > SHARD_VALIDATION_BYTES || target != sent.codec()) {
            return Ok(None);
        }
        let codec = self.check_header()?;
        let limit = if has_time {
            DECOMPRESSED_BYTES
        } else {
            SHARD_VALIDATION_BYTES
        };
        let plain = match codec.decompress_within(self.body.clone(), limit) {
            Ok(Some(plain)) => plain,
            Ok(None) if !has_time => return Ok(None),
            Ok(None) => {
                return reject(
                    MessageTooLarge,
                    format!("the batch decompresses to more than the limit of {limit} bytes"),
                );
            }
            Err(error) => {
                return reject(
                    UnknownServerError,
                    format!("the batch is not valid {codec}: {error}"),
                );
            }
        };
        let (largest_timestamp, is_numbered) = self.check_records(&plain)?;

        let (mut header, mut body) = (*sent, self.body.clone());
        // Some clients leave the largest timestamp unset, and look-ups by time rely on it.
        match settings.timestamp_type {
            TimestampType::CreateTime => header.stamp_create_time(largest_timestamp),
            TimestampType::LogAppendTime => header.stamp_append_time(self.now_ms),
        }
        let target = target.unwrap_or(codec);
        if !is_numbered && target == codec && codec != Codec::None {
            return reject(
                UnknownServerError,
                "each record's offset must be its place in the batch",
            );
        }
        let is_repacked = target != codec || !is_numbered;
        if is_repacked {
            if !has_time {
                return Ok(None);
            }
            let plain = if is_numbered {
                plain.into()
            } else {
                renumbered(&plain)
            };
            body = target.compress_at(plain, self.level_of(target)).into();
            header.repack(target, &body);
            self.check_size(header.size)?;
        }
        if header.size as u64 > settings.segment_bytes {
            let (bytes, limit) = (header.size, settings.segment_bytes);
            return reject(
                RecordListTooLarge,
                format!("the batch has {bytes} bytes, and the topic's segment.bytes is {limit}"),
            );
        }
        if is_repacked || header != *sent {
            header.seal(&body);
        }
        Ok(Some((header, body)))
    }

    fn check_size(&self, bytes: usize) -> Result<(), Rejection> {
        match self.settings.max_message_bytes {
            limit if bytes > limit => reject(
                MessageTooLarge,
                format!(
                    "the batch has {bytes} bytes, and the topic's max.message.bytes is {limit}"
                ),
            ),
            _ if bytes > BATCH_BYTES => reject(
                MessageTooLarge,
                format!("the batch has {bytes} bytes, and doppel's limit is {BATCH_BYTES}"),
            ),
            _ => Ok(()),
        }
    }

    fn check_header(&self) -> Result<Codec, Rejection> {
        let (sent, mut sealed) = (&self.sent, self.sent);
        sealed.seal(&self.body);
        if sealed.crc != sent.crc {
            let (stored, computed) = (sent.crc, sealed.crc);
            return reject(
                CorruptMessage,
                format!(
                    "the batch is corrupt: its CRC is {stored:08x}, its content's {computed:08x}"
                ),
            );
        }
        let Some(codec) = sent.codec() else {
            return reject(
                UnknownServerError,
                "the batch's compression codec is unknown",
            );
        };
        if sent.record_count <= 0 || sent.record_count - 1 != sent.last_offset_delta {
            return reject(
                InvalidRecord,
                "a batch needs records, and as many as it has offsets",
            );
        }
        if sent.is_control() {
            return reject(InvalidRecord, "clients may not write control records");
        }
        if sent.has_producer() && sent.base_sequence < 0 {
            return reject(
                InvalidRecord,
                "a batch with a producer ID needs a sequence number",
            );
        }
        Ok(codec)
    }

    /// Gives the largest timestamp, and whether each record's offset is its place in the batch.
    fn check_records(&self, plain: &[u8]) -> Result<(i64, bool), Rejection> {
        let (sent, mut records) = (&self.sent, RawRecords { rest: plain });
        let (mut largest, mut is_numbered) = (NO_TIMESTAMP, true);
        let mut rejection: Option<Rejection> = None;
        for number in 0..sent.record_count {
            let Some(record) = records.next() else {
                return reject(
                    InvalidRecord,
                    format!("record {number} is cut short or has a wrong length"),
                );
            };
            largest = largest.max(record.created(sent));
            is_numbered &= record.offset_delta == number;
            if let Some((code, fault)) = self.fault(record.key.is_some(), record.timestamp(sent)) {
                let refused = || Refused::new(code, format!("record {number} is refused: {fault}"));
                let rejection = rejection.get_or_insert_with(|| refused().into());
                if code == InvalidTimestamp && rejection.refused.code != code {
                    rejection.refused = refused();
                }
                if rejection.records.len() < self.named_records {
                    rejection.records.push((number, fault));
                }
            }
        }
        if !records.rest.is_empty() {
            return reject(
                InvalidRecord,
                "the batch holds more than its record count says",
            );
        }
        rejection.map_or(Ok((largest, is_numbered)), Err)
    }

    #[inline]
    fn fault(&self, has_key: bool, timestamp: i64) -> Option<(ResponseError, &'static str)> {
        let settings = &self.settings;
        if settings.compacted && !has_key {
            return Some((InvalidRecord, "a compacted topic needs a key"));
        }
        let age_ms = self.now_ms.wrapping_sub(timestamp);
        let fault =
            if settings.timestamp_type != TimestampType::CreateTime || timestamp == NO_TIMESTAMP {
                self.sent
                    .has_append_time()
                    .then_some("only the broker may set the timestamp type to LogAppendTime")?
            } else if age_ms > settings.timestamp_before_max_ms {
                "its timestamp is further back than the topic's message.timestamp.before.max.ms"
            } else if age_ms.wrapping_neg() > settings.timestamp_after_max_ms {
                "its timestamp is further ahead than the topic's message.timestamp.after.max.ms"
            } else {
                return None;
            };
        Some((InvalidTimestamp, fault))
    }

    fn target_codec(&self) -> Option<Codec> {
        match self.settings.compression_type {
            CompressionType::Producer => self.sent.codec(),
            CompressionType::Uncompressed => Some(Codec::None),
            CompressionType::Gzip => Some(Codec::Gzip),
            CompressionType::Snappy => Some(Codec::Snappy),
            CompressionType::Lz4 => Some(Codec::Lz4),
            CompressionType::Zstd => Some(Codec::Zstd),
        }
    }

    fn level_of(&self, codec: Codec) -> Option<i32> {
        match codec {
            Codec::Gzip => Some(self.settings.compression_gzip_level),
            Codec::Zstd => Some(self.settings.compression_zstd_level),
            Codec::None | Codec::Snappy | Codec::Lz4 => None,
        }
    }
}

/// Kafka accepts wrong offsets in a batch that it recompresses, or that has no codec.
fn renumbered(plain: &[u8]) -> Vec<u8> {
    let mut renumbered = Vec::with_capacity(plain.len());
    for (mut record, number) in (RawRecords { rest: plain }).zip(0..) {
        record.offset_delta = number;
        record.write(&mut renumbered);
    }
    renumbered
}
