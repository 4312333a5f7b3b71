//! Keyed records, encoded and decoded by `kafka-protocol` so that no test trusts doppel's own code.

use std::time::SystemTime;

use bytes::Bytes;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use crate::rig::calls::{batches, list_offsets_request, name};
use crate::rig::{Wire, eventually};

pub const HOUR_MS: i64 = 3_600_000;

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A batch of words, each `key=value`, or a key alone for a tombstone.
pub fn keyed(timestamp: i64, words: &str) -> Vec<u8> {
    let record = |(offset, word): (i32, &str)| {
        let mut parts = word.split('=').map(|it| Bytes::from(it.to_owned()));
        Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: offset.into(),
            sequence: offset - 1,
            timestamp,
            key: parts.next(),
            value: parts.next(),
            headers: Default::default(),
        }
    };
    let records = Vec::from_iter((0..).zip(words.split(' ')).map(record));
    let options = RecordEncodeOptions {
        version: 2,
        compression: Compression::None,
    };
    let mut batch = Vec::new();
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    batch
}

/// The log start and high watermark of partition 0.
pub fn range(wire: &mut Wire, topic: &str) -> (i64, i64) {
    let mut ask = |end| {
        let answer = wire.call(6, &list_offsets_request(topic, &[0], end));
        answer.topics[0].partitions[0].offset
    };
    (ask(-2), ask(-1))
}

#[track_caller]
pub fn wait_for_range(wire: &mut Wire, topic: &str, wanted: (i64, i64)) {
    eventually(&format!("{topic} spans {wanted:?}"), || {
        let found = range(wire, topic);
        anyhow::ensure!(found == wanted, "{found:?}");
        Ok(())
    });
}

/// The records of partition 0 as words, each behind its offset and a colon.
pub fn words(wire: &mut Wire, topic: &str) -> anyhow::Result<Vec<String>> {
    let ((start, end), mut words) = (range(wire, topic), Vec::new());
    let mut next = start;
    while next < end {
        let answer = wire.fetch(topic, 0, next);
        anyhow::ensure!(answer.error_code == 0, "{answer:?}");
        assert!(
            !batches(&answer).is_empty(),
            "{topic} has nothing at {next}"
        );
        for mut batch in batches(&answer) {
            next = batch.next_offset();
            let records = RecordBatchDecoder::decode(&mut batch.0)?.records;
            for record in records
                .iter()
                .filter(|it| !it.control && it.offset >= start)
            {
                let parts = record.key.iter().chain(&record.value);
                let parts = Vec::from_iter(parts.map(|it| String::from_utf8_lossy(it)));
                words.push(format!("{}:{}", record.offset, parts.join("=")));
            }
        }
    }
    Ok(words)
}

#[track_caller]
pub fn wait_for_words(wire: &mut Wire, topic: &str, wanted: &str) {
    eventually(&format!("{topic} holds {wanted}"), || {
        let found = words(wire, topic)?.join(" ");
        anyhow::ensure!(found == wanted, "{found}");
        Ok(())
    });
}

pub fn delete_request(topic: &str, offsets: &[(i32, i64)]) -> DeleteRecordsRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(offset)
    });
    let topic = DeleteRecordsTopic::default()
        .with_name(name(topic))
        .with_partitions(partitions.collect());
    DeleteRecordsRequest::default()
        .with_timeout_ms(120_000)
        .with_topics(vec![topic])
}

/// The error code and the low watermark, for partition 0.
pub fn delete_before(wire: &mut Wire, topic: &str, offset: i64) -> (i16, i64) {
    let response = wire.call(2, &delete_request(topic, &[(0, offset)]));
    let answer = &response.topics[0].partitions[0];
    (answer.error_code, answer.low_watermark)
}
