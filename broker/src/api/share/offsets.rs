//! DescribeShareGroupOffsets, whose v1 adds the lag, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::sync::Arc;

use doppel_coordinator::group::GroupCoordinator;
use doppel_net::share::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, GroupOffsets, GroupQuery,
    PartitionOffset, TopicOffsets,
};
use doppel_replica::Refused;
use doppel_runtime::PartitionId;
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, InvalidCommitOffsetSize, InvalidGroupId, NonEmptyGroup,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, GroupId,
};

use super::lag::high_watermarks;
use super::{check_level, error_fields};
use crate::api::groups::{ask, ask_each, explain};
use crate::api::{Caller, text};
use crate::shard::Shard;
use crate::shard::hosting::Intent;

/// A partition whose leader does not answer has its start offset, and no lag.
pub(super) async fn describe(
    Caller { shard, version, .. }: Caller<'_>,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let asked: Arc<[GroupQuery]> = request.groups.into();
    let answers = ask_each(
        shard,
        Intent::Any,
        &asked,
        |it| &it.group_id,
        |groups, query, allowance| {
            let topics = query
                .topics
                .as_ref()
                .map(|topics| topics.iter().map(|it| (&*it.name, &*it.partitions)));
            groups.start_offsets(&query.group_id, topics, allowance)
        },
    );
    let (answers, image) = (answers.await, shard.image());
    let id_of = |name: &str| image.topic(name).map(|it| it.id).unwrap_or_default();
    let started = answers
        .iter()
        .flatten()
        .flatten()
        .flat_map(|(name, starts)| {
            let (topic, starts) = (id_of(name), starts.iter().filter(|it| it.1.is_some()));
            starts.map(move |&(index, _)| PartitionId { topic, index })
        });
    let ends = high_watermarks(shard, started.filter(|_| version >= 1).collect()).await;

    let groups = asked.iter().zip(answers).map(|(query, answer)| {
        let code = answer.as_ref().err().copied();
        let topics = answer.into_iter().flatten().map(|(name, starts)| {
            let topic = id_of(&name);
            let partitions = starts.into_iter().map(|(index, start)| {
                let (id, mut it) = (PartitionId { topic, index }, PartitionOffset::default());
                it.index = index;
                if let Some(start) = start {
                    it.start_offset = start.offset.0;
                    it.leader_epoch = image.partition(id).map_or(0, |it| it.leader_epoch.0);
                    it.lag = ends
                        .get(&id)
                        .map_or(-1, |&end| (end - (start.offset + start.done)).max(0));
                }
                it
            });
            TopicOffsets {
                partitions: partitions.collect(),
                name: text(name),
                id: topic,
            }
        });
        GroupOffsets {
            group_id: query.group_id.clone(),
            topics: topics.collect(),
            error_code: code.map_or(0, |it| it.code()),
            error_message: code.and_then(|code| explain(code, "")),
        }
    });
    DescribeShareGroupOffsetsResponse {
        throttle_time_ms: 0,
        groups: groups.collect(),
    }
}

pub(super) async fn alter(
    caller: Caller<'_>,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let group = request.group_id.clone();
    let altered = change(caller.shard, group, move |groups, now_ms| {
        groups.alter_start_offsets(&request, now_ms)
    });
    let (altered, mut response) = (altered.await, AlterShareGroupOffsetsResponse::default());
    (response.error_code, response.error_message) = error_fields(altered.as_ref().err());
    response.with_responses(altered.unwrap_or_default())
}

pub(super) async fn delete(
    caller: Caller<'_>,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let group = request.group_id.clone();
    let deleted = change(caller.shard, group, move |groups, _| {
        groups.delete_start_offsets(&request)
    });
    let (deleted, mut response) = (deleted.await, DeleteShareGroupOffsetsResponse::default());
    (response.error_code, response.error_message) = error_fields(deleted.as_ref().err());
    response.with_responses(deleted.unwrap_or_default())
}

async fn change<R: Send + 'static>(
    shard: &Shard,
    group: GroupId,
    step: impl FnOnce(&mut GroupCoordinator, i64) -> Result<R, ResponseError> + Send + 'static,
) -> Result<R, Refused> {
    check_level(shard)?;
    ask(shard, group, Intent::Write, step)
        .await
        .flatten()
        .map_err(|code| {
            let cause = match code {
                InvalidGroupId => "the group ID is empty",
                GroupIdNotFound => "no group has this ID, or it is not a share group",
                NonEmptyGroup => "the group has members; stop its consumers first",
                InvalidCommitOffsetSize => {
                    "the request or its coordinator is at its limit of memory; see docs/groups.md"
                }
                _ => "the group's coordinator is not available here; find it, and try again",
            };
            Refused::new(code, cause)
        })
}
