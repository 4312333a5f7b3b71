//! What a producer's batch must be, with Kafka's error for each way that it can fail.

use bytes::Bytes;
use doppel_cluster::{TimestampType, TopicSettings};
use doppel_replica::Refused;
use doppel_runtime::Offset;
use doppel_storage::batch::{self, BatchError, Codec, HEADER_BYTES, Header};
use kafka_protocol::ResponseError::{
    self, CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge, RecordListTooLarge,
};

const FIRST_WITH_ZSTD: i16 = 7;
const NO_TIMESTAMP: i64 = -1;

/// The header to store, and the bytes after it.
pub(super) fn validate(
    bytes: Bytes,
    settings: &TopicSettings,
    version: i16,
    now_ms: i64,
) -> Result<(Header, Bytes), Refused> {
    let sent = Header::parse(&bytes).map_err(from_batch)?;
    check_header(&sent, bytes.len(), settings, version)?;
    batch::check(&bytes).map_err(from_batch)?;

    // Some clients leave the largest timestamp unset, and look-ups by time rely on it.
    let mut header = Header {
        max_timestamp: check_records(&bytes, settings, now_ms)?,
        ..sent
    };
    if settings.timestamp_type == TimestampType::LogAppendTime {
        header.stamp_append_time(now_ms);
    }
    let body = bytes.slice(HEADER_BYTES..);
    if header != sent {
        header.seal(&body);
    }
    Ok((header, body))
}

fn check_header(
    header: &Header,
    bytes: usize,
    settings: &TopicSettings,
    version: i16,
) -> Result<(), Refused> {
    let refuse = |code, cause: &str| Err(Refused::new(code, cause));
    if header.size != bytes {
        return refuse(
            InvalidRecord,
            "send exactly one whole batch for each partition",
        );
    }
    if header.codec() == Some(Codec::Zstd) && version < FIRST_WITH_ZSTD {
        return refuse(
            ResponseError::UnsupportedCompressionType,
            "zstd needs Produce v7 or later",
        );
    }
    if bytes > settings.max_message_bytes {
        let limit = settings.max_message_bytes;
        return refuse(
            MessageTooLarge,
            &format!("the batch has {bytes} bytes, and the topic's max.message.bytes is {limit}"),
        );
    }
    if bytes as u64 > settings.segment_bytes {
        let limit = settings.segment_bytes;
        return refuse(
            RecordListTooLarge,
            &format!("the batch has {bytes} bytes, and the topic's segment.bytes is {limit}"),
        );
    }
    if header.base_offset != Offset(0) || header.record_count - 1 != header.last_offset_delta {
        return refuse(
            InvalidRecord,
            "a batch's offsets must start at 0 and match its record count",
        );
    }
    if header.is_control() {
        return refuse(InvalidRecord, "clients may not write control records");
    }
    if header.has_producer() && header.base_sequence < 0 {
        return refuse(
            InvalidRecord,
            "a batch with a producer ID needs a sequence number",
        );
    }
    if header.is_transactional() {
        return refuse(
            ResponseError::InvalidTxnState,
            "this node has no transaction coordinator; produce without a transactional.id",
        );
    }
    if header.has_append_time() {
        return refuse(
            InvalidTimestamp,
            "only the broker may set the timestamp type to LogAppendTime",
        );
    }
    Ok(())
}

/// Gives the largest timestamp.
fn check_records(bytes: &Bytes, settings: &TopicSettings, now_ms: i64) -> Result<i64, Refused> {
    let earliest = now_ms.saturating_sub(settings.timestamp_before_max_ms);
    let allowed = earliest..=now_ms.saturating_add(settings.timestamp_after_max_ms);
    let has_own_time = settings.timestamp_type == TimestampType::CreateTime;
    let mut largest = NO_TIMESTAMP;
    let unreadable = |error| Refused::new(InvalidRecord, error);
    for (record, number) in batch::records(bytes).map_err(from_batch)?.zip(0..) {
        let record = record.map_err(unreadable)?;
        let refuse =
            |code, cause: &str| Err(Refused::new(code, format!("record {number} {cause}")));
        if record.offset != Offset(number) {
            return refuse(
                InvalidRecord,
                "has an offset that is not its place in the batch",
            );
        }
        if settings.compacted && record.key.is_none() {
            return refuse(InvalidRecord, "has no key, which a compacted topic needs");
        }
        let time = record.timestamp;
        if has_own_time && time != NO_TIMESTAMP && !allowed.contains(&time) {
            let cause = format!(
                "has timestamp {time}, outside the topic's message.timestamp.before.max.ms and .after.max.ms"
            );
            return refuse(InvalidTimestamp, &cause);
        }
        largest = largest.max(time);
    }
    Ok(largest)
}

fn from_batch(error: BatchError) -> Refused {
    let code = match error {
        BatchError::Truncated | BatchError::Magic { .. } | BatchError::Compression { .. } => {
            InvalidRecord
        }
        BatchError::Expands { .. } => MessageTooLarge,
        // A batch of that size is over the default limit for a request, so its length is wrong.
        BatchError::TooLarge { .. }
        | BatchError::Crc { .. }
        | BatchError::Malformed { .. }
        | BatchError::OutOfOrder { .. } => CorruptMessage,
    };
    Refused::new(code, error)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use doppel_cluster::NodeSettings;
    use doppel_runtime::ProducerId;
    use doppel_storage::batch::{Builder, Control};

    use super::*;

    const NOW: i64 = 1_000_000;

    fn validated(batch: Bytes, configs: &[(&str, &str)]) -> Result<Header, ResponseError> {
        let configs = BTreeMap::from_iter(
            configs
                .iter()
                .map(|&(key, value)| (key.to_owned(), value.to_owned())),
        );
        let settings = TopicSettings::resolve(&NodeSettings::default(), &configs);
        let (header, body) = validate(batch, &settings, 9, NOW).map_err(|refused| refused.code)?;
        Ok(batch::check(&[&header.encode()[..], &body].concat())
            .unwrap()
            .header)
    }

    fn two_records(mut builder: Builder) -> Bytes {
        builder.push(NOW - 50, None, Some(b"a"));
        builder.push(NOW - 90, Some(b"k"), None);
        builder.finish()
    }

    fn plain() -> Bytes {
        two_records(Builder::new(Codec::Gzip))
    }

    /// A batch whose header says something else, under a CRC that holds.
    fn edited(edit: impl FnOnce(&mut Header)) -> Bytes {
        let batch = plain();
        let mut header = Header::parse(&batch).unwrap();
        edit(&mut header);
        header.seal(&batch[HEADER_BYTES..]);
        [&header.encode()[..], &batch[HEADER_BYTES..]]
            .concat()
            .into()
    }

    #[test]
    fn the_largest_timestamp_is_set_by_the_records_or_by_the_broker() {
        let unset = edited(|header| header.max_timestamp = -1);
        assert_eq!(validated(unset, &[]).unwrap().max_timestamp, NOW - 50);
        let stamped = validated(plain(), &[("message.timestamp.type", "LogAppendTime")]).unwrap();
        assert_eq!(
            (stamped.max_timestamp, stamped.has_append_time()),
            (NOW, true)
        );
    }

    #[test]
    fn each_fault_gets_kafkas_error() {
        let mut flipped = plain().to_vec();
        flipped[70] ^= 1;
        let overcounted = edited(|header| (header.record_count, header.last_offset_delta) = (3, 2));
        let in_transaction = Builder::new(Codec::None)
            .producer(ProducerId(1), 0, 0)
            .transactional();
        let cases: [(Bytes, &[_], _); 9] = [
            (flipped.into(), &[], CorruptMessage),
            (Bytes::new(), &[], InvalidRecord),
            ([plain(), plain()].concat().into(), &[], InvalidRecord),
            (overcounted, &[], InvalidRecord),
            (
                Control::Abort.batch(ProducerId(1), 0, NOW),
                &[],
                InvalidRecord,
            ),
            (
                two_records(in_transaction),
                &[],
                ResponseError::InvalidTxnState,
            ),
            (plain(), &[("cleanup.policy", "compact")], InvalidRecord),
            (plain(), &[("max.message.bytes", "70")], MessageTooLarge),
            (
                plain(),
                &[("message.timestamp.before.max.ms", "60")],
                InvalidTimestamp,
            ),
        ];
        for (number, (batch, configs, error)) in cases.into_iter().enumerate() {
            assert_eq!(validated(batch, configs), Err(error), "case {number}");
        }
    }
}
