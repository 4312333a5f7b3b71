//! ShareGroupHeartbeat and ShareGroupDescribe.

use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};

use super::check_level;
use crate::api::groups::{GROUP_OPERATIONS, ask, client, describe_each, explain};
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
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let answers = describe_each(shard, request.group_ids, |groups, id, allowance| {
        groups.describe_share(id, allowance)
    });
    let groups = (answers.await.into_iter()).map(|(id, answer)| match answer {
        Ok(group) if request.include_authorized_operations => {
            group.with_authorized_operations(GROUP_OPERATIONS)
        }
        Ok(group) => group,
        Err(code) => DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(code.code())
            .with_error_message(explain(code, "no share group has this ID")),
    });
    ShareGroupDescribeResponse::default().with_groups(groups.collect())
}
