//! A group of the classic protocol. All members join, one of them assigns, and all sync.
//!
//! The group is stored, as one record, whenever it becomes stable or empty. A coordinator that loads
//! it in mid-rebalance finds the generation before, and the members join again.

mod join;
mod members;
mod rebalance;
mod record;
mod sync;

use std::collections::BTreeSet;

use doppel_runtime::limits::PARTITIONS;
use kafka_protocol::ResponseError::{
    self, IllegalGeneration, RebalanceInProgress, UnknownMemberId,
};

pub(super) use self::join::Joining;
use self::members::Members;
pub(super) use self::members::{Member, Protocol};
use self::rebalance::InitialDelay;
use super::OVERHEAD_BYTES;
use super::context::{Context, Id};
use super::embedded::{self, CONSUMER};
use super::key::Key;
use super::timers::Timer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Default)]
pub(super) struct ClassicGroup {
    pub state: State,
    pub state_since_ms: i64,
    pub generation: i32,
    /// `None` while the group has only kept offsets.
    pub protocol_type: Option<Id>,
    pub protocol: Option<Id>,
    pub members: Members,
    leader: Option<Id>,
    /// IDs that have been handed out, and that nobody has joined with yet.
    pending_joins: BTreeSet<Id>,
    pending_syncs: BTreeSet<Id>,
    initial_delay: Option<InitialDelay>,
    /// What the members of this generation subscribe to, if they are consumers.
    topics: Option<BTreeSet<Id>>,
    topics_bytes: usize,
    pending_bytes: usize,
}

impl ClassicGroup {
    pub fn new(cx: &Context) -> Self {
        Self {
            state_since_ms: cx.now_ms,
            ..Self::default()
        }
    }

    /// A group of consumers in mid-generation, whose assignments are yet to be set.
    pub fn of_consumers(
        generation: i32,
        members: impl Iterator<Item = (Id, Member)>,
        cx: &Context,
    ) -> Self {
        let mut group = Self::new(cx);
        members.for_each(|(id, member)| group.add(id, member));
        (group.state, group.generation) = (State::Stable, generation);
        (group.protocol_type, group.protocol) = (Some(CONSUMER.into()), group.members.vote());
        group.note_topics();
        group
    }

    pub fn bytes(&self) -> usize {
        let protocol_type = self.protocol_type.as_deref().map_or(0, str::len);
        self.members.bytes() + self.pending_bytes + self.topics_bytes + protocol_type
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type.as_deref() == Some(CONSUMER)
    }

    pub fn knows_its_topics(&self) -> bool {
        self.topics.is_some()
    }

    /// Consumers whose subscriptions cannot be read may subscribe to anything.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        let topics = self.topics.as_ref();
        topics.map_or(self.is_of_consumers(), |topics| topics.contains(topic))
    }

    /// Gives every member a whole session to find its new coordinator in.
    pub fn resume(&mut self, cx: &mut Context) {
        for id in self.members.ids() {
            self.renew_session(&id, cx);
        }
        if self.members.len() > cx.settings.classic_members {
            self.rebalance(cx);
        }
    }

    pub fn dissolve(mut self, cx: &mut Context) {
        for id in self.members.ids() {
            self.release(&id, RebalanceInProgress, &id, cx);
        }
        cx.delete(Key::Classic);
    }

    /// A commit also counts as a heartbeat, unless it is part of a transaction.
    pub fn accept_commit(
        &self,
        (member, instance_id): (&str, Option<&str>),
        generation: i32,
        is_transactional: bool,
        cx: &mut Context,
    ) -> Result<(), ResponseError> {
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        if generation < 0 && member.is_empty() && instance_id.is_none() {
            return is_transactional.then_some(()).ok_or(UnknownMemberId);
        }
        let id = self.identify(member, instance_id, generation)?;
        if !is_transactional {
            if self.state == State::CompletingRebalance {
                return Err(RebalanceInProgress);
            }
            self.renew_session(&id, cx);
        }
        Ok(())
    }

    fn identify(
        &self,
        member: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<Id, ResponseError> {
        let id = self.members.identify(member, instance_id)?;
        (generation == self.generation)
            .then_some(id)
            .ok_or(IllegalGeneration)
    }

    fn enter(&mut self, state: State, cx: &Context) {
        (self.state, self.state_since_ms) = (state, cx.now_ms);
    }

    fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    fn renew_session(&self, id: &Id, cx: &mut Context) {
        let member = self.members.get(id).expect("it is a member");
        cx.schedule(Timer::Session(id.clone()), member.session_timeout_ms);
    }

    fn add(&mut self, id: Id, member: Member) {
        self.forget_pending(&id);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Takes out a member, or an ID that is pending.
    fn remove(&mut self, id: &Id, cx: &mut Context) {
        if self.members.get(id).is_some() {
            self.release(id, UnknownMemberId, "", cx);
            self.members.remove(id);
        }
        if self.is_leader(id) {
            self.leader = self.members.iter().next().map(|(id, _)| id.clone());
        }
        self.forget_pending(id);
        self.pending_syncs.remove(id);
        cx.cancel(Timer::Session(id.clone()));
    }

    /// Refuses the requests that a member has waiting.
    fn release(&mut self, id: &Id, code: ResponseError, told_id: &str, cx: &mut Context) {
        self.members.update(id, |member| {
            if let Some(reply) = member.joining.take() {
                cx.refuse_join(reply, code, told_id);
            }
            if let Some(reply) = member.syncing.take() {
                cx.refuse_sync(reply, code);
            }
        });
    }

    fn add_pending(&mut self, id: Id) {
        self.pending_bytes += OVERHEAD_BYTES + id.len();
        self.pending_joins.insert(id);
    }

    fn forget_pending(&mut self, id: &str) {
        if self.pending_joins.remove(id) {
            self.pending_bytes -= OVERHEAD_BYTES + id.len();
        }
    }

    fn note_topics(&mut self) {
        let add = |mut topics: BTreeSet<Id>, (_, member): (_, &Member)| {
            let metadata = member.metadata(self.protocol.as_ref())?;
            topics.extend(embedded::subscribed_topics(metadata).ok()?);
            (topics.len() <= PARTITIONS).then_some(topics)
        };
        self.topics = match self.is_of_consumers() {
            true => self.members.iter().try_fold(BTreeSet::new(), add),
            false => None,
        };
        self.topics_bytes = self.topics.iter().flatten().map(|it| 48 + it.len()).sum();
    }
}
