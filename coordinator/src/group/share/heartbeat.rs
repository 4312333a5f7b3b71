//! ShareGroupHeartbeat, with which a member joins, stays and leaves. A refused one creates nothing.

use std::rc::Rc;

use doppel_runtime::limits::SHARE_MEMBER_ID_LENGTH;
use kafka_protocol::ResponseError::{
    FencedMemberEpoch, GroupIdNotFound, GroupMaxSizeReached, InvalidRequest, UnknownMemberId,
};
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};

use super::{ShareGroup, renew_session};
use crate::group::GroupCoordinator;
use crate::group::assignor::by_topic;
use crate::group::consumer::{Current, Refusal, Subscription};
use crate::group::context::{Client, Context, Id, is_blank};
use crate::group::membership::Membership;

type Request = ShareGroupHeartbeatRequest;
type Response = ShareGroupHeartbeatResponse;

const LEAVE_EPOCH: i32 = -1;

impl GroupCoordinator {
    pub fn share_heartbeat(&mut self, request: &Request, client: &Client, now_ms: i64) -> Response {
        self.cx.now_ms = now_ms;
        let answered = self.visit(&request.group_id, |group, cx| {
            check_request(request)?;
            let not_found = |cause| Err(Refusal::new(GroupIdNotFound, cause));
            match (&mut group.membership, request.member_epoch) {
                (Membership::Share(share), LEAVE_EPOCH) => {
                    let id = share.members.identify(&request.member_id, None);
                    share.remove(&id.map_err(Refusal::of_stranger)?, cx);
                    Ok(Response::default().with_member_epoch(LEAVE_EPOCH))
                }
                (Membership::Share(share), _) => {
                    let subscription = share.read_heartbeat(request, client, cx)?;
                    share.answer(request, subscription, cx)
                }
                (Membership::Absent, 0) => {
                    let mut share = ShareGroup::new(cx);
                    let subscription = share.read_heartbeat(request, client, cx)?;
                    let answered = share.answer(request, subscription, cx);
                    match answered {
                        Ok(_) => group.membership = share.into(),
                        Err(_) => share.dissolve(cx),
                    }
                    answered
                }
                (Membership::Absent, _) => {
                    not_found("no share group has this ID; join with epoch 0")
                }
                _ => not_found("a consumer group has this ID; choose another group.id"),
            }
        });
        match answered {
            Ok(response) => response.with_member_id(Some(request.member_id.clone())),
            Err(Refusal(code, cause)) => Response::default()
                .with_error_code(code.code())
                .with_error_message(Some(cause.into())),
        }
    }
}

impl ShareGroup {
    /// What the member says of itself now, if it may go on.
    fn read_heartbeat(
        &self,
        request: &Request,
        client: &Client,
        cx: &Context,
    ) -> Result<Subscription, Refusal> {
        let (id, places) = (request.member_id.as_str(), cx.settings.share.members);
        let known = self.members.get(id);
        match (known.map(|it| &it.current), request.member_epoch) {
            (None, _) if self.members.len() >= places => {
                let cause =
                    format!("the group has its {places} members; raise group.share.max.size");
                return Err(Refusal::new(GroupMaxSizeReached, cause));
            }
            (_, 0) => {}
            (None, _) => return Err(Refusal::of_stranger(UnknownMemberId)),
            // With the epoch before, it has missed a response.
            (Some(current), epoch) if [current.epoch, current.previous_epoch].contains(&epoch) => {}
            (Some(Current { epoch: own, .. }), epoch) => {
                let cause = format!("the member's epoch is {own}, not {epoch}; join again");
                return Err(Refusal::new(FencedMemberEpoch, cause));
            }
        }
        let mut new = known.map(|it| it.subscription.clone()).unwrap_or_default();
        new.rack = request.rack_id.as_deref().map(Id::from).or(new.rack);
        if let Some(names) = &request.subscribed_topic_names {
            new.topics = Rc::new(names.iter().map(|name| name.as_str().into()).collect());
        }
        (new.client_id, new.client_host) = (client.id.as_str().into(), client.host.as_str().into());
        if known.is_none_or(|it| it.subscription != new) {
            (self.members).check_room(self.members.bytes(), id, (id, &new), cx)?;
        }
        Ok(new)
    }

    fn answer(
        &mut self,
        request: &Request,
        new: Subscription,
        cx: &mut Context,
    ) -> Result<Response, Refusal> {
        let id = Id::from(request.member_id.as_str());
        let old = self.members.get(&id).map(|it| &it.subscription);
        let is_new = old.is_none();
        let is_changed = old.is_none_or(|old| old.topics != new.topics);
        if old != Some(&new) {
            self.members.set_subscription(&id, new);
            self.store_subscription(&id, cx);
        }
        renew_session(&id, cx);
        self.follow_topics(is_changed, cx);
        // Without room for new targets, those who have one keep it.
        if let Err(refusal) = self.retarget(cx)
            && is_new
        {
            self.remove(&id, cx);
            return Err(refusal);
        }

        let member = &self.members[&id];
        // A client repeats its subscription after an error, when it may have missed its assignment.
        let mut must_tell = request.subscribed_topic_names.is_some()
            || request.member_epoch != member.current.epoch;
        if member.current.epoch != self.target_epoch {
            must_tell |= member.current.assigned != member.target;
            let current = Current {
                epoch: self.target_epoch,
                previous_epoch: member.current.epoch,
                assigned: member.target.clone(),
                ..Current::default()
            };
            self.members.set_current(&id, current);
            self.store_current(&id, cx);
        }
        let assignment = must_tell.then(|| {
            let topics = by_topic(&self.members[&id].current.assigned).into_iter();
            let topics = topics.map(|(id, indexes)| {
                (TopicPartitions::default().with_topic_id(id.0)).with_partitions(indexes)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(Response::default()
            .with_member_epoch(self.target_epoch)
            .with_heartbeat_interval_ms(cx.share_session().heartbeat_interval_ms)
            .with_assignment(assignment))
    }
}

fn check_request(request: &Request) -> Result<(), Refusal> {
    let has_topics = (request.subscribed_topic_names.as_ref()).is_some_and(|it| !it.is_empty());
    let fault = if is_blank(&request.member_id) {
        "the member ID is blank"
    } else if request.member_id.chars().count() > SHARE_MEMBER_ID_LENGTH {
        "the member ID is longer than a UUID"
    } else if is_blank(&request.group_id) {
        "the group ID is blank"
    } else if request.rack_id.as_deref().is_some_and(is_blank) {
        "the rack is blank"
    } else if request.member_epoch == 0 && !has_topics {
        "a member that joins must give its topics"
    } else if request.member_epoch < LEAVE_EPOCH {
        "no epoch is below -1"
    } else {
        return Ok(());
    };
    Err(Refusal::new(InvalidRequest, fault))
}
