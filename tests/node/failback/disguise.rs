//! Makes a source behind the proxy answer as another broker would.

use std::cell::Cell;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::proxy::{Passing, ProxiedSource, Verdict};
use crate::rig::batch::Stored;
use crate::rig::wire::framed;

/// The newest versions of Kafka 2.1 for what alignment uses.
const OLD_VERSIONS: [(ApiKey, i16); 4] = [
    (ApiKey::Fetch, 10),
    (ApiKey::ListOffsets, 4),
    (ApiKey::Metadata, 7),
    (ApiKey::OffsetForLeaderEpoch, 2),
];
const FIRST_PRIVATE_KEY: i16 = 32_000;
const DESCRIBE_HISTORY: i16 = 32_018;

thread_local! {
    /// Of the last request. Each of the proxy's connections has a thread.
    static VERSION: Cell<i16> = const { Cell::new(0) };
}

fn rewrite<R: Decodable + Encodable + HeaderVersion>(
    key: ApiKey,
    frame: Passing,
    edit: impl FnOnce(&mut R),
) -> Verdict {
    if !frame.is_response {
        VERSION.set(i16::from_be_bytes([frame.bytes[6], frame.bytes[7]]));
    }
    if !frame.is_response || frame.api_key != key as i16 {
        return Verdict::Untouched;
    }
    let (version, mut bytes) = (VERSION.get(), Bytes::copy_from_slice(&frame.bytes[4..]));
    let header = ResponseHeader::decode(&mut bytes, R::header_version(version)).unwrap();
    let mut response = R::decode(&mut bytes, version).unwrap();
    edit(&mut response);
    let mut body = Vec::new();
    header
        .encode(&mut body, R::header_version(version))
        .unwrap();
    response.encode(&mut body, version).unwrap();
    *frame.bytes = framed(&body);
    Verdict::Changed
}

impl ProxiedSource {
    /// Without topic IDs, diverging epochs and doppel's own calls.
    pub fn pose_as_old_kafka(&self) {
        self.tamper(|frame| {
            rewrite(
                ApiKey::ApiVersions,
                frame,
                |it: &mut ApiVersionsResponse| {
                    it.api_keys.retain(|api| api.api_key < FIRST_PRIVATE_KEY);
                    for (key, version) in OLD_VERSIONS {
                        let api = it.api_keys.iter_mut().find(|api| api.api_key == key as i16);
                        api.unwrap().max_version = version;
                    }
                },
            )
        });
    }

    pub fn pose_as_doppel_without_history(&self) {
        self.tamper(|frame| {
            rewrite(
                ApiKey::ApiVersions,
                frame,
                |it: &mut ApiVersionsResponse| {
                    it.api_keys.retain(|api| api.api_key != DESCRIBE_HISTORY);
                },
            )
        });
    }

    /// Leaves the batches that begin in `hole` out of the Fetch answers of these `versions`.
    pub fn hide(&self, hole: std::ops::Range<i64>, versions: std::ops::RangeFrom<i16>) {
        self.tamper(move |frame| {
            rewrite(ApiKey::Fetch, frame, |it: &mut FetchResponse| {
                let topics = it.responses.iter_mut();
                let answers = topics.flat_map(|topic| &mut topic.partitions);
                for answer in answers.filter(|_| versions.contains(&VERSION.get())) {
                    let batches = Stored::split(answer.records.take().unwrap_or_default());
                    let kept = batches
                        .iter()
                        .filter(|it| !hole.contains(&it.base_offset()));
                    answer.records = Some(kept.flat_map(|it| it.0.to_vec()).collect());
                }
            })
        });
    }
}
