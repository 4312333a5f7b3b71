//! Finds the one batch in what a producer sent for a partition, as Kafka does before it asks any log.

use bytes::{Buf, Bytes};
use doppel_replica::Refused;
use doppel_storage::batch::{Codec, HEADER_BYTES, Header};
use kafka_protocol::ResponseError::{
    CorruptMessage, InvalidRecord, TransactionalIdAuthorizationFailed, UnknownServerError,
    UnsupportedCompressionType,
};
use kafka_protocol::messages::ProduceRequest;

const FIRST_WITH_ZSTD: i16 = 7;
/// The length field counts what follows it.
const LENGTH_END: usize = 12;
/// Of a message in the oldest format.
const SHORTEST_LENGTH: i32 = 14;
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;
/// Kafka reads this far before it checks the length.
const PRODUCER_ID_END: usize = 51;

/// The transactional ID, if any records are transactional. Kafka looks at each partition's first batch
/// until one is. What it finds wrong on the way fails the whole request.
pub(super) fn transaction_of(request: &ProduceRequest) -> Result<Option<&str>, Refused> {
    let partitions = request
        .topic_data
        .iter()
        .flat_map(|topic| &topic.partition_data);
    for records in partitions.filter_map(|partition| partition.records.as_deref()) {
        let batch = first_batch(records)?.filter(|batch| batch[MAGIC_AT] == MAGIC);
        if batch
            .and_then(header_of)
            .is_some_and(|header| header.is_transactional())
        {
            let cause = "transactional records need a transactional ID in their request";
            let named = request
                .transactional_id
                .as_ref()
                .map(|id| Some(id.as_str()));
            return named.ok_or_else(|| Refused::new(TransactionalIdAuthorizationFailed, cause));
        }
    }
    Ok(None)
}

/// The batch, and its unchecked header. As in Kafka, a part of a batch after it is dropped.
pub(super) fn only_batch(records: &Bytes, version: i16) -> Result<(Header, Bytes), Refused> {
    let not_one = || {
        Refused::new(
            InvalidRecord,
            "send exactly one whole batch for each partition",
        )
    };
    let batch = first_batch(records)?.ok_or_else(not_one)?;
    if batch[MAGIC_AT] != MAGIC {
        return Err(Refused::new(
            InvalidRecord,
            "only message format v2 is stored; use a client for Kafka 0.11 or later",
        ));
    }
    let header = header_of(batch);
    if version < FIRST_WITH_ZSTD && header.is_some_and(|it| it.codec() == Some(Codec::Zstd)) {
        return Err(Refused::new(
            UnsupportedCompressionType,
            "zstd needs Produce v7 or later",
        ));
    }
    if first_batch(&records[batch.len()..])?.is_some() {
        return Err(not_one());
    }
    let Some(header) = header else {
        let code = if batch.len() < PRODUCER_ID_END {
            UnknownServerError
        } else {
            CorruptMessage
        };
        return Err(Refused::new(code, "the batch is shorter than a header"));
    };
    Ok((header, records.slice(..batch.len())))
}

fn header_of(batch: &[u8]) -> Option<Header> {
    batch.first_chunk::<HEADER_BYTES>().map(Header::unchecked)
}

/// `None` if it is cut short.
fn first_batch(bytes: &[u8]) -> Result<Option<&[u8]>, Refused> {
    let Some(length) = bytes.get(8..LENGTH_END).map(|mut field| field.get_i32()) else {
        return Ok(None);
    };
    if length < SHORTEST_LENGTH || bytes.get(MAGIC_AT).is_some_and(|&magic| magic > MAGIC) {
        return Err(Refused::new(
            CorruptMessage,
            "a batch has an impossible length or format version",
        ));
    }
    Ok(bytes.get(..LENGTH_END + length as usize))
}
