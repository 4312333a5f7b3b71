//! The requests of the classic protocol, each led to the kind of group that it meets.

use futures::channel::oneshot::{self, Receiver};
use kafka_protocol::ResponseError::{
    self, GroupMaxSizeReached, InconsistentGroupProtocol, InvalidGroupId, UnknownMemberId,
};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::GroupCoordinator;
use super::classic::{ClassicGroup, Joining};
use super::context::Client;
use super::membership::Membership;

impl GroupCoordinator {
    /// The response comes as an [`super::Answer`], of this step or a later one. If the coordinator
    /// is dropped first, the receiver is cancelled.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        client: &Client,
        now_ms: i64,
    ) -> Receiver<JoinGroupResponse> {
        self.cx.now_ms = now_ms;
        let (reply, response) = oneshot::channel();
        self.visit(&request.group_id, |group, cx| {
            let joining = match Joining::read(request, client, cx) {
                Ok(joining) => joining,
                Err(code) => return cx.refuse_join(reply, code, &request.member_id),
            };
            let membership = &mut group.membership;
            if let Membership::Classic(classic) = membership {
                classic.join(joining, reply, cx);
            } else if membership.is_share() {
                cx.refuse_join(reply, InconsistentGroupProtocol, "");
            } else if !membership.is_empty() {
                membership.join_consumer_group(joining, reply, cx);
            } else if !joining.id.is_empty() {
                cx.refuse_join(reply, UnknownMemberId, joining.id);
            } else if !cx.has_room(0, 0, joining.member.bytes()) {
                cx.refuse_join(reply, GroupMaxSizeReached, "");
            } else {
                membership.dissolve(cx);
                let mut classic = ClassicGroup::new(cx);
                classic.store(cx);
                classic.join(joining, reply, cx);
                *membership = classic.into();
            }
        });
        response
    }

    /// The response comes like that of [`Self::join`].
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        version: i16,
        now_ms: i64,
    ) -> Receiver<SyncGroupResponse> {
        self.cx.now_ms = now_ms;
        let (reply, response) = oneshot::channel();
        let names_protocol = request.protocol_type.is_some() && request.protocol_name.is_some();
        self.visit(&request.group_id, |group, cx| match &mut group.membership {
            _ if version >= 5 && !names_protocol => {
                cx.refuse_sync(reply, InconsistentGroupProtocol);
            }
            _ if cx.group.is_empty() => cx.refuse_sync(reply, InvalidGroupId),
            Membership::Absent | Membership::Share(_) => cx.refuse_sync(reply, UnknownMemberId),
            Membership::Classic(classic) => classic.sync(request, reply, cx),
            Membership::Consumer(consumer) => match consumer.classic_sync(request, cx) {
                Ok(response) => cx.answer_sync(reply, response),
                Err(code) => cx.refuse_sync(reply, code),
            },
        });
        response
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, now_ms: i64) -> HeartbeatResponse {
        self.cx.now_ms = now_ms;
        let outcome = self.visit(&request.group_id, |group, cx| match &group.membership {
            _ if cx.group.is_empty() => Err(InvalidGroupId),
            Membership::Absent | Membership::Share(_) => Err(UnknownMemberId),
            Membership::Classic(classic) => classic.heartbeat(request, cx),
            Membership::Consumer(consumer) => consumer.classic_heartbeat(request, cx),
        });
        HeartbeatResponse::default().with_error_code(code_of(outcome))
    }

    pub fn leave(
        &mut self,
        group: &str,
        leavers: &[MemberIdentity],
        now_ms: i64,
    ) -> LeaveGroupResponse {
        if group.is_empty() {
            return LeaveGroupResponse::default().with_error_code(InvalidGroupId.code());
        }
        self.cx.now_ms = now_ms;
        let outcomes = self.visit(group, |group, cx| match &mut group.membership {
            Membership::Absent | Membership::Share(_) => vec![Err(UnknownMemberId); leavers.len()],
            Membership::Classic(classic) => classic.leave(leavers, cx),
            Membership::Consumer(consumer) => {
                let found = Vec::from_iter(leavers.iter().map(|it| consumer.leaver(it)));
                let ids = Vec::from_iter(found.iter().flatten().cloned());
                group.membership.fence(&ids, cx);
                found.into_iter().map(|it| it.map(drop)).collect()
            }
        });
        let members = leavers.iter().zip(outcomes).map(|(leaver, outcome)| {
            MemberResponse::default()
                .with_member_id(leaver.member_id.clone())
                .with_group_instance_id(leaver.group_instance_id.clone())
                .with_error_code(code_of(outcome))
        });
        LeaveGroupResponse::default().with_members(members.collect())
    }
}

pub(super) fn code_of(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |code| code.code())
}
