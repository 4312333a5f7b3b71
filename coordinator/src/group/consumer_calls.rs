//! ConsumerGroupHeartbeat, with which a member joins, stays and leaves.

use kafka_protocol::ResponseError::{
    GroupIdNotFound, InvalidRequest, UnknownMemberId, UnsupportedAssignor,
};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::GroupCoordinator;
use super::assignor::by_topic;
use super::consumer::{Arrival, ConsumerGroup, Owned, Refusal, STATIC_LEAVE_EPOCH};
use super::context::{Client, Context, is_blank, text};
use super::membership::Membership;
use super::migration::upgraded;

type Request = ConsumerGroupHeartbeatRequest;
type Response = ConsumerGroupHeartbeatResponse;

const LEAVE_EPOCH: i32 = -1;

impl GroupCoordinator {
    pub fn consumer_heartbeat(
        &mut self,
        request: &Request,
        client: &Client,
        now_ms: i64,
    ) -> Response {
        self.cx.now_ms = now_ms;
        let answered = self.visit(&request.group_id, |group, cx| {
            check_request(request, client.version, cx)?;
            // It has come from a mirror's source. `GROUP_ID_NOT_FOUND` would end a Java consumer.
            let is_classic = matches!(group.membership, Membership::Classic(_));
            if is_classic && request.member_epoch > 0 && group.offsets.has_synced() {
                return Err(Refusal::of_stranger(UnknownMemberId));
            }
            group.membership.consumer_heartbeat(request, client, cx)
        });
        answered.unwrap_or_else(|Refusal(code, cause)| {
            Response::default()
                .with_error_code(code.code())
                .with_error_message(Some(cause.into()))
        })
    }
}

impl Membership {
    fn consumer_heartbeat(
        &mut self,
        request: &Request,
        client: &Client,
        cx: &mut Context,
    ) -> Result<Response, Refusal> {
        let mut group = match (&mut *self, request.member_epoch) {
            (Self::Consumer(group), 0..) => {
                let arrival = group.read_heartbeat(request, client, cx)?;
                return answer(group, arrival, request, client, cx);
            }
            (Self::Consumer(group), epoch) => {
                let instance_id = request.instance_id.as_deref();
                let found = group.members.identify(&request.member_id, instance_id);
                let id = found.map_err(Refusal::of_stranger)?;
                match epoch {
                    STATIC_LEAVE_EPOCH => group.leave_for_now(&id, cx),
                    _ => self.fence(&[id], cx),
                }
                return Ok(Response::default()
                    .with_member_id(Some(request.member_id.clone()))
                    .with_member_epoch(epoch));
            }
            (Self::Share(_), _) => {
                let cause = "a share group has this ID; choose another group.id";
                return Err(Refusal::new(GroupIdNotFound, cause));
            }
            (Self::Classic(classic), 0) if !classic.is_empty() => upgraded(classic, cx)?,
            (_, 0) => ConsumerGroup::new(cx),
            _ => {
                let cause = "no group of the consumer protocol has this ID; join with epoch 0";
                return Err(Refusal::new(GroupIdNotFound, cause));
            }
        };
        let arrival = group.read_heartbeat(request, client, cx)?;
        self.dissolve(cx);
        if !group.members.is_empty() {
            group.store(cx);
            group.resume(cx);
        }
        let answered = answer(&mut group, arrival, request, client, cx);
        *self = group.into();
        answered
    }
}

fn answer(
    group: &mut ConsumerGroup,
    arrival: Arrival,
    request: &Request,
    client: &Client,
    cx: &mut Context,
) -> Result<Response, Refusal> {
    let id = arrival.id.clone();
    let is_changed = group.admit(arrival, cx);
    group.note_rights(&id, &client.rights, cx);
    group.renew_session(&id, cx);
    group.follow_topics(is_changed || group.epoch == 0, cx);
    group.retarget(cx)?;
    let is_reassigned = group.reconcile(&id, Owned::of(request), cx);

    // A client repeats every field after an error, when it may have missed its assignment.
    let is_full = request.rebalance_timeout_ms != -1
        && has_subscription(request)
        && request.topic_partitions.is_some();
    let current = &group.members[&id].current;
    let assignment = (is_reassigned || is_full).then(|| {
        let topics = by_topic(&current.assigned)
            .into_iter()
            .map(|(id, indexes)| {
                TopicPartitions::default()
                    .with_topic_id(id.0)
                    .with_partitions(indexes)
            });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(Response::default()
        .with_member_id(Some(text(&id)))
        .with_member_epoch(current.epoch)
        .with_heartbeat_interval_ms(cx.consumer_session().heartbeat_interval_ms)
        .with_assignment(assignment))
}

fn has_subscription(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

fn check_request(request: &Request, version: i16, cx: &Context) -> Result<(), Refusal> {
    let epoch = request.member_epoch;
    let needs_id = version >= 1 || epoch > 0 || epoch == LEAVE_EPOCH;
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let fault = if needs_id && is_blank(&request.member_id) {
        "the member ID is blank"
    } else if is_blank(&request.group_id) {
        "the group ID is blank"
    } else if request.instance_id.as_deref().is_some_and(is_blank) {
        "the instance ID is blank"
    } else if request.rack_id.as_deref().is_some_and(is_blank) {
        "the rack is blank"
    } else if epoch == 0 && request.rebalance_timeout_ms == -1 {
        "a member that joins must give its rebalance time-out"
    } else if epoch == 0 && !owns_nothing {
        "a member that joins must give an empty list of partitions"
    } else if epoch == 0 && !has_subscription(request) {
        "a member that joins must give topics or a regular expression"
    } else if epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none() {
        "a member that leaves with epoch -2 must give its instance ID"
    } else if epoch < STATIC_LEAVE_EPOCH {
        "no epoch is below -2"
    } else {
        let allowed = cx.settings.assignors.iter().map(|it| it.name());
        let asked = request.server_assignor.as_deref();
        if asked.is_none_or(|asked| allowed.clone().any(|name| name == asked)) {
            return Ok(());
        }
        let names = Vec::from_iter(allowed).join(" or ");
        let cause = format!("there is no such assignor; set group.remote.assignor to {names}");
        return Err(Refusal::new(UnsupportedAssignor, cause));
    };
    Err(Refusal::new(InvalidRequest, fault))
}
