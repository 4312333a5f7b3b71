//! OffsetForLeaderEpoch, v2 to v4. v3 adds the replica ID, which changes nothing here.

use doppel_runtime::LeaderEpoch;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::lookup::partition_named;
use crate::api::Caller;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let image = &shard.image();
    let asked = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(move |partition| {
            let epochs = (
                LeaderEpoch(partition.leader_epoch),
                LeaderEpoch(partition.current_leader_epoch),
            );
            Ok((
                partition_named(image, &topic.topic, partition.partition)?,
                epochs,
            ))
        })
    });
    let ends = shard
        .node
        .on_partitions(asked.collect(), async |partition, (epoch, believed)| {
            partition.epoch_end(epoch, believed)
        });
    let mut ends = ends.await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(ends.by_ref())
            .map(|(asked, end)| {
                let response = EpochEndOffset::default().with_partition(asked.partition);
                match end {
                    Ok(Some((epoch, end))) => {
                        response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                    }
                    Ok(None) => response,
                    Err(refused) => response.with_error_code(refused.code.code()),
                }
            });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
