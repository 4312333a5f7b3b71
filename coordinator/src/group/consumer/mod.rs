//! A group of the consumer protocol (KIP-848).
//!
//! A change of members, subscriptions or topics raises the group's epoch. The next heartbeat has the
//! assignor set a target for that epoch, and then each member moves towards its own part of it,
//! heartbeat by heartbeat: it first gives up what it must, and gets only what nobody else owns.

mod arrival;
mod classic_members;
mod describe;
mod members;
mod re2;
mod reconcile;
mod record;
mod regexes;
mod target;

use std::collections::BTreeMap;

use doppel_cluster::Rights;
use kafka_protocol::ResponseError::{
    self, IllegalGeneration, StaleMemberEpoch, UnknownMemberId, UnsupportedVersion,
};

pub(super) use self::arrival::{Arrival, STATIC_LEAVE_EPOCH, out_of_room};
pub(super) use self::members::{
    ClassicTerms, Current, Member, Members, PARTITION_BYTES, Progress, Subscription,
};
#[cfg(test)]
pub(super) use self::re2::compile;
pub(super) use self::reconcile::Owned;
pub(super) use self::record::{read_id, read_partitions, write_partitions};
use self::regexes::Matches;
use super::context::{Context, Id};
use super::key::Key;
use super::timers::Timer;

pub(super) struct Refusal(pub ResponseError, pub String);

impl Refusal {
    pub fn new(code: ResponseError, cause: impl ToString) -> Self {
        Self(code, cause.to_string())
    }

    /// For what [`Members::identify`] gives.
    pub fn of_stranger(code: ResponseError) -> Self {
        let cause = match code {
            UnknownMemberId => "the group has no such member; join again with epoch 0",
            _ => "another member has this group.instance.id; give each consumer its own",
        };
        Self::new(code, cause)
    }
}

#[derive(Default)]
pub(super) struct ConsumerGroup {
    pub epoch: i32,
    pub target_epoch: i32,
    pub members: Members,
    /// Of the subscribed topics' IDs and sizes at this epoch.
    topics_hash: i64,
    /// The image in which that hash was last checked.
    checked_version: Option<u64>,
    /// Of the members' regular expressions, once they have been resolved.
    matches: BTreeMap<Id, Matches>,
    matches_bytes: usize,
    /// Of the member with an expression that was last heard from. They are not stored, so after a load
    /// nothing is matched until one has been.
    rights: Option<Rights>,
}

impl ConsumerGroup {
    pub fn new(cx: &Context) -> Self {
        Self {
            members: Members::of_group(&cx.group),
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        self.members.bytes() + self.matches_bytes
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.members.topics.count(topic) > 0
            || self.matches.values().any(|it| it.topics.contains(topic))
    }

    /// Gives every member a whole session to find its new coordinator in.
    pub fn resume(&self, cx: &mut Context) {
        for (id, member) in self.members.iter() {
            self.renew_session(id, cx);
            if member.current.progress == Progress::Revoking && member.current.epoch >= 0 {
                let timeout_ms = member.subscription.rebalance_timeout_ms;
                cx.schedule(Timer::Rebalance(id.clone()), timeout_ms);
            }
        }
    }

    pub fn dissolve(mut self, cx: &mut Context) {
        for id in Vec::from_iter(self.members.iter().map(|(id, _)| id.clone())) {
            self.remove(&id, cx);
        }
        self.drop_unused_matches(cx);
        cx.delete(Key::TargetEpoch);
        cx.delete(Key::Epoch);
    }

    /// For a request about offsets. One that `is_too_old` has no code for a stale epoch.
    pub fn check_epoch(&self, id: &str, epoch: i32, is_too_old: bool) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(UnknownMemberId)?;
        match (member.is_classic(), member.current.epoch == epoch) {
            (false, _) if is_too_old => Err(UnsupportedVersion),
            (_, true) => Ok(()),
            (true, false) => Err(IllegalGeneration),
            (false, false) => Err(StaleMemberEpoch),
        }
    }

    /// Removes members, whose partitions are then free at once.
    pub fn fence(&mut self, ids: &[Id], cx: &mut Context) {
        for id in ids {
            self.remove(id, cx);
        }
        self.drop_unused_matches(cx);
        self.follow_topics(true, cx);
    }

    pub fn renew_session(&self, id: &Id, cx: &mut Context) {
        let classic = self.members[id].subscription.classic.as_ref();
        let timeout_ms = classic.map_or_else(
            || cx.consumer_session().timeout_ms,
            |it| it.session_timeout_ms,
        );
        cx.schedule(Timer::Session(id.clone()), timeout_ms);
    }

    fn remove(&mut self, id: &Id, cx: &mut Context) -> Option<Member> {
        let member = self.members.remove(id)?;
        for key in [Key::Current, Key::Target, Key::Subscription] {
            cx.delete(key(id.clone()));
        }
        for timer in [Timer::Session, Timer::Rebalance, Timer::Sync] {
            cx.cancel(timer(id.clone()));
        }
        Some(member)
    }
}
