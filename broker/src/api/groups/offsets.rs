//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::sync::Arc;

use doppel_runtime::limits::MESSAGE_ELEMENTS;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse,
};

use super::{ask, ask_each};
use crate::api::Caller;
use crate::shard::hosting::Intent;

/// v5 drops the retention time, v6 adds leader epochs, and v9 is for the consumer protocol too.
pub(super) async fn commit(
    caller: Caller<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let (request, version) = (Arc::new(request), caller.version);
    let (group, asked) = (request.group_id.clone(), request.clone());
    let response = ask(caller.shard, group, Intent::Write, move |groups, now_ms| {
        groups.commit(&asked, version, now_ms)
    });
    response.await.unwrap_or_else(|code| {
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|partition| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code.code())
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    })
}

/// v2 can ask for all topics and has a code for the group, v7 can wait out transactions, v8 asks
/// about many groups, and v9 names the member.
pub(super) async fn fetch(caller: Caller<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let require_stable = request.require_stable;
    let asked: Arc<[OffsetFetchRequestGroup]> = match caller.version {
        8.. => request.groups.into(),
        _ => [as_one_group(request)].into(),
    };
    let mut answers = ask_each(
        caller.shard,
        Intent::Any,
        &asked,
        |group| &group.group_id,
        move |groups, group, allowance| groups.fetch_offsets(group, require_stable, allowance),
    )
    .await;
    let response = OffsetFetchResponse::default();
    if caller.version < 8 {
        return match answers.remove(0) {
            Ok(topics) => response.with_topics(topics.into_iter().map(as_old_topic).collect()),
            Err(code) if caller.version >= 2 => response.with_error_code(code.code()),
            Err(code) => response.with_topics(refuse_partitions(&asked[0], code)),
        };
    }
    let groups = asked.iter().zip(answers).map(|(asked, answer)| {
        let group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id.clone());
        match answer {
            Ok(topics) => group.with_topics(topics),
            Err(code) => group.with_error_code(code.code()),
        }
    });
    response.with_groups(groups.collect())
}

pub(super) async fn delete(
    caller: Caller<'_>,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let group = request.group_id.clone();
    let response = ask(caller.shard, group, Intent::Write, move |groups, _| {
        groups.delete_offsets(&request)
    });
    let response = response.await;
    response.unwrap_or_else(|code| OffsetDeleteResponse::default().with_error_code(code.code()))
}

fn as_one_group(request: OffsetFetchRequest) -> OffsetFetchRequestGroup {
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics)
}

fn as_old_topic(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}

fn refuse_partitions(
    asked: &OffsetFetchRequestGroup,
    code: ResponseError,
) -> Vec<OffsetFetchResponseTopic> {
    let mut left = MESSAGE_ELEMENTS;
    let topics = asked.topics.iter().flatten().map(|topic| {
        let partitions = topic.partition_indexes.iter().take(left).map(|&index| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(index)
                .with_committed_offset(-1)
                .with_error_code(code.code())
        });
        left -= partitions.len();
        OffsetFetchResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}
