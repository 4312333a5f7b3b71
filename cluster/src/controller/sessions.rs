//! Which nodes are alive, on a clock that runs only while the controller can hear them.

use std::collections::BTreeMap;
use std::time::Duration;

use doppel_runtime::NodeId;

use super::{Heartbeat, Phase, Verdict};
use crate::{Image, Member, MemberState, NodeEpoch, Record};

#[derive(Default)]
pub(super) struct Sessions {
    clock: Duration,
    /// Counts the heartbeats, which puts them in order.
    beats: u64,
    by_node: BTreeMap<NodeId, Session>,
}

#[derive(Default)]
struct Session {
    epoch: NodeEpoch,
    is_fenced: bool,
    renewed_at: Duration,
    /// The number of its last heartbeat, or 0.
    last_beat: u64,
    /// The version that it must have received for the next renewal. A node that is heard and does not hear
    /// would be given partitions, and never learn of them.
    owed: u64,
    is_dead: bool,
    /// The version that its shards must have before it is active again.
    catch_up_to: Option<u64>,
    has_caught_up: bool,
    /// The number of the first heartbeat of its next process.
    restarted_at: Option<u64>,
}

impl Sessions {
    pub(super) fn clock(&self) -> Duration {
        self.clock
    }

    pub(super) fn advance(&mut self, by: Duration) {
        self.clock += by;
    }

    pub(super) fn hear(&mut self, image: &Image, beat: &Heartbeat) -> Verdict {
        // Otherwise the node has a registration that this image has yet to get.
        let Some(member) = image.member(beat.node).filter(|it| it.epoch == beat.epoch) else {
            return Verdict::NotController;
        };
        self.beats += 1;
        let (clock, number) = (self.clock, self.beats);
        let session = self.session_of(member);
        session.last_beat = number;
        if beat.received >= session.owed {
            (session.renewed_at, session.owed) = (clock, image.version());
            session.is_dead = false;
        }
        match beat.phase {
            Phase::Running(applied) if member.is_fenced() => {
                session.has_caught_up =
                    applied >= *session.catch_up_to.get_or_insert(image.version());
                Verdict::Heard
            }
            Phase::Restarting if !member.is_fenced() => {
                let since = *session.restarted_at.get_or_insert(number);
                self.verdict_on_restart(image, since)
            }
            Phase::Running(_) | Phase::Restarting | Phase::Leaving => Verdict::Heard,
        }
    }

    /// Registering takes a node out of every ISR that has another member. After a power cut that must not
    /// leave the partitions to a node that stays down, so each other node is first heard or fenced.
    fn verdict_on_restart(&self, image: &Image, since: u64) -> Verdict {
        let is_known = |member: &Member| {
            let session = self.by_node.get(&member.id());
            member.is_fenced() || session.is_some_and(|it| it.last_beat >= since)
        };
        match image.members().all(|it| is_known(it)) {
            true => Verdict::Heard,
            false => Verdict::Wait,
        }
    }

    /// With those that have not been heard in this term.
    pub(super) fn silent_for(&self, time: Duration) -> Vec<(NodeId, NodeEpoch)> {
        let is_silent = |it: &Session| it.last_beat == 0 || self.clock - it.renewed_at > time;
        let all = self.by_node.iter();
        let silent = all.filter(|(_, it)| !it.is_fenced && !it.is_dead && is_silent(it));
        silent.map(|(&id, it)| (id, it.epoch)).collect()
    }

    pub(super) fn end(&mut self, node: NodeId, epoch: NodeEpoch) {
        if let Some(session) = self.by_node.get_mut(&node).filter(|it| it.epoch == epoch) {
            session.is_dead = true;
        }
    }

    /// The nodes to fence, and those to make active.
    pub(super) fn judge(&mut self, image: &Image, timeout: Duration) -> Vec<Record> {
        self.by_node.retain(|&id, _| image.member(id).is_some());
        let clock = self.clock;
        let judge = |member: &Member| {
            let session = self.session_of(member);
            let has_ended = session.is_dead || clock - session.renewed_at >= timeout;
            let has_caught_up = std::mem::take(&mut session.has_caught_up);
            match (member.is_fenced(), has_ended) {
                (false, true) => Some(member.becomes(MemberState::Fenced)),
                (true, false) if has_caught_up => Some(member.becomes(MemberState::Active)),
                _ => None,
            }
        };
        image.members().map(|it| &**it).filter_map(judge).collect()
    }

    fn session_of(&mut self, member: &Member) -> &mut Session {
        let fresh = || Session {
            epoch: member.epoch,
            renewed_at: self.clock,
            ..Session::default()
        };
        let session = self.by_node.entry(member.id()).or_insert_with(fresh);
        if session.epoch != member.epoch {
            *session = fresh();
        }
        if session.is_fenced != member.is_fenced() {
            session.is_fenced = member.is_fenced();
            (session.catch_up_to, session.has_caught_up) = (None, false);
        }
        session
    }
}
