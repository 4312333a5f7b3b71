//! ListOffsets, v1 to v10. v2 adds the isolation level, v4 leader epochs, v7 the largest
//! timestamp, v8 the earliest local offset, and v9 the latest tiered one.

use std::collections::HashMap;

use doppel_replica::{Asker, OffsetQuery, Refused};
use doppel_runtime::{LeaderEpoch, yield_if_needed};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::lookup::{DEBUGGING_REPLICA, isolation, partition_named};
use crate::api::Caller;

/// Earlier clients do not know `OFFSET_NOT_AVAILABLE`.
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

fn query(timestamp: i64, version: i16) -> Result<OffsetQuery, Refused> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::Time(timestamp)),
        (-1, _) => Ok(OffsetQuery::Latest),
        (-2, _) | (-4, 8..) => Ok(OffsetQuery::Earliest),
        (-3, 7..) => Ok(OffsetQuery::LargestTimestamp),
        (-5, 9..) => Ok(OffsetQuery::Tiered),
        _ => Err(Refused::new(
            ResponseError::UnsupportedVersion,
            "this version has no such timestamp",
        )),
    }
}

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let image = shard.image();
    let asker = match request.replica_id.0 {
        DEBUGGING_REPLICA => Asker::Debugger,
        _ => Asker::Client(isolation(request.isolation_level)),
    };
    let asked = || {
        let topics = request.topics.iter();
        topics.flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| (topic.name.as_str(), partition))
        })
    };
    let mut counts: HashMap<(&str, i32), usize> = HashMap::new();
    for (topic, partition) in asked() {
        *counts
            .entry((topic, partition.partition_index))
            .or_default() += 1;
    }
    let queries = asked().map(|(topic, partition)| {
        if counts[&(topic, partition.partition_index)] > 1 {
            return Err(Refused::new(
                ResponseError::InvalidRequest,
                "the request names the partition twice",
            ));
        }
        let query = (
            query(partition.timestamp, version)?,
            LeaderEpoch(partition.current_leader_epoch),
        );
        Ok((
            partition_named(&image, topic, partition.partition_index)?,
            query,
        ))
    });
    // One at a time on each shard, since a look-up by time decompresses a batch.
    let found = shard
        .node
        .scatter(queries.collect(), async move |shard, queries| {
            let mut found = Vec::new();
            for (id, (query, epoch)) in queries {
                found.push(
                    async { shard.replica(id)?.list_offset(query, asker, epoch).await }.await,
                );
                yield_if_needed().await;
            }
            found
        });
    let mut found = found.await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(found.by_ref())
            .map(|(asked, found)| {
                let response = ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index);
                match found {
                    Ok(Some(found)) => response
                        .with_offset(found.offset.0)
                        .with_timestamp(found.timestamp)
                        .with_leader_epoch(if version >= 4 {
                            found.leader_epoch.0
                        } else {
                            -1
                        }),
                    Ok(None) => response,
                    Err(refused)
                        if refused.code == ResponseError::OffsetNotAvailable
                            && version < FIRST_WITH_OFFSET_NOT_AVAILABLE =>
                    {
                        response.with_error_code(ResponseError::LeaderNotAvailable.code())
                    }
                    Err(refused) => response.with_error_code(refused.code.code()),
                }
            });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}
