//! The way from one generation to the next, and the time-outs along it.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, RebalanceInProgress};

use super::{ClassicGroup, State};
use crate::group::context::{Context, Id};
use crate::group::timers::Timer;

/// A group of absent static members looks for a leader no more often, whatever time-out they gave.
const LEAST_WAIT_MS: i32 = 100;

/// A group that was empty waits for as long as members keep coming, up to its rebalance time-out.
pub(super) struct InitialDelay {
    pub has_new_member: bool,
    left_ms: i32,
}

impl ClassicGroup {
    /// Starts a rebalance, or ends the joining of the one under way if nobody is missing.
    pub fn rebalance(&mut self, cx: &mut Context) {
        match self.state {
            State::PreparingRebalance if self.initial_delay.is_some() => {}
            State::PreparingRebalance => self.end_joining_if_all_came(cx),
            State::Empty => {
                let delay_ms = cx.settings.classic_initial_delay_ms;
                self.initial_delay = Some(InitialDelay {
                    has_new_member: false,
                    left_ms: self.members.rebalance_timeout_ms() - delay_ms,
                });
                cx.schedule(Timer::Joins, delay_ms);
                self.enter(State::PreparingRebalance, cx);
            }
            State::CompletingRebalance | State::Stable => {
                if self.state == State::CompletingRebalance {
                    self.abandon_syncs(RebalanceInProgress, cx);
                }
                self.pending_syncs.clear();
                cx.cancel(Timer::Syncs);
                cx.schedule(Timer::Joins, self.members.rebalance_timeout_ms());
                self.enter(State::PreparingRebalance, cx);
                self.end_joining_if_all_came(cx);
            }
        }
    }

    pub fn on_timer(&mut self, timer: Timer, cx: &mut Context) {
        match (timer, &mut self.initial_delay) {
            (Timer::Joins, Some(delay)) if delay.has_new_member && delay.left_ms > 0 => {
                let delay_ms = cx.settings.classic_initial_delay_ms.min(delay.left_ms);
                (delay.has_new_member, delay.left_ms) = (false, delay.left_ms - delay_ms);
                cx.schedule(Timer::Joins, delay_ms);
            }
            (Timer::Joins, _) => self.end_joining(cx),
            (Timer::Syncs, _) if !self.pending_syncs.is_empty() => {
                for id in std::mem::take(&mut self.pending_syncs) {
                    self.remove(&id, cx);
                }
                self.rebalance(cx);
            }
            (Timer::Session(id), _) => self.end_session(&id, cx),
            _ => {}
        }
    }

    /// A member cannot send heartbeats while it waits for a response, which will renew its session.
    fn end_session(&mut self, id: &Id, cx: &mut Context) {
        let member = self.members.get(id);
        let was_member = member.is_some();
        if member.is_some_and(|it| !it.is_new && (it.joining.is_some() || it.syncing.is_some())) {
            return;
        }
        if was_member {
            tracing::info!("member {id:?} of group {:?} has timed out", cx.group);
        }
        self.remove(id, cx);
        if self.state == State::PreparingRebalance {
            self.end_joining_if_all_came(cx);
        } else if was_member {
            self.rebalance(cx);
        }
    }

    fn end_joining_if_all_came(&mut self, cx: &mut Context) {
        if self.members.joining() == self.members.len() && self.pending_joins.is_empty() {
            self.end_joining(cx);
        }
    }

    /// Static members that have not come stay in the group until their sessions run out.
    fn end_joining(&mut self, cx: &mut Context) {
        cx.cancel(Timer::Joins);
        self.initial_delay = None;
        let absent = (self.members.iter())
            .filter(|(_, member)| member.joining.is_none() && member.instance_id.is_none());
        for id in Vec::from_iter(absent.map(|(id, _)| id.clone())) {
            self.remove(&id, cx);
        }
        if !self.members.is_empty() && !self.elect_leader() {
            let wait_ms = self.members.rebalance_timeout_ms().max(LEAST_WAIT_MS);
            return cx.schedule(Timer::Joins, wait_ms);
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.vote();
        self.note_topics();
        if self.members.is_empty() {
            self.enter(State::Empty, cx);
            return self.store(cx);
        }
        self.enter(State::CompletingRebalance, cx);
        for id in self.members.ids() {
            let reply = self.members.update(&id, |member| {
                member.is_new = false;
                member.joining.take()
            });
            if let Some(reply) = reply {
                cx.answer_join(reply, self.joined(&id));
            }
            self.renew_session(&id, cx);
            self.pending_syncs.insert(id);
        }
        cx.schedule(Timer::Syncs, self.members.rebalance_timeout_ms());
    }

    /// Says whether there is a leader that has joined.
    fn elect_leader(&mut self) -> bool {
        let joined = self.members.iter().filter(|(_, it)| it.joining.is_some());
        let Some((id, _)) = joined.min_by_key(|(id, _)| !self.is_leader(id)) else {
            return false;
        };
        self.leader = Some(id.clone());
        true
    }

    pub(super) fn abandon_syncs(&mut self, code: ResponseError, cx: &mut Context) {
        for id in self.members.ids() {
            let reply = self.members.update(&id, |member| {
                member.assignment = Bytes::new();
                member.syncing.take()
            });
            if let Some(reply) = reply {
                cx.refuse_sync(reply, code);
                self.renew_session(&id, cx);
            }
        }
    }
}
