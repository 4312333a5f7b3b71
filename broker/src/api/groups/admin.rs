//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::HashSet;
use std::sync::Arc;

use doppel_coordinator::group::{Allowance, Filter, GroupCoordinator};
use kafka_protocol::ResponseError::{self, GroupIdNotFound, InvalidRequest};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{ask_each, describe_each};
use crate::api::Caller;
use crate::shard::hosting::Intent;

/// All that can be done to a group: read, delete, describe, and describe and alter its settings.
pub(in crate::api) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// Those of this node. v4 adds states, and v5 types.
pub(super) async fn list(
    Caller { shard, .. }: Caller<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let filter = Arc::new(Filter::of(&request));
    let list = move |groups: &mut GroupCoordinator, allowance: &mut Allowance, _| {
        groups.list(&filter, allowance)
    };
    match shard.list_coordinated(Allowance::default(), list).await {
        Ok(groups) => ListGroupsResponse::default().with_groups(groups),
        Err(code) => ListGroupsResponse::default().with_error_code(code.code()),
    }
}

/// Before v6 a group that is not found is only called dead.
pub(super) async fn describe_classic(
    Caller { shard, version, .. }: Caller<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let ids: Arc<[GroupId]> = request.groups.into();
    let answers = ask_each(
        shard,
        Intent::Any,
        &ids,
        |id| id,
        |groups, id, allowance| groups.describe_classic(id, allowance),
    );
    let groups = ids.iter().zip(answers.await).map(|(id, answer)| {
        let mut group = answer.unwrap_or_else(|code| {
            let mut group = describe_groups_response::DescribedGroup::default();
            group.group_id = id.clone();
            if code == GroupIdNotFound {
                group.group_state = "Dead".into();
            }
            if code != GroupIdNotFound || version >= 6 {
                group.error_code = code.code();
            }
            let missing = "no group has this ID, or it is not of the classic protocol";
            group.with_error_message(explain(code, missing).filter(|_| version >= 6))
        });
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        group
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(super) async fn describe_consumer(
    Caller { shard, .. }: Caller<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let answers = describe_each(shard, request.group_ids, |groups, id, allowance| {
        groups.describe_consumer(id, allowance)
    });
    let groups = (answers.await.into_iter()).map(|(id, answer)| match answer {
        Ok(group) if request.include_authorized_operations => {
            group.with_authorized_operations(GROUP_OPERATIONS)
        }
        Ok(group) => group,
        Err(code) => consumer_group_describe_response::DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(code.code())
            .with_error_message(explain(
                code,
                "no group has this ID, or it is not of the consumer protocol",
            )),
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub(super) async fn delete(
    Caller { shard, .. }: Caller<'_>,
    mut request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let mut seen = HashSet::new();
    request.groups_names.retain(|id| seen.insert(id.clone()));
    let ids: Arc<[GroupId]> = request.groups_names.into();
    let answers = ask_each(
        shard,
        Intent::Write,
        &ids,
        |id| id,
        |groups, id, _| groups.delete(id),
    );
    let results = ids.iter().zip(answers.await).map(|(id, answer)| {
        DeletableGroupResult::default()
            .with_group_id(id.clone())
            .with_error_code(answer.err().map_or(0, |code| code.code()))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

pub(in crate::api) fn explain(code: ResponseError, missing: &'static str) -> Option<StrBytes> {
    match code {
        GroupIdNotFound => Some(missing.into()),
        InvalidRequest => {
            Some("the response is at its limit; describe fewer groups at once".into())
        }
        _ => None,
    }
}
