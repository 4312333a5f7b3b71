//! Members that speak the classic protocol inside a consumer group.
//!
//! Each rebalances alone. Its generation is its epoch, JoinGroup takes its next step, SyncGroup
//! tells it the result, and a heartbeat sends it back to JoinGroup while it has steps to take.

use std::rc::Rc;

use kafka_protocol::ResponseError::{
    self, IllegalGeneration, InconsistentGroupProtocol, MemberIdRequired, RebalanceInProgress,
    UnknownMemberId, UnknownServerError,
};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::arrival::new_member_id;
use super::{Arrival, ClassicTerms, ConsumerGroup, Progress, Refusal};
use crate::group::assignor::Assignment;
use crate::group::classic::Joining;
use crate::group::context::{Context, Id, text};
use crate::group::embedded::{self, CONSUMER, EmbeddedSubscription};
use crate::group::timers::Timer;

impl ConsumerGroup {
    /// Gives the member with the partitions that it owns, or else the code with a member ID.
    pub fn read_join(
        &self,
        joining: Joining,
        cx: &mut Context,
    ) -> Result<(Arrival, Assignment), (ResponseError, Id)> {
        let refuse = |code| (code, Id::default());
        let refused = |Refusal(code, _)| refuse(code);
        self.check_place(joining.id, cx).map_err(refused)?;
        let (offered, classic) = (&self.members.classic_protocols, self.members.classic);
        let mut protocols = joining.member.protocols.iter();
        if joining.protocol_type != CONSUMER
            || !protocols.any(|it| offered.count(&it.name) == classic)
        {
            return Err(refuse(InconsistentGroupProtocol));
        }
        if joining.must_fetch_id() {
            return Err((MemberIdRequired, new_member_id(cx)));
        }
        let (id, member) = (joining.id, joining.member);
        let is_joining = id.is_empty() || member.instance_id.is_none();
        let found = self.find(id, member.instance_id.as_deref(), is_joining, cx);
        let mut arrival = found.map_err(refused)?;
        let embedded = EmbeddedSubscription::read(&member.protocols[0].metadata, &cx.image);
        let embedded = embedded.map_err(|_| refuse(UnknownServerError))?;

        let new = &mut arrival.subscription;
        new.instance_id = member.instance_id.or(new.instance_id.take());
        new.rack = embedded.rack.or(new.rack.take());
        if member.rebalance_timeout_ms != -1 {
            new.rebalance_timeout_ms = member.rebalance_timeout_ms;
        }
        (new.topics, new.regex) = (Rc::new(embedded.topics), None);
        (new.client_id, new.client_host) = (member.client_id, member.client_host);
        new.classic = Some(ClassicTerms {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.into(),
        });
        self.check_subscription(&arrival, cx).map_err(refused)?;
        Ok((arrival, embedded.owned))
    }

    /// Nobody is the leader, since the coordinator assigns.
    pub fn joined(&self, id: &Id, cx: &mut Context) -> JoinGroupResponse {
        let member = &self.members[id];
        cx.cancel(Timer::Rebalance(id.clone()));
        cx.schedule(
            Timer::Sync(id.clone()),
            member.subscription.rebalance_timeout_ms,
        );
        let terms = member.subscription.classic.as_ref();
        JoinGroupResponse::default()
            .with_member_id(text(id))
            .with_generation_id(member.current.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(terms.map(|it| text(&it.protocols[0].name)))
    }

    pub fn classic_sync(
        &self,
        request: &SyncGroupRequest,
        cx: &mut Context,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let instance_id = request.group_instance_id.as_deref();
        let (id, terms) = self.identify(&request.member_id, instance_id, request.generation_id)?;
        let (protocol, current) = (&terms.protocols[0], &self.members[&id].current);
        if request
            .protocol_type
            .as_deref()
            .is_some_and(|it| it != CONSUMER)
            || (request.protocol_name.as_deref()).is_some_and(|it| *it != *protocol.name)
        {
            return Err(InconsistentGroupProtocol);
        }
        if current.epoch < self.epoch && current.progress != Progress::Revoking {
            return Err(self.call_back(&id, cx));
        }
        cx.cancel(Timer::Sync(id.clone()));
        self.renew_session(&id, cx);
        let assignment =
            embedded::write_assignment(&current.assigned, &protocol.metadata, &cx.image);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(assignment))
    }

    pub fn classic_heartbeat(
        &self,
        request: &HeartbeatRequest,
        cx: &mut Context,
    ) -> Result<(), ResponseError> {
        let instance_id = request.group_instance_id.as_deref();
        let (id, _) = self.identify(&request.member_id, instance_id, request.generation_id)?;
        self.renew_session(&id, cx);
        let member = &self.members[&id];
        let has_step = match member.current.progress {
            _ if member.current.epoch < self.epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Waiting => self.withheld(member).is_empty(),
        };
        match has_step {
            true => Err(self.call_back(&id, cx)),
            false => Ok(()),
        }
    }

    /// An administrator names a static member by its instance alone, whatever it speaks.
    pub fn leaver(&self, leaver: &MemberIdentity) -> Result<Id, ResponseError> {
        match (&*leaver.member_id, leaver.group_instance_id.as_deref()) {
            ("", Some(instance_id)) => {
                let found = self.members.with_instance(instance_id);
                found.cloned().ok_or(UnknownMemberId)
            }
            (id, instance_id) => self.members.identify(id, instance_id),
        }
    }

    fn identify(
        &self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(Id, &ClassicTerms), ResponseError> {
        let id = self.members.identify(id, instance_id)?;
        let member = &self.members[&id];
        let terms = member
            .subscription
            .classic
            .as_ref()
            .ok_or(UnknownMemberId)?;
        match member.current.epoch == generation {
            true => Ok((id, terms)),
            false => Err(IllegalGeneration),
        }
    }

    /// Gives the member its rebalance time-out to join again in.
    fn call_back(&self, id: &Id, cx: &mut Context) -> ResponseError {
        let timeout_ms = self.members[id].subscription.rebalance_timeout_ms;
        cx.schedule_if_absent(Timer::Rebalance(id.clone()), timeout_ms);
        RebalanceInProgress
    }
}
