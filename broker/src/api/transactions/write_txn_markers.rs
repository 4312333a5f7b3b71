//! WriteTxnMarkers, v1. Other nodes' coordinators send it, and operators who abort a transaction that hangs.

use std::collections::BTreeMap;
use std::time::Duration;

use doppel_cluster::Image;
use doppel_replica::{MarkerSource, Refused};
use doppel_runtime::{Network, PartitionId, ProducerId, ShardNetwork, yield_if_needed};
use doppel_storage::batch::Marker;
use futures::future::join_all;
use kafka_protocol::ResponseError::{self, InvalidRequest, RequestTimedOut, UnknownServerError};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::api::Caller;
use crate::api::lookup::partition_named;
use crate::shard::Shard;
use crate::shard::transactions::{Marking, Warrant, peers_patience};

/// Kafka waits for its `request.timeout.ms`.
const OPERATORS_PATIENCE: Duration = Duration::from_secs(30);
/// So that a partition whose followers are late times out alone, before the rest of its transaction does.
const SLACK: Duration = Duration::from_millis(100);

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let results = match peers_patience(&request.unknown_tagged_fields, request.markers.len()) {
        Some(patience) => {
            let each = |asked| write_for_peer(shard, asked, patience);
            join_all(request.markers.iter().map(each)).await
        }
        None => write_for_operator(shard, &request.markers).await,
    };
    WriteTxnMarkersResponse::default().with_markers(results)
}

/// For a request of which nothing is allowed.
pub(in crate::api) fn refusal(
    request: WriteTxnMarkersRequest,
    code: ResponseError,
) -> WriteTxnMarkersResponse {
    let markers = request.markers.into_iter().map(|asked| {
        let topics = asked.topics.into_iter().map(|topic| {
            let indexes = topic.partition_indexes.into_iter();
            topic_result(topic.name, indexes.map(|index| (index, code.code())))
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(asked.producer_id)
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}

/// The answer is in the order of the request, which may name a producer twice.
async fn write_for_peer(
    shard: &Shard,
    asked: &WritableTxnMarker,
    patience: Duration,
) -> WritableTxnMarkerResult {
    let (image, mut markings) = (shard.image(), Vec::new());
    for topic in &asked.topics {
        for (place, &index) in topic.partition_indexes.iter().enumerate() {
            markings.push(match Warrant::read(asked, topic, place) {
                None => Err(Refused::new(InvalidRequest, "a tagged field is malformed")),
                warrant => marking(&image, asked, (&topic.name, index), warrant),
            });
        }
    }
    let written = shard.write_markers(markings, MarkerSource::Client, patience);
    let written = ShardNetwork::timeout(patience + SLACK, written).await;
    let mut codes = written.into_iter().flatten().map(code);
    let topics = asked.topics.iter().map(|topic| {
        let with_code = |&index| (index, codes.next().unwrap_or(RequestTimedOut.code()));
        topic_result(
            topic.name.clone(),
            topic.partition_indexes.iter().map(with_code),
        )
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(asked.producer_id)
        .with_topics(topics.collect())
}

async fn write_for_operator(
    shard: &Shard,
    markers: &[WritableTxnMarker],
) -> Vec<WritableTxnMarkerResult> {
    let mut producers: BTreeMap<i64, BTreeMap<TopicName, BTreeMap<i32, i16>>> = BTreeMap::new();
    for asked in markers {
        let topics = asked.topics.iter();
        let named =
            topics.flat_map(|it| it.partition_indexes.iter().map(|&index| (&it.name, index)));
        let (mut named, image) = (Vec::from_iter(named), shard.image());
        named.sort_unstable();
        named.dedup();
        let markings = named.iter().map(|&it| marking(&image, asked, it, None));
        let written =
            shard.write_markers(markings.collect(), MarkerSource::Client, OPERATORS_PATIENCE);
        for ((topic, index), result) in named.iter().zip(written.await) {
            let topics = producers.entry(asked.producer_id.0).or_default();
            topics
                .entry((*topic).clone())
                .or_default()
                .insert(*index, code(result));
        }
        yield_if_needed().await;
    }
    let results = producers.into_iter().map(|(id, topics)| {
        let topics = topics
            .into_iter()
            .map(|(name, codes)| topic_result(name, codes));
        WritableTxnMarkerResult::default()
            .with_producer_id(id.into())
            .with_topics(topics.collect())
    });
    results.collect()
}

fn marking(
    image: &Image,
    asked: &WritableTxnMarker,
    (topic, index): (&TopicName, i32),
    warrant: Option<Warrant>,
) -> Result<(PartitionId, Marking), Refused> {
    let id = partition_named(image, topic, index)?;
    if asked.producer_id.0 < 0 || asked.producer_epoch == -1 {
        return Err(Refused::new(UnknownServerError, "it names no producer"));
    }
    let marker = Marker {
        producer_id: ProducerId(asked.producer_id.0),
        producer_epoch: asked.producer_epoch,
        committed: asked.transaction_result,
        coordinator_epoch: asked.coordinator_epoch,
    };
    Ok((id, Marking { marker, warrant }))
}

fn code(result: Result<(), Refused>) -> i16 {
    result.map_or_else(|refused| refused.code.code(), |()| 0)
}

fn topic_result(
    name: TopicName,
    codes: impl IntoIterator<Item = (i32, i16)>,
) -> WritableTxnMarkerTopicResult {
    let partitions = codes.into_iter().map(|(index, code)| {
        WritableTxnMarkerPartitionResult::default()
            .with_partition_index(index)
            .with_error_code(code)
    });
    WritableTxnMarkerTopicResult::default()
        .with_name(name)
        .with_partitions(partitions.collect())
}
