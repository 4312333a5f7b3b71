//! ShareGroupHeartbeat and ShareGroupDescribe.

use std::sync::Arc;

use kafka_protocol::ResponseError::InvalidGroupId;
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    GroupId, ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};

use super::check_level;
use crate::api::groups::{GROUP_OPERATIONS, ask, ask_each, client, explain};
use crate::api::{Caller, message};
use crate::shard::hosting::Intent;

pub(super) async fn heartbeat(
    caller: Caller<'_>,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let refusal = ShareGroupHeartbeatResponse::default();
    if let Err(refused) = check_level(caller.shard) {
        return (refusal.with_error_code(refused.code.code())).with_error_message(message(refused));
    }
    let (group, client) = (request.group_id.clone(), client(caller));
    let response = ask(caller.shard, group, Intent::Any, move |groups, now_ms| {
        groups.share_heartbeat(&request, &client, now_ms)
    });
    (response.await).unwrap_or_else(|code| refusal.with_error_code(code.code()))
}

/// Below `share.version` 1 there is none to find.
pub(super) async fn describe(
    Caller { shard, .. }: Caller<'_>,
    mut request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    // Kafka refuses the empty IDs first.
    request.group_ids.sort_by_key(|id| !id.is_empty());
    let ids: Arc<[GroupId]> = request.group_ids.into();
    let answers = ask_each(
        shard,
        Intent::Any,
        &ids,
        |id| id,
        |groups, id, allowance| match id.is_empty() {
            true => Err(InvalidGroupId),
            false => groups.describe_share(id, allowance),
        },
    );
    let groups = ids
        .iter()
        .zip(answers.await)
        .map(|(id, answer)| match answer {
            Ok(group) if request.include_authorized_operations => {
                group.with_authorized_operations(GROUP_OPERATIONS)
            }
            Ok(group) => group,
            Err(code) => DescribedGroup::default()
                .with_group_id(id.clone())
                .with_error_code(code.code())
                .with_error_message(explain(code, "no share group has this ID")),
        });
    ShareGroupDescribeResponse::default().with_groups(groups.collect())
}
