//! SyncGroup, Heartbeat and LeaveGroup.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError::{
    self, InconsistentGroupProtocol, RebalanceInProgress, UnknownMemberId, UnknownServerError,
};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, State};
use crate::group::context::{Context, Id, text};
use crate::group::timers::Timer;

impl ClassicGroup {
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        reply: Sender<SyncGroupResponse>,
        cx: &mut Context,
    ) {
        let id = match self.check_sync(request) {
            Ok(id) => id,
            Err(code) => return cx.refuse_sync(reply, code),
        };
        self.pending_syncs.remove(&id);
        if self.pending_syncs.is_empty() {
            cx.cancel(Timer::Syncs);
        }
        if self.state == State::Stable {
            return cx.answer_sync(reply, self.synced(&id));
        }
        if let Some(earlier) = self.members.update(&id, |it| it.syncing.replace(reply)) {
            cx.refuse_sync(earlier, RebalanceInProgress);
        }
        if self.is_leader(&id) {
            self.hand_out(request, cx);
        }
    }

    pub fn heartbeat(
        &self,
        request: &HeartbeatRequest,
        cx: &mut Context,
    ) -> Result<(), ResponseError> {
        let instance_id = request.group_instance_id.as_deref();
        let id = self.identify(&request.member_id, instance_id, request.generation_id)?;
        self.renew_session(&id, cx);
        match self.state {
            State::PreparingRebalance => Err(RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn leave(
        &mut self,
        leavers: &[MemberIdentity],
        cx: &mut Context,
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |leaver: &MemberIdentity| {
            let id = match (&*leaver.member_id, leaver.group_instance_id.as_deref()) {
                ("", Some(instance_id)) => {
                    let found = self.members.with_instance(instance_id);
                    found.ok_or(UnknownMemberId)?.clone()
                }
                (id, _) if self.pending_joins.contains(id) => id.into(),
                (id, instance_id) => self.members.identify(id, instance_id)?,
            };
            self.remove(&id, cx);
            Ok(())
        };
        let outcomes = Vec::from_iter(leavers.iter().map(leave));
        if outcomes.iter().any(Result::is_ok) && !self.is_empty() {
            self.rebalance(cx);
        }
        outcomes
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<Id, ResponseError> {
        let instance_id = request.group_instance_id.as_deref();
        let id = self.identify(&request.member_id, instance_id, request.generation_id)?;
        let differs = |asked: Option<&str>, own: &Option<Id>| {
            asked.zip(own.as_deref()).is_some_and(|(a, b)| a != b)
        };
        if differs(request.protocol_type.as_deref(), &self.protocol_type)
            || differs(request.protocol_name.as_deref(), &self.protocol)
        {
            return Err(InconsistentGroupProtocol);
        }
        match self.state {
            State::PreparingRebalance => Err(RebalanceInProgress),
            _ => Ok(id),
        }
    }

    fn hand_out(&mut self, request: &SyncGroupRequest, cx: &mut Context) {
        let given = request.assignments.iter();
        let given = given.map(|it| (it.member_id.as_str(), &it.assignment[..]));
        let given = BTreeMap::from_iter(given.filter(|(id, _)| self.members.get(id).is_some()));
        let old_bytes = self.members.iter().map(|(_, it)| it.assignment.len()).sum();
        let new_bytes = given.values().map(|it| it.len()).sum();
        if !cx.has_room(self.bytes(), old_bytes, new_bytes) {
            tracing::warn!(
                "group {:?} has no room for assignments of {new_bytes} bytes; see docs/groups.md",
                cx.group
            );
            // It is also what Kafka says of a group that is too large to store.
            self.abandon_syncs(UnknownServerError, cx);
            return self.rebalance(cx);
        }
        self.enter(State::Stable, cx);
        for id in self.members.ids() {
            let reply = self.members.update(&id, |member| {
                member.assignment = Bytes::copy_from_slice(given.get(&*id).unwrap_or(&&[][..]));
                member.syncing.take()
            });
            if let Some(reply) = reply {
                cx.answer_sync(reply, self.synced(&id));
                self.renew_session(&id, cx);
            }
        }
        self.store(cx);
    }

    fn synced(&self, id: &str) -> SyncGroupResponse {
        let member = self.members.get(id).expect("it is a member");
        SyncGroupResponse::default()
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_assignment(member.assignment.clone())
    }
}
