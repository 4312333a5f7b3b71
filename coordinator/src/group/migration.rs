//! A group that changes its kind while it has members.
//!
//! The first member of the consumer protocol turns a classic group into a consumer group, and the
//! last to go turns it back.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::JoinGroupResponse;

use super::classic::{self, ClassicGroup, Joining};
use super::consumer::{
    ClassicTerms, ConsumerGroup, Current, Member, Owned, Progress, Refusal, Subscription,
};
use super::context::{Context, Id};
use super::embedded::{self, EmbeddedSubscription};
use super::membership::Membership;

/// The consumer group that a classic one would be. Its generation becomes everyone's epoch.
pub(super) fn upgraded(classic: &ClassicGroup, cx: &Context) -> Result<ConsumerGroup, Refusal> {
    let refuse = |cause: &str| {
        let cause = format!(
            "the group has members of the classic protocol, and {cause}; stop them, or use \
             group.protocol=classic"
        );
        Refusal::new(GroupIdNotFound, cause)
    };
    if !cx.settings.upgrades {
        return Err(refuse("group.consumer.migration.policy allows no upgrade"));
    } else if !classic.is_of_consumers() {
        return Err(refuse("they are not consumers"));
    } else if classic.members.len() > cx.settings.consumer_members {
        return Err(refuse("they are more than group.consumer.max.size"));
    }
    let malformed = |_| refuse("a subscription or an assignment of theirs is malformed");
    let mut group = ConsumerGroup::new(cx);
    (group.epoch, group.target_epoch) = (classic.generation, classic.generation);
    for (id, old) in classic.members.iter() {
        let (assigned, user_data) = match &*old.assignment {
            [] => Default::default(),
            assignment => embedded::read_assignment(assignment, &cx.image).map_err(malformed)?,
        };
        if !user_data.is_empty() {
            return Err(refuse(
                "their assignor has data of its own, which would be lost",
            ));
        }
        let metadata = old.metadata(classic.protocol.as_ref());
        let metadata = metadata.unwrap_or(&old.protocols[0].metadata);
        let embedded = EmbeddedSubscription::read(metadata, &cx.image).map_err(malformed)?;
        // In mid-rebalance a cooperative member still reads what it owned when it last joined.
        let revoking = &embedded.owned - &assigned;
        let member = Member {
            subscription: Subscription {
                instance_id: old.instance_id.clone(),
                rack: embedded.rack,
                client_id: old.client_id.clone(),
                client_host: old.client_host.clone(),
                topics: Rc::new(embedded.topics),
                rebalance_timeout_ms: old.rebalance_timeout_ms,
                classic: Some(ClassicTerms {
                    session_timeout_ms: old.session_timeout_ms,
                    protocols: old.protocols.as_slice().into(),
                }),
                ..Subscription::default()
            },
            target: assigned.clone(),
            current: Current {
                epoch: classic.generation,
                previous_epoch: classic.generation,
                progress: match revoking.is_empty() {
                    true => Progress::Stable,
                    false => Progress::Revoking,
                },
                assigned,
                revoking,
            },
        };
        group.members.insert(id.clone(), member);
        if !cx.has_room(classic.bytes(), classic.bytes(), group.bytes()) {
            return Err(refuse("there is no room to convert them"));
        }
    }
    group.accept_topics(cx);
    Ok(group)
}

impl Membership {
    /// Removes members of a consumer group.
    pub fn fence(&mut self, ids: &[Id], cx: &mut Context) {
        let Self::Consumer(group) = self else {
            return;
        };
        let leaving = BTreeSet::from_iter(ids.iter().filter(|id| group.members.get(id).is_some()));
        if leaving.is_empty() {
            return;
        }
        let classic_leaving = leaving.iter().filter(|id| group.members[id].is_classic());
        let classic_staying = group.members.classic - classic_leaving.count();
        let staying = group.members.len() - leaving.len();
        if staying > 0 && staying == classic_staying && may_downgrade(staying, cx) {
            let classic = downgraded(group, &leaving, cx);
            self.become_classic(classic, true, cx);
        } else {
            group.fence(ids, cx);
        }
    }

    /// JoinGroup, to a consumer group that has members.
    pub fn join_consumer_group(
        &mut self,
        joining: Joining,
        reply: Sender<JoinGroupResponse>,
        cx: &mut Context,
    ) {
        let Self::Consumer(group) = self else {
            return;
        };
        let (arrival, owned) = match group.read_join(joining, cx) {
            Ok(read) => read,
            Err((code, id)) => return cx.refuse_join(reply, code, &id),
        };
        let (id, count) = (arrival.id.clone(), group.members.len());
        let is_last_to_return = (arrival.replaces.as_ref()).is_some_and(|old| {
            !group.members[old].is_classic() && group.members.classic + 1 == count
        });
        let is_changed = group.admit(arrival, cx);
        group.renew_session(&id, cx);

        if is_last_to_return && may_downgrade(count, cx) {
            if !is_changed {
                group.reconcile(&id, Owned::Embedded(&owned), cx);
            }
            // Only a group at rest can go on without a rebalance.
            let is_at_rest = !is_changed && group.state() == "Stable";
            let response = group.joined(&id, cx);
            let classic = downgraded(group, &BTreeSet::new(), cx);
            self.become_classic(classic, !is_at_rest, cx);
            return cx.answer_join(reply, response);
        }
        group.follow_topics(is_changed, cx);
        if let Err(Refusal(code, _)) = group.retarget(cx) {
            return cx.refuse_join(reply, code, "");
        }
        group.reconcile(&id, Owned::Embedded(&owned), cx);
        let response = group.joined(&id, cx);
        cx.answer_join(reply, response);
    }

    fn become_classic(
        &mut self,
        mut classic: ClassicGroup,
        must_rebalance: bool,
        cx: &mut Context,
    ) {
        self.dissolve(cx);
        classic.store(cx);
        classic.resume(cx);
        if must_rebalance {
            classic.rebalance(cx);
        }
        *self = classic.into();
    }
}

fn may_downgrade(members: usize, cx: &Context) -> bool {
    cx.settings.downgrades && members <= cx.settings.classic_members
}

/// The classic group of those that stay, each with what it may be reading.
fn downgraded(group: &ConsumerGroup, leaving: &BTreeSet<&Id>, cx: &Context) -> ClassicGroup {
    let staying = group.members.iter().filter(|(id, _)| !leaving.contains(id));
    let members = staying.filter_map(|(id, member)| {
        let subscription = &member.subscription;
        let terms = subscription.classic.as_ref()?;
        let member = classic::Member {
            instance_id: subscription.instance_id.clone(),
            client_id: subscription.client_id.clone(),
            client_host: subscription.client_host.clone(),
            rebalance_timeout_ms: subscription.rebalance_timeout_ms,
            session_timeout_ms: terms.session_timeout_ms,
            protocols: terms.protocols.to_vec(),
            ..classic::Member::default()
        };
        Some((id.clone(), member))
    });
    let mut classic = ClassicGroup::of_consumers(group.epoch, members, cx);
    for id in classic.members.ids() {
        classic.members.update(&id, |member| {
            let metadata = member.metadata(classic.protocol.as_ref());
            let metadata = metadata.map_or(&[][..], |it| it);
            let assigned = &group.members[&id].current.assigned;
            member.assignment = embedded::write_assignment(assigned, metadata, &cx.image);
        });
    }
    classic
}
