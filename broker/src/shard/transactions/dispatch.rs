//! A coordinator's markers, as WriteTxnMarkers takes them to another node.
//!
//! A marker's tag holds its mandate: the topic ID and the index of the coordinator's partition, and the
//! round. A topic's holds the election of each partition's leader.

use bytes::{Buf, BufMut};
use doppel_runtime::{LeaderEpoch, PartitionId, TopicId};
use doppel_storage::batch::Marker;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use kafka_protocol::protocol::StrBytes;

use super::courier::{Parcel, TAG, Tags, tagged};
use super::leaders::Led;
use super::mandate::Mandate;
use super::markers::Warrant;

/// The partitions keep their order.
pub(super) fn on_the_wire(
    marker: Marker,
    mandate: Mandate,
    targets: &[(&str, Led)],
) -> WritableTxnMarker {
    let topics = targets.chunk_by(|a, b| a.0 == b.0).map(|targets| {
        let leds = targets.iter().map(|(_, led)| led);
        let elections = leds.clone().flat_map(|led| led.elected_in.0.to_be_bytes());
        WritableTxnMarkerTopic::default()
            .with_name(StrBytes::from_string(targets[0].0.to_owned()).into())
            .with_partition_indexes(leds.map(|led| led.partition.index).collect())
            .with_unknown_tagged_fields(tagged(Vec::from_iter(elections)))
    });
    let mut tag = mandate.coordinator.topic.0.as_bytes().to_vec();
    tag.put_i32(mandate.coordinator.index);
    tag.put_u32(mandate.round);
    WritableTxnMarker::default()
        .with_producer_id(marker.producer_id.0.into())
        .with_producer_epoch(marker.producer_epoch)
        .with_transaction_result(marker.committed)
        .with_coordinator_epoch(mandate.epoch.0)
        .with_topics(topics.collect())
        .with_unknown_tagged_fields(tagged(tag))
}

impl Warrant {
    /// For the partition at `place` in one of a marker's topics.
    pub(crate) fn read(
        marker: &WritableTxnMarker,
        topic: &WritableTxnMarkerTopic,
        place: usize,
    ) -> Option<Self> {
        let (&log, mut rest) = marker
            .unknown_tagged_fields
            .get(&TAG)?
            .split_first_chunk::<16>()?;
        let mandate = Mandate {
            coordinator: PartitionId {
                topic: TopicId::from(log),
                index: rest.try_get_i32().ok()?,
            },
            epoch: LeaderEpoch(marker.coordinator_epoch),
            round: rest.try_get_u32().ok()?,
        };
        let mut election = topic.unknown_tagged_fields.get(&TAG)?.get(4 * place..)?;
        let elected_in = LeaderEpoch(election.try_get_i32().ok()?);
        Some(Self {
            mandate,
            elected_in,
        })
    }
}

impl Parcel for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;
    /// For each partition.
    type Answer = Vec<Option<ResponseError>>;
    const VERSION: i16 = 1;

    fn partitions(&self) -> usize {
        self.topics
            .iter()
            .map(|it| it.partition_indexes.len())
            .sum()
    }

    fn pack(parcels: Vec<Self>, tags: Tags) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest::default()
            .with_markers(parcels)
            .with_unknown_tagged_fields(tags)
    }

    fn unpack(response: WriteTxnMarkersResponse) -> Vec<Self::Answer> {
        let answers = response.markers.iter().map(|marker| {
            let partitions = marker.topics.iter().flat_map(|topic| &topic.partitions);
            Vec::from_iter(partitions.map(|it| ResponseError::try_from_code(it.error_code)))
        });
        answers.collect()
    }
}
