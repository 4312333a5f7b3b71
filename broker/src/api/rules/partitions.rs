//! The rules of the APIs that look into partitions, or cut them.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::Operation::{ClusterAction, Delete, Describe, Read};
use doppel_cluster::check_topic_name;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Resource::{Cluster, Topic};

rule!(ListOffsetsRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.topics, |it| {
        access.check(Describe, Topic(&it.name))
    })
    .await;
    let mut response = answer(request).await;
    let refusals = withheld.into_iter().map(|(topic, refused)| {
        let partitions = topic.partitions.iter().map(|it| {
            ListOffsetsPartitionResponse::default()
                .with_partition_index(it.partition_index)
                .with_error_code(refused.code.code())
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    response.topics.extend(refusals);
    response
});

rule!(
    OffsetForLeaderEpochRequest,
    |access, mut request, answer| {
        if access.allows(ClusterAction, Cluster) {
            return answer(request).await;
        }
        let withheld = withhold(&mut request.topics, |it| {
            access.check(Describe, Topic(&it.topic))
        })
        .await;
        let mut response = answer(request).await;
        let refusals = withheld.into_iter().map(|(topic, refused)| {
            let partitions = topic.partitions.iter().map(|it| {
                EpochEndOffset::default()
                    .with_partition(it.partition)
                    .with_error_code(refused.code.code())
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        response.topics.extend(refusals);
        response
    }
);

rule!(DeleteRecordsRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.topics, |it| {
        access.check(Delete, Topic(&it.name))
    })
    .await;
    let mut response = answer(request).await;
    let mut distinct: BTreeMap<_, BTreeSet<i32>> = BTreeMap::new();
    for (topic, _) in withheld
        .into_iter()
        .filter(|it| !it.0.partitions.is_empty())
    {
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        distinct.entry(topic.name).or_default().extend(indexes);
    }
    let refusals = distinct.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(-1)
                .with_error_code(TopicAuthorizationFailed.code())
        });
        DeleteRecordsTopicResult::default()
            .with_name(name)
            .with_partitions(partitions.collect())
    });
    response.topics.extend(refusals);
    response
});

rule!(DescribeProducersRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.topics, |it| match check_topic_name(&it.name) {
        Ok(()) => access.check(Read, Topic(&it.name)),
        Err(_) => Ok(()),
    })
    .await;
    let mut response = answer(request).await;
    let refusals = withheld.into_iter().map(|(topic, refused)| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(refused.code.code())
        });
        TopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    response.topics.extend(refusals);
    response
});
