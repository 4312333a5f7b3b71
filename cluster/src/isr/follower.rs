//! What a leader knows of one follower.

use std::time::{Duration, Instant};

use doppel_runtime::{NodeId, Offset};

use super::FollowerFetch;
use crate::{Image, MemberState, NodeEpoch};

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub(super) durable: Offset,
    pub(super) log_start: Offset,
    /// The leader's end when the fetch came.
    end_then: Offset,
}

#[derive(Clone, Debug)]
pub(super) struct Follower {
    pub(super) node: NodeId,
    /// As the metadata has it.
    pub(super) is_in_sync: bool,
    /// It is in the ISR without what is committed: a cut below what it has compacted empties a log.
    pub(super) has_lost: bool,
    /// As of its last fetch.
    pub(super) position: Option<Position>,
    registration: Option<(NodeEpoch, MemberState)>,
    /// It has all that the leader had then. Not kept up while it has everything.
    caught_up_at: Instant,
    /// An end of the leader's log, with its time. Under load a follower is never at the present end, so
    /// it shows that it keeps up by passing one such goal after another.
    goal: (Offset, Instant),
    /// The high watermark waits for a follower that is about to catch up with it. Under load it would
    /// otherwise always be one sync ahead.
    approaching_since: Option<Instant>,
}

impl Follower {
    pub(super) fn new(node: NodeId, now: Instant) -> Self {
        Self {
            node,
            is_in_sync: false,
            has_lost: false,
            position: None,
            registration: None,
            caught_up_at: now,
            goal: (Offset(0), now),
            approaching_since: None,
        }
    }

    pub(super) fn is_active(&self) -> bool {
        matches!(self.registration, Some((_, MemberState::Active)))
    }

    pub(super) fn is_live(&self) -> bool {
        self.is_active() || matches!(self.registration, Some((_, MemberState::Leaving)))
    }

    pub(super) fn may_join(&self) -> bool {
        !self.is_in_sync && self.is_active()
    }

    pub(super) fn is_approaching(&self) -> bool {
        self.approaching_since.is_some()
    }

    pub(super) fn is_behind_in_sync(&self, end: Offset) -> bool {
        self.is_in_sync && !self.has(end)
    }

    pub(super) fn lags(&self, end: Offset, max_lag: Duration, now: Instant) -> bool {
        self.is_behind_in_sync(end)
            && (self.has_lost || now.saturating_duration_since(self.caught_up_at) > max_lag)
    }

    pub(super) fn set_in_sync(&mut self, is_in_sync: bool, now: Instant) {
        if self.is_in_sync != is_in_sync {
            (self.is_in_sync, self.approaching_since) = (is_in_sync, None);
            self.has_lost = false;
            self.excuse(now);
        }
    }

    pub(super) fn see(&mut self, image: &Image, end: Offset, now: Instant) {
        let registration = image.member(self.node).map(|it| (it.epoch, it.state));
        if registration.map(|it| it.0) != self.registration.map(|it| it.0) {
            self.forget(end, now);
        }
        self.registration = registration;
        if !self.is_active() {
            self.approaching_since = None;
        }
    }

    /// Its lag begins with the first record that it lacks, however long the log has been idle.
    pub(super) fn see_growth(&mut self, from: Offset, to: Offset, now: Instant) {
        if self.has(from) {
            (self.caught_up_at, self.goal) = (now, (to, now));
        }
    }

    pub(super) fn fetched(&mut self, fetch: FollowerFetch, end: Offset, now: Instant) {
        // One that has reconnected acknowledges nothing at first, however long it has had everything.
        if self.has(end) {
            self.excuse(now);
        }
        let before = self.position.replace(Position {
            durable: fetch.durable,
            log_start: fetch.log_start,
            end_then: end,
        });
        if fetch.durable >= end {
            (self.caught_up_at, self.goal) = (now, (end, now));
        } else if fetch.durable >= self.goal.0 {
            self.caught_up_at = self.caught_up_at.max(self.goal.1);
            self.goal = (end, now);
        }
        // One whose syncs are stuck may go on fetching, and must not hold up the others again and again.
        let is_near = before.is_some_and(|before| {
            fetch.offset >= before.end_then && fetch.durable > before.durable
        });
        if is_near && self.may_join() {
            self.approaching_since.get_or_insert(now);
        }
    }

    pub(super) fn end_late_approach(&mut self, max_lag: Duration, now: Instant) {
        (self.approaching_since).take_if(|since| now.saturating_duration_since(*since) > max_lag);
    }

    pub(super) fn forget(&mut self, end: Offset, now: Instant) {
        if self.has(end) {
            self.excuse(now);
        }
        (self.position, self.approaching_since) = (None, None);
        self.goal = (end, now);
    }

    pub(super) fn excuse(&mut self, now: Instant) {
        self.caught_up_at = now;
    }

    fn has(&self, end: Offset) -> bool {
        self.position.is_some_and(|at| at.durable >= end)
    }
}
