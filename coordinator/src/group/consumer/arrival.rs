//! Who a request is from, and what it changes about that member.
//!
//! Nothing is written until an [`Arrival`] has passed every check, so a refusal leaves no trace.

use std::rc::Rc;

use doppel_runtime::TopicId;
use doppel_runtime::limits::{GROUP_REGEXES, MEMBER_BYTES};
use kafka_protocol::ResponseError::{
    FencedInstanceId, FencedMemberEpoch, GroupMaxSizeReached, InvalidRegularExpression,
    InvalidRequest, UnreleasedInstanceId,
};
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;

use super::{ConsumerGroup, Member, Members, Owned, Refusal, Subscription, re2};
use crate::group::context::{Client, Context, Id};
use crate::group::timers::Timer;

/// A static member leaves with this epoch, and keeps it and its partitions until it is back.
pub const STATIC_LEAVE_EPOCH: i32 = -2;

pub struct Arrival {
    pub id: Id,
    /// The static member whose place it takes.
    pub replaces: Option<Id>,
    pub subscription: Subscription,
}

impl ConsumerGroup {
    pub fn read_heartbeat(
        &self,
        request: &ConsumerGroupHeartbeatRequest,
        client: &Client,
        cx: &mut Context,
    ) -> Result<Arrival, Refusal> {
        let (epoch, instance_id) = (request.member_epoch, request.instance_id.as_deref());
        let mut arrival = self.find(&request.member_id, instance_id, epoch == 0, cx)?;
        if let Some(replaced) = &arrival.replaces {
            let old = &self.members[replaced];
            if !old.is_classic() && old.current.epoch != STATIC_LEAVE_EPOCH {
                let cause = "a member with this group.instance.id has not left; stop it, or wait \
                             for its session to end";
                return Err(Refusal::new(UnreleasedInstanceId, cause));
            }
        } else if let Some(member) = self.members.get(&arrival.id)
            && (epoch != 0 || instance_id.is_none())
        {
            check_member_epoch(member, epoch, Owned::of(request))?;
        }

        let new = &mut arrival.subscription;
        let update = |field: &mut Option<Id>, given: Option<&str>| {
            *field = given.map(Id::from).or(field.take());
        };
        update(&mut new.instance_id, instance_id);
        update(&mut new.rack, request.rack_id.as_deref());
        update(&mut new.assignor, request.server_assignor.as_deref());
        update(&mut new.regex, request.subscribed_topic_regex.as_deref());
        new.regex.take_if(|regex| regex.is_empty());
        if request.rebalance_timeout_ms != -1 {
            new.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        if let Some(names) = &request.subscribed_topic_names {
            new.topics = Rc::new(names.iter().map(|name| name.as_str().into()).collect());
        }
        (new.client_id, new.client_host) = (client.id.as_str().into(), client.host.as_str().into());
        new.classic = None;
        self.check_subscription(&arrival, cx)?;
        Ok(arrival)
    }

    pub(super) fn check_place(&self, id: &str, cx: &Context) -> Result<(), Refusal> {
        let places = cx.settings.consumer_members;
        if self.members.len() >= places && self.members.get(id).is_none() {
            let cause =
                format!("the group has its {places} members; raise group.consumer.max.size");
            return Err(Refusal::new(GroupMaxSizeReached, cause));
        }
        Ok(())
    }

    /// The member as it is known so far. One that `is_joining` may be new, and gets an ID if it has
    /// none.
    pub(super) fn find(
        &self,
        id: &str,
        instance_id: Option<&str>,
        is_joining: bool,
        cx: &mut Context,
    ) -> Result<Arrival, Refusal> {
        self.check_place(id, cx)?;
        let (id, replaces) = match (is_joining, id) {
            (false, _) => {
                let found = self.members.identify(id, instance_id);
                (found.map_err(Refusal::of_stranger)?, None)
            }
            (true, "") => (new_member_id(cx), instance_id),
            (true, _) => (id.into(), instance_id),
        };
        let replaces = replaces.and_then(|it| self.members.with_instance(it).cloned());
        if replaces.as_ref().is_some_and(|old| *old != id) && self.members.get(&id).is_some() {
            return Err(Refusal::of_stranger(FencedInstanceId));
        }
        let known = self.members.get(replaces.as_ref().unwrap_or(&id));
        Ok(Arrival {
            subscription: known.unwrap_or(&Member::new()).subscription.clone(),
            id,
            replaces,
        })
    }

    pub(super) fn check_subscription(
        &self,
        arrival: &Arrival,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let (old_id, new) = (arrival.replaces.as_ref(), &arrival.subscription);
        let old_id = old_id.unwrap_or(&arrival.id);
        let old = self.members.get(old_id).map(|it| &it.subscription);
        if old == Some(new) && *old_id == arrival.id {
            return Ok(());
        }
        let regexes = &self.members.regexes;
        if let Some(regex) = new.regex.as_ref().filter(|it| regexes.count(*it) == 0) {
            re2::compile(regex).map_err(|cause| {
                let cause = format!("the subscription is not a regular expression of RE2: {cause}");
                Refusal::new(InvalidRegularExpression, cause)
            })?;
            if regexes.keys().len() >= GROUP_REGEXES {
                let cause = format!("the group has its {GROUP_REGEXES} regular expressions");
                return Err(Refusal::new(InvalidRequest, cause));
            }
        }
        self.members
            .check_room(self.bytes(), old_id, (&arrival.id, new), cx)
    }

    /// Says whether the group needs a new epoch. A new regular expression needs one only once it has
    /// been resolved.
    pub fn admit(&mut self, arrival: Arrival, cx: &mut Context) -> bool {
        let (id, new) = (&arrival.id, arrival.subscription);
        if let Some(mut member) = arrival.replaces.and_then(|old| self.remove(&old, cx)) {
            (member.current.epoch, member.current.previous_epoch) = (0, 0);
            self.members.insert(id.clone(), member);
            self.store_member(id, cx);
        }
        let known = self.members.get(id).map(|it| it.subscription.clone());
        if known.as_ref() == Some(&new) {
            return false;
        }
        let old = known.unwrap_or_default();
        let mut is_changed = old.topics != new.topics;
        if old.classic.is_some() != new.classic.is_some() {
            cx.cancel(Timer::Rebalance(id.clone()));
            cx.cancel(Timer::Sync(id.clone()));
        }
        let regex = (old.regex != new.regex).then(|| new.regex.clone());
        self.members.set_subscription(id, new);
        self.store_subscription(id, cx);
        if let Some(regex) = regex {
            is_changed |= regex.is_none_or(|regex| self.matches.contains_key(&regex));
            self.drop_unused_matches(cx);
            self.schedule_regexes(cx);
        }
        is_changed
    }

    /// The member keeps its partitions for the rest of its session.
    pub fn leave_for_now(&mut self, id: &Id, cx: &mut Context) {
        let mut current = self.members[id].current.clone();
        current.epoch = STATIC_LEAVE_EPOCH;
        current.revoking.clear();
        self.members.set_current(id, current);
        self.store_current(id, cx);
        cx.cancel(Timer::Rebalance(id.clone()));
    }
}

impl Members {
    /// Whether a group of `bytes` can take a member in the place of `old_id`, which it need not have.
    pub fn check_room(
        &self,
        bytes: usize,
        old_id: &str,
        (id, new): (&str, &Subscription),
        cx: &Context,
    ) -> Result<(), Refusal> {
        if new.bytes() > MEMBER_BYTES {
            let cause = format!("the subscription is over {MEMBER_BYTES} bytes; name fewer topics");
            return Err(Refusal::new(InvalidRequest, cause));
        }
        let old_bytes = (self.get(old_id)).map_or(0, |old| self.weigh(old_id, &old.subscription));
        match cx.has_room(bytes, old_bytes, self.weigh(id, new)) {
            true => Ok(()),
            false => Err(out_of_room()),
        }
    }
}

pub(super) fn new_member_id(cx: &mut Context) -> Id {
    TopicId(cx.random_uuid()).to_string().into()
}

pub fn out_of_room() -> Refusal {
    let cause = "the group or its coordinator is at its limit of memory; see docs/groups.md";
    Refusal::new(GroupMaxSizeReached, cause)
}

/// The epoch before is still good from a member that has missed a response, unless it claims
/// partitions that it should have given up.
fn check_member_epoch(member: &Member, epoch: i32, owned: Owned) -> Result<(), Refusal> {
    let current = &member.current;
    let has_missed_response = || {
        epoch < current.epoch
            && epoch == current.previous_epoch
            && owned.is_within(&current.assigned)
    };
    if epoch == current.epoch || has_missed_response() {
        return Ok(());
    }
    let cause = format!(
        "the member's epoch is {}, not {epoch}; give up all partitions and join again",
        current.epoch
    );
    Err(Refusal::new(FencedMemberEpoch, cause))
}
