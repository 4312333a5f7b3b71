//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use doppel_cluster::acl_host;
use doppel_coordinator::group::Client;
use doppel_runtime::across_threads;
use futures::channel::oneshot::Receiver;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::ask;
use crate::api::Caller;
use crate::shard::hosting::Intent;

/// v4 has a new member fetch its ID first, v5 adds static members, and v7 makes the protocol's name
/// nullable.
pub(super) async fn join(caller: Caller<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group, client) = (request.group_id.clone(), client(caller));
    let parked = ask(caller.shard, group, Intent::Write, move |groups, now_ms| {
        groups.join(&request, &client, now_ms)
    });
    let mut response = wait(parked.await)
        .await
        .unwrap_or_else(|code| JoinGroupResponse::default().with_error_code(code.code()));
    let name = response.protocol_name.take().unwrap_or_default();
    response.protocol_name = Some(name).filter(|name| caller.version < 7 || !name.is_empty());
    response
}

pub(super) async fn sync(caller: Caller<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let (group, version) = (request.group_id.clone(), caller.version);
    let parked = ask(caller.shard, group, Intent::Write, move |groups, now_ms| {
        groups.sync(&request, version, now_ms)
    });
    let response = wait(parked.await).await;
    response.unwrap_or_else(|code| SyncGroupResponse::default().with_error_code(code.code()))
}

pub(super) async fn heartbeat(caller: Caller<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let group = request.group_id.clone();
    let response = ask(caller.shard, group, Intent::Any, move |groups, now_ms| {
        groups.heartbeat(&request, now_ms)
    });
    let response = response.await;
    response.unwrap_or_else(|code| HeartbeatResponse::default().with_error_code(code.code()))
}

/// Before v3 a request names one member, and the response has one code.
pub(super) async fn leave(caller: Caller<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leavers = match caller.version {
        3.. => request.members,
        _ => vec![MemberIdentity::default().with_member_id(request.member_id)],
    };
    let group = request.group_id.clone();
    let response = ask(caller.shard, group, Intent::Write, move |groups, now_ms| {
        groups.leave(&request.group_id, &leavers, now_ms)
    });
    let mut response = response
        .await
        .unwrap_or_else(|code| LeaveGroupResponse::default().with_error_code(code.code()));
    if caller.version < 3
        && let Some(member) = response.members.pop()
    {
        response.error_code = member.error_code;
    }
    response
}

/// v1 adds regular expressions, and has the client choose its member ID.
pub(super) async fn consumer_heartbeat(
    caller: Caller<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (group, client) = (request.group_id.clone(), client(caller));
    let response = ask(caller.shard, group, Intent::Any, move |groups, now_ms| {
        groups.consumer_heartbeat(&request, &client, now_ms)
    });
    let refuse = |code: ResponseError| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(code.code())
    };
    response.await.unwrap_or_else(refuse)
}

/// Waits on the connection's shard, so that the coordinator's partition is free to move. If it
/// does, or another node takes the lead, the client is sent to look for it.
async fn wait<R>(parked: Result<Receiver<R>, ResponseError>) -> Result<R, ResponseError> {
    let response = across_threads(parked?).await;
    response.map_err(|_| ResponseError::NotCoordinator)
}

/// Tools show the host as Java prints an address.
pub(in crate::api) fn client(caller: Caller<'_>) -> Client {
    Client {
        id: caller.client_id.to_owned(),
        host: format!("/{}", acl_host(caller.access.host)),
        rights: caller.access.rights.clone(),
        version: caller.version,
    }
}
