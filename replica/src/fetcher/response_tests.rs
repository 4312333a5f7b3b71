//! The streaming reader against `kafka-protocol`'s encoder, at every version and split point.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use doppel_net::{DivergingEpoch, encode_response};
use doppel_runtime::{LeaderEpoch, Offset, TopicId};
use fastrand::Rng;
use futures::FutureExt;
use futures::io::AsyncRead;
use kafka_protocol::messages::fetch_response::*;
use kafka_protocol::messages::{BrokerId, ProducerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::{Expected, PartitionHead, ReadBuffer, Response, ResponseError, ResponseHead, TopicKey};

const CORRELATION_ID: i32 = 42;

/// Gives its bytes up to `split` and then the rest, in reads of at most `step`.
struct Chopped<'a> {
    bytes: &'a [u8],
    split: usize,
    step: usize,
}

impl AsyncRead for Chopped<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<std::io::Result<usize>> {
        assert!(!space.is_empty(), "an empty read looks like a close");
        let until = if self.split > 0 {
            self.split
        } else {
            usize::MAX
        };
        let count = space.len().min(self.bytes.len()).min(self.step).min(until);
        space[..count].copy_from_slice(&self.bytes[..count]);
        (self.bytes, self.split) = (&self.bytes[count..], self.split.saturating_sub(count));
        Poll::Ready(Ok(count))
    }
}

type Partitions = Vec<(TopicKey, PartitionHead, Vec<u8>, Option<DivergingEpoch>)>;

/// Every other partition's records are skipped after a look at their opening.
fn kept(number: usize, records: &[u8]) -> Vec<u8> {
    match number % 2 {
        0 => records.to_vec(),
        _ => records[..records.len().min(61)].to_vec(),
    }
}

fn read(
    mut stream: Chopped<'_>,
    buffer: &mut ReadBuffer,
    version: i16,
) -> Result<(ResponseHead, Partitions), ResponseError> {
    let expected = Expected {
        is_encrypted: false,
        version,
        correlation_id: CORRELATION_ID,
        max_bytes: 1 << 24,
        silence_limit: Duration::MAX,
    };
    let reading = async {
        let mut response = Response::open(&mut stream, buffer, expected).await?;
        let mut partitions = Partitions::new();
        while let Some(head) = response.next_partition().await? {
            let mut records = response.peek_records(61).await?.to_vec();
            if partitions.len().is_multiple_of(2) {
                records = vec![0; response.records_left()];
                while response.records_left() > 0 {
                    let filled = records.len() - response.records_left();
                    response.read_records(&mut records[filled..]).await?;
                }
            }
            let topic = response.topic().clone();
            partitions.push((topic, head, records, response.end_partition().await?));
        }
        Ok((response.head, partitions))
    };
    reading.now_or_never().expect("the stream never waits")
}

/// A frame with every field that `version` has, and what it should read as.
fn sample(
    rng: &mut Rng,
    version: i16,
    largest_records: usize,
) -> (Bytes, (ResponseHead, Partitions)) {
    let tags = |rng: &mut Rng| match version >= 12 && rng.bool() {
        true => BTreeMap::from([(rng.i32(10..300), Bytes::from(vec![0xff; rng.usize(..9)]))]),
        false => BTreeMap::new(),
    };
    let mut response = FetchResponse::default().with_throttle_time_ms(rng.i32(..));
    if version >= 7 {
        (response.error_code, response.session_id) = (rng.i16(..), rng.i32(..));
    }
    if version >= 16 && rng.bool() {
        response
            .node_endpoints
            .push(NodeEndpoint::default().with_port(9092));
    }
    response.unknown_tagged_fields = tags(rng);
    let mut expected = Partitions::new();
    for _ in 0..rng.u8(1..4) {
        let mut topic = FetchableTopicResponse::default().with_unknown_tagged_fields(tags(rng));
        let key = if version >= 13 {
            let id = TopicId::from(rng.u128(..).to_be_bytes());
            topic.topic_id = id.0;
            TopicKey::Id(id)
        } else {
            let name = "t".repeat(rng.choice([1, 8, 249]).unwrap());
            topic.topic = TopicName(StrBytes::from_string(name.clone()));
            TopicKey::Name(name)
        };
        for _ in 0..rng.u8(..4) {
            let head = PartitionHead {
                index: rng.i32(..),
                error_code: rng.i16(..),
                high_watermark: Offset(rng.i64(..)),
                log_start: Offset(if version >= 5 { rng.i64(..) } else { -1 }),
            };
            let aborted = AbortedTransaction::default().with_producer_id(ProducerId(rng.i64(..)));
            let aborted = vec![aborted.with_unknown_tagged_fields(tags(rng)); rng.usize(..3)];
            let mut records = vec![0; rng.usize(..largest_records) * rng.usize(..2)];
            rng.fill(&mut records);
            let mut partition = PartitionData::default()
                .with_partition_index(head.index)
                .with_error_code(head.error_code)
                .with_high_watermark(head.high_watermark.0)
                .with_log_start_offset(head.log_start.0)
                .with_last_stable_offset(rng.i64(..))
                .with_aborted_transactions(Some(aborted).filter(|_| rng.bool()))
                .with_records(
                    Some(records.clone().into()).filter(|_| !records.is_empty() || rng.bool()),
                )
                .with_unknown_tagged_fields(tags(rng));
            let diverging = (version >= 12 && rng.bool()).then(|| DivergingEpoch {
                epoch: LeaderEpoch(rng.i32(0..)),
                end_offset: Offset(rng.i64(0..)),
            });
            if let Some(at) = diverging {
                partition.diverging_epoch = EpochEndOffset::default()
                    .with_epoch(at.epoch.0)
                    .with_end_offset(at.end_offset.0);
                partition.current_leader = LeaderIdAndEpoch::default().with_leader_id(BrokerId(3));
            }
            expected.push((key.clone(), head, kept(expected.len(), &records), diverging));
            topic.partitions.push(partition);
        }
        response.responses.push(topic);
    }
    let head = ResponseHead {
        throttle_time_ms: response.throttle_time_ms,
        error_code: response.error_code,
        session_id: response.session_id,
    };
    (
        encode_response(CORRELATION_ID, version, &response).unwrap(),
        (head, expected),
    )
}

fn whole(bytes: &[u8]) -> Chopped<'_> {
    let (split, step) = (0, usize::MAX);
    Chopped { bytes, split, step }
}

#[test]
fn every_version_reads_the_same_wherever_it_is_split() {
    let (mut rng, mut buffer) = (Rng::with_seed(1), ReadBuffer::default());
    for version in (4..=18).flat_map(|version| [version; 4]) {
        let (frame, expected) = sample(&mut rng, version, 200);
        let splits = (0..frame.len()).map(|split| (split, usize::MAX));
        for (split, step) in splits.chain([(0, 1), (0, 7)]) {
            let stream = Chopped {
                split,
                step,
                ..whole(&frame)
            };
            assert_eq!(
                read(stream, &mut buffer, version).unwrap(),
                expected,
                "v{version}"
            );
        }
    }
}

#[test]
fn records_larger_than_the_read_buffer_come_through() {
    let (mut rng, mut buffer) = (Rng::with_seed(2), ReadBuffer::default());
    for version in 4..=18 {
        let (frame, expected) = sample(&mut rng, version, 400_000);
        let stream = Chopped {
            step: rng.usize(1000..200_000),
            ..whole(&frame)
        };
        assert!(
            read(stream, &mut buffer, version).unwrap() == expected,
            "v{version}"
        );
    }
}

#[test]
fn a_cut_frame_is_an_error_and_a_mutated_one_never_panics() {
    let (mut rng, mut buffer) = (Rng::with_seed(3), ReadBuffer::default());
    for version in 4..=18 {
        let (frame, _) = sample(&mut rng, version, 100);
        for length in 0..frame.len() {
            let outcome = read(whole(&frame[..length]), &mut buffer, version);
            assert!(matches!(outcome, Err(ResponseError::Closed)));
        }
        let mut refused = 0;
        for _ in 0..300 {
            let mut mutated = frame.to_vec();
            mutated[rng.usize(..frame.len())] = rng.choice([0, 0x7f, 0x80, 0xff]).unwrap();
            refused += usize::from(read(whole(&mutated), &mut buffer, version).is_err());
        }
        assert!(refused > 0);
    }
}
