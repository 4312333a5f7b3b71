//! The streaming Fetch reader. However its bytes are split, it must read the same, and that must be what
//! `kafka-protocol` decodes.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use doppel_net::{DivergingEpoch, WireError, decode, populated};
use doppel_replica::fetcher::{
    Expected, PartitionHead, ReadBuffer, Response, ResponseError, ResponseHead, TopicKey,
};
use doppel_runtime::limits::NAME_BYTES;
use doppel_runtime::{LeaderEpoch, Offset, TopicId};
use doppel_storage::batch::HEADER_BYTES;
use futures::FutureExt;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::Encodable;

use crate::input::{Chopped, Sizes, WHOLE, framed};
use crate::messages::is_harmless;
use crate::{Part, holding_at_most};

pub const PARTS: &[Part] = &[Part::new(seeds, check)];

const CORRELATION_ID: i32 = 7;

type Partitions = Vec<(TopicKey, PartitionHead, Vec<u8>, Option<DivergingEpoch>)>;

thread_local! {
    static BUFFER: RefCell<ReadBuffer> = RefCell::default();
}

fn seeds() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let seed = |version: u8| {
        let body = populated::<FetchResponse>(version.into(), &mut rng);
        [
            vec![version - 4, version, 250 + version % 6, 1, 60, 0, 3],
            body,
        ]
        .concat()
    };
    (4..=18).map(seed).collect()
}

/// The version; a bit for each partition whose records are skipped; how far the records are enlarged;
/// the read sizes; and the body.
fn check(input: &[u8]) -> bool {
    let Some((&[version, skipped, growth, a, b, c, d], body)) = input.split_first_chunk() else {
        return false;
    };
    let (version, sizes) = (4 + i16::from(version % 15), [a, b, c, d]);
    let Some(mut response) = compare(body, version, skipped, sizes) else {
        return false;
    };
    // No input is as large as the reader's buffer.
    if growth >= 254 {
        let topics = response.responses.iter_mut();
        let partitions = topics.flat_map(|it| &mut it.partitions);
        for records in partitions.filter_map(|it| it.records.as_mut()).take(3) {
            let copies = 200_000 >> (growth % 2);
            *records = records.repeat(copies / records.len().max(1)).into();
        }
        let mut body = Vec::new();
        response.encode(&mut body, version).unwrap();
        compare(&body, version, skipped, [a | 64, b, c, d]).expect("it was read before");
    }
    true
}

fn compare(body: &[u8], version: i16, skipped: u8, sizes: Sizes) -> Option<FetchResponse> {
    let tags: &[u8] = if version >= 12 { &[0] } else { &[] };
    let frame = framed(&[&CORRELATION_ID.to_be_bytes(), tags, body].concat());
    let [whole, split] = [WHOLE, sizes].map(|sizes| {
        // The next response follows, and none of it may be taken.
        let bytes = [&frame[..], b"next"].concat();
        let mut stream = Chopped::new(&bytes, sizes);
        let outcome = BUFFER.with_borrow_mut(|buffer| {
            let reading = read(&mut stream, buffer, version, skipped);
            holding_at_most(4096 + 64 * body.len(), || reading.now_or_never())
        });
        let outcome = outcome.expect("the stream never waits");
        assert!(stream.rest.len() >= 4 && (outcome.is_err() || stream.rest == b"next"));
        outcome.map_err(|error| error.to_string())
    });
    assert!(whole == split, "{whole:?}, but in pieces {split:?}");

    let decoded = |body: &[u8]| decode::<FetchResponse>(Bytes::copy_from_slice(body), version);
    match (whole, decoded(body)) {
        (Ok(ours), Ok(theirs)) => {
            assert_eq!(ours, expected(&theirs, version, skipped));
            return Some(theirs);
        }
        (Err(error), Ok(theirs)) => {
            let has_long_name = (theirs.responses.iter()).any(|it| it.topic.len() > NAME_BYTES);
            let has_more = decoded(&body[..body.len() - 1]).is_ok();
            assert!(
                has_long_name || has_more,
                "only the reader refuses: {error}"
            );
        }
        // The reader steps over the content of tags, which only the flexible versions have.
        (Ok(_), Err(WireError::Decode(cause))) => assert!(is_harmless(&cause), "{cause}"),
        (Ok(_), Err(error)) => assert!(version >= 12, "only the guard refuses: {error}"),
        (Err(_), Err(_)) => {}
    }
    None
}

fn is_skipped(skipped: u8, partition: usize) -> bool {
    skipped >> (partition % 8) & 1 == 1
}

async fn read(
    stream: &mut Chopped<'_>,
    buffer: &mut ReadBuffer,
    version: i16,
    skipped: u8,
) -> Result<(ResponseHead, Partitions), ResponseError> {
    let expected = Expected {
        is_encrypted: false,
        version,
        correlation_id: CORRELATION_ID,
        max_bytes: 1 << 24,
        silence_limit: Duration::MAX,
    };
    let mut response = Response::open(stream, buffer, expected).await?;
    let mut partitions = Partitions::new();
    while let Some(head) = response.next_partition().await? {
        let mut records = response.peek_records(HEADER_BYTES).await?.to_vec();
        if !is_skipped(skipped, partitions.len()) {
            response.skip_records(records.len()).await?;
            records.resize(records.len() + response.records_left(), 0);
            while response.records_left() > 0 {
                let filled = records.len() - response.records_left();
                response.read_records(&mut records[filled..]).await?;
            }
        }
        let topic = response.topic().clone();
        partitions.push((topic, head, records, response.end_partition().await?));
    }
    Ok((response.head, partitions))
}

fn expected(response: &FetchResponse, version: i16, skipped: u8) -> (ResponseHead, Partitions) {
    let mut partitions = Partitions::new();
    for topic in &response.responses {
        for partition in &topic.partitions {
            let key = match version {
                13.. => TopicKey::Id(TopicId(topic.topic_id)),
                _ => TopicKey::Name(topic.topic.to_string()),
            };
            let head = PartitionHead {
                index: partition.partition_index,
                error_code: partition.error_code,
                high_watermark: Offset(partition.high_watermark),
                log_start: Offset(partition.log_start_offset),
            };
            let mut records = partition.records.clone().unwrap_or_default().to_vec();
            if is_skipped(skipped, partitions.len()) {
                records.truncate(HEADER_BYTES);
            }
            let at = &partition.diverging_epoch;
            let diverging = (at.end_offset >= 0).then_some(DivergingEpoch {
                epoch: LeaderEpoch(at.epoch),
                end_offset: Offset(at.end_offset),
            });
            partitions.push((key, head, records, diverging));
        }
    }
    let head = ResponseHead {
        throttle_time_ms: response.throttle_time_ms,
        error_code: response.error_code,
        session_id: response.session_id,
    };
    (head, partitions)
}
