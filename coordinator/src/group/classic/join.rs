//! JoinGroup.

use bytes::Bytes;
use doppel_runtime::limits::{MEMBER_BYTES, MEMBER_PROTOCOLS, STRING_BYTES};
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError::{
    self, FencedInstanceId, GroupMaxSizeReached, InconsistentGroupProtocol, InvalidGroupId,
    InvalidRequest, InvalidSessionTimeout, MemberIdRequired, RebalanceInProgress,
    UnknownServerError,
};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Member, Protocol, State};
use crate::group::context::{Client, Context, Id, text};
use crate::group::timers::Timer;

/// How long a new member may wait for its first rebalance. Its client may have given up long ago.
const NEW_MEMBER_TIMEOUT_MS: i32 = 5 * 60 * 1000;

type Reply = Sender<JoinGroupResponse>;

/// A request that is sound, whatever group it meets.
pub struct Joining<'a> {
    /// Empty if the client has none yet.
    pub id: &'a str,
    pub protocol_type: &'a str,
    pub version: i16,
    pub member: Member,
}

impl<'a> Joining<'a> {
    pub fn read(
        request: &'a JoinGroupRequest,
        client: &Client,
        cx: &Context,
    ) -> Result<Self, ResponseError> {
        if request.group_id.is_empty() {
            return Err(InvalidGroupId);
        }
        let allowed_ms = &cx.settings.classic_session_timeout_ms;
        if !allowed_ms.contains(&request.session_timeout_ms) {
            return Err(InvalidSessionTimeout);
        }
        let offered = &request.protocols;
        let bytes = offered.iter().map(|it| it.metadata.len()).sum::<usize>();
        if offered.len() > MEMBER_PROTOCOLS || bytes > MEMBER_BYTES {
            return Err(InvalidRequest);
        }
        let mut protocols = Vec::<Protocol>::new();
        for protocol in offered {
            if protocols.iter().all(|it| *it.name != *protocol.name) {
                protocols.push(Protocol {
                    name: protocol.name.as_str().into(),
                    metadata: Bytes::copy_from_slice(&protocol.metadata),
                });
            }
        }
        let member = Member {
            instance_id: request.group_instance_id.as_deref().map(Id::from),
            client_id: client.id.as_str().into(),
            client_host: client.host.as_str().into(),
            rebalance_timeout_ms: match client.version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            session_timeout_ms: request.session_timeout_ms,
            protocols,
            ..Member::default()
        };
        Ok(Self {
            id: &request.member_id,
            protocol_type: &request.protocol_type,
            version: client.version,
            member,
        })
    }

    /// Since v4 a dynamic member first fetches an ID, so that its retries do not pile up as members.
    pub fn must_fetch_id(&self) -> bool {
        self.id.is_empty() && self.member.instance_id.is_none() && self.version >= 4
    }

    fn new_id(&self, cx: &mut Context) -> Id {
        let suffix = format!("-{}", cx.random_uuid());
        let name = self.member.instance_id.as_ref();
        let name = name.unwrap_or(&self.member.client_id);
        let name = &name[..name.floor_char_boundary(STRING_BYTES - suffix.len())];
        format!("{name}{suffix}").into()
    }
}

impl ClassicGroup {
    pub fn join(&mut self, joining: Joining, reply: Reply, cx: &mut Context) {
        let instance_id = joining.member.instance_id.as_deref();
        let replaced = instance_id.and_then(|it| self.members.with_instance(it).cloned());
        if !self.has_place_for(joining.id, cx) {
            self.remove(&joining.id.into(), cx);
            return cx.refuse_join(reply, GroupMaxSizeReached, "");
        }
        if !self.agrees_with(&joining) {
            return cx.refuse_join(reply, InconsistentGroupProtocol, joining.id);
        }
        let old = self.members.get(replaced.as_deref().unwrap_or(joining.id));
        if !cx.has_room(
            self.bytes(),
            old.map_or(0, |old| old.bytes() - old.assignment.len()),
            joining.member.bytes(),
        ) {
            return cx.refuse_join(reply, GroupMaxSizeReached, "");
        }

        if joining.id.is_empty() {
            let id = joining.new_id(cx);
            if let Some(replaced) = replaced {
                self.replace_static(&replaced, id, joining, reply, cx);
            } else if joining.must_fetch_id() {
                let timeout_ms = joining.member.session_timeout_ms;
                cx.schedule(Timer::Session(id.clone()), timeout_ms);
                cx.refuse_join(reply, MemberIdRequired, &id);
                self.add_pending(id);
            } else {
                self.join_as_new(id, joining, reply, cx);
            }
        } else if self.pending_joins.contains(joining.id) {
            match instance_id {
                // Kafka has no better code for a client that turns static halfway.
                Some(_) => cx.refuse_join(reply, UnknownServerError, ""),
                None => self.join_as_new(joining.id.into(), joining, reply, cx),
            }
        } else {
            match self.members.identify(joining.id, instance_id) {
                Ok(id) => self.rejoin(&id, joining.member, reply, cx),
                Err(code) => cx.refuse_join(reply, code, joining.id),
            }
        }
    }

    /// In a rebalance the places go to those who come first, so that a group which is over the
    /// limit shrinks to it.
    fn has_place_for(&self, id: &str, cx: &Context) -> bool {
        let (member, places) = (self.members.get(id), cx.settings.classic_members);
        match self.state {
            State::Empty => true,
            State::PreparingRebalance => {
                member.is_some_and(|it| it.joining.is_some()) || self.members.joining() < places
            }
            _ => member.is_some() || self.members.len() < places,
        }
    }

    fn agrees_with(&self, joining: &Joining) -> bool {
        let protocols = &joining.member.protocols;
        let type_fits = match self.state {
            State::Empty => !joining.protocol_type.is_empty(),
            _ => self.protocol_type.as_deref() == Some(joining.protocol_type),
        };
        type_fits && protocols.iter().any(|it| self.members.all_offer(&it.name))
    }

    fn join_as_new(&mut self, id: Id, joining: Joining, reply: Reply, cx: &mut Context) {
        if let Some(delay) = &mut self.initial_delay {
            delay.has_new_member = true;
        }
        self.protocol_type = Some(joining.protocol_type.into());
        cx.schedule(Timer::Session(id.clone()), NEW_MEMBER_TIMEOUT_MS);
        let member = Member {
            is_new: true,
            joining: Some(reply),
            ..joining.member
        };
        self.add(id, member);
        self.rebalance(cx);
    }

    /// A member that repeats itself has missed the response. Only a stable group's leader means
    /// more by it: that it wants to assign again.
    fn rejoin(&mut self, id: &Id, new: Member, reply: Reply, cx: &mut Context) {
        let old = self.members.get(id).expect("it is a member");
        let is_repeat = match self.state {
            State::CompletingRebalance => old.protocols == new.protocols,
            State::Stable => old.protocols == new.protocols && !self.is_leader(id),
            _ => false,
        };
        if is_repeat {
            return cx.answer_join(reply, self.joined(id));
        }
        self.update_offer(id, new);
        self.park_join(id, reply, cx);
        self.rebalance(cx);
    }

    /// A restarted instance takes its predecessor's place, and if it can without a rebalance.
    fn replace_static(
        &mut self,
        old_id: &Id,
        id: Id,
        joining: Joining,
        reply: Reply,
        cx: &mut Context,
    ) {
        self.release(old_id, FencedInstanceId, old_id, cx);
        let mut member = self.members.remove(old_id).expect("it is a member");
        member.is_new = false;
        self.members.insert(id.clone(), member);
        self.pending_syncs.remove(old_id);
        cx.cancel(Timer::Session(old_id.clone()));
        let old_leader = self.leader.clone().unwrap_or_default();
        if self.is_leader(old_id) {
            self.leader = Some(id.clone());
        }
        self.update_offer(&id, joining.member);
        self.renew_session(&id, cx);

        if self.state != State::Stable || self.members.vote() != self.protocol {
            self.park_join(&id, reply, cx);
            return self.rebalance(cx);
        }
        self.store(cx);
        // A leader must not assign now. Before v9 the only way to stop it is to name another.
        let response = match joining.version {
            9.. => self.joined(&id).with_skip_assignment(self.is_leader(&id)),
            _ => (self.joined(&id).with_leader(text(&old_leader))).with_members(Vec::new()),
        };
        cx.answer_join(reply, response);
    }

    fn update_offer(&mut self, id: &Id, new: Member) {
        self.members.update(id, |member| {
            member.protocols = new.protocols;
            member.rebalance_timeout_ms = new.rebalance_timeout_ms;
            member.session_timeout_ms = new.session_timeout_ms;
        });
    }

    fn park_join(&mut self, id: &Id, reply: Reply, cx: &mut Context) {
        if let Some(earlier) = self.members.update(id, |it| it.joining.replace(reply)) {
            cx.refuse_join(earlier, RebalanceInProgress, id);
        }
    }

    /// The response for a member of this generation.
    pub(super) fn joined(&self, id: &str) -> JoinGroupResponse {
        let listed = |(id, member): (&Id, &Member)| {
            let metadata = member.metadata(self.protocol.as_ref());
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_metadata(metadata.cloned().unwrap_or_default())
        };
        let members = match self.is_leader(id) {
            true => self.members.iter().map(listed).collect(),
            false => Vec::new(),
        };
        JoinGroupResponse::default()
            .with_member_id(text(id))
            .with_generation_id(self.generation)
            .with_protocol_type(self.protocol_type.as_deref().map(text))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_members(members)
    }
}
