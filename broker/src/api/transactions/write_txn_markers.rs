//! WriteTxnMarkers, v1, with which an operator aborts a transaction that hangs.

use std::collections::BTreeMap;

use doppel_replica::{MarkerSource, Refused};
use doppel_runtime::{ProducerId, yield_if_needed};
use doppel_storage::batch::Marker;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{TopicName, WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::api::Caller;
use crate::api::lookup::partition_named;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let mut producers: BTreeMap<i64, BTreeMap<TopicName, BTreeMap<i32, i16>>> = BTreeMap::new();
    for asked in request.markers {
        let marker = Marker {
            producer_id: ProducerId(asked.producer_id.0),
            producer_epoch: asked.producer_epoch,
            committed: asked.transaction_result,
            coordinator_epoch: asked.coordinator_epoch,
        };
        let topics = asked.topics.iter();
        let named = topics.flat_map(|topic| {
            topic
                .partition_indexes
                .iter()
                .map(|&index| (&topic.name, index))
        });
        let (mut named, image) = (Vec::from_iter(named), shard.image());
        named.sort_unstable();
        named.dedup();
        let markers = named.iter().map(|&(topic, index)| {
            let id = partition_named(&image, topic, index)?;
            match marker.producer_id.0 < 0 || marker.producer_epoch == -1 {
                true => Err(Refused::new(
                    ResponseError::UnknownServerError,
                    "it names no producer",
                )),
                false => Ok((id, marker)),
            }
        });
        let written = shard
            .write_markers(markers.collect(), MarkerSource::Client)
            .await;
        for ((topic, index), result) in named.into_iter().zip(written) {
            let topics = producers.entry(marker.producer_id.0).or_default();
            let code = result.map_or_else(|refused| refused.code.code(), |()| 0);
            topics.entry(topic.clone()).or_default().insert(index, code);
        }
        yield_if_needed().await;
    }

    let markers = producers.into_iter().map(|(id, topics)| {
        let topics = topics.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, code)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(id.into())
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
