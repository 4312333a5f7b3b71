//! AddOffsetsToTxn, v0 to v4. v2 adds `PRODUCER_FENCED`.

use doppel_cluster::OFFSETS_TOPIC;
use doppel_coordinator::partition_for;
use doppel_coordinator::transaction::{Partitions, Version};
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{error_code, producer};
use crate::api::Caller;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    // A producer looks for the group's coordinator, and so creates its topic, only after this.
    let count = match shard.image().topic(OFFSETS_TOPIC) {
        Some(topic) => topic.partitions.len(),
        None => shard.node.settings.groups.topic_partitions,
    };
    let index = partition_for(&request.group_id, count);
    let partitions = Partitions::from([(OFFSETS_TOPIC.to_owned(), [index].into())]);
    let producer = producer(request.producer_id, request.producer_epoch);
    let added = shard.transact(&request.transactional_id, move |coordinator, id, now_ms| {
        coordinator.add_partitions(id, producer, &partitions, Version::Classic, now_ms)
    });
    AddOffsetsToTxnResponse::default()
        .with_error_code(error_code(added.await.flatten(), version >= 2))
}
