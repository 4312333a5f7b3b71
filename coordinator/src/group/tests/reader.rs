//! The simulation's consumers, which behave as clients do in either protocol.

use doppel_runtime::PartitionId;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;
use crate::group::embedded::{EmbeddedSubscription, read_assignment, write_assignment};

/// Where a classic consumer is. It is a cooperative one, and reads on through a rebalance.
pub enum Phase {
    MustJoin,
    Joining(Receiver<JoinGroupResponse>),
    Syncing(Receiver<SyncGroupResponse>),
    Steady,
}

pub struct Reader {
    pub topics: Vec<&'static str>,
    /// Whether it names its topics by a regular expression.
    pub uses_regex: bool,
    pub assignor: Option<&'static str>,
    pub instance_id: Option<String>,
    /// `None` in the consumer protocol.
    pub phase: Option<Phase>,
    pub id: String,
    pub epoch: i32,
    pub reads: Assignment,
}

impl Reader {
    /// With `has_faults` a response may be lost, and a revocation may be put off.
    pub fn act(&mut self, world: &mut World, has_faults: bool) {
        match self.phase.take() {
            Some(phase) => self.phase = Some(self.advance(phase, world)),
            None => self.beat(world, has_faults),
        }
    }

    pub fn leave(self, world: &mut World) {
        if self.phase.is_none() {
            let epoch = if self.instance_id.is_some() { -2 } else { -1 };
            world.beat(&self.heartbeat_request().with_member_epoch(epoch));
        } else {
            let leaver = MemberIdentity::default().with_member_id(text(&self.id));
            world.step(|groups, now_ms| groups.leave(GROUP, &[leaver], now_ms));
        }
    }

    pub fn rejoin(&mut self) {
        if let Some(phase @ Phase::Steady) = &mut self.phase {
            *phase = Phase::MustJoin;
        }
    }

    fn heartbeat_request(&self) -> ConsumerGroupHeartbeatRequest {
        let (names, regex) = match self.uses_regex {
            true => (&[][..], self.topics.join("|")),
            false => (&self.topics[..], String::new()),
        };
        let owned = by_topic(&self.reads).into_iter().map(|(id, indexes)| {
            TopicPartitions::default()
                .with_topic_id(id.0)
                .with_partitions(indexes)
        });
        heartbeat_request(&self.id, names)
            .with_member_epoch(self.epoch)
            .with_instance_id(self.instance_id.as_deref().map(text))
            .with_subscribed_topic_regex(Some(regex.into()))
            .with_server_assignor(self.assignor.map(text))
            .with_topic_partitions(Some(owned.collect()))
    }

    fn beat(&mut self, world: &mut World, has_faults: bool) {
        let response = world.beat(&self.heartbeat_request());
        if has_faults && world.rng.u8(..8) == 0 {
            return;
        }
        let Some(assignment) = response.assignment else {
            let code = code(response.error_code).unwrap();
            assert!(
                matches!(code, FencedMemberEpoch | UnreleasedInstanceId),
                "{code:?}"
            );
            (self.epoch, self.reads) = (0, Assignment::new());
            return;
        };
        self.epoch = response.member_epoch;
        if !has_faults || world.rng.bool() {
            self.reads.clear();
        }
        for assigned in assignment.topic_partitions {
            let (topic, indexes) = (TopicId(assigned.topic_id), assigned.partitions.into_iter());
            self.reads
                .extend(indexes.map(|index| PartitionId { topic, index }));
        }
    }

    fn advance(&mut self, phase: Phase, world: &mut World) -> Phase {
        match phase {
            Phase::MustJoin => {
                let metadata = subscription(&self.topics, &self.reads, &world.image);
                Phase::Joining(world.join(&join_request(&self.id, metadata)))
            }
            Phase::Joining(mut waiting) => match waiting.try_recv() {
                Ok(None) => Phase::Joining(waiting),
                Ok(Some(joined)) if joined.error_code == 0 => {
                    (self.id, self.epoch) = (joined.member_id.to_string(), joined.generation_id);
                    let request = sync_request(&self.id, self.epoch);
                    Phase::Syncing(
                        world.sync(&request.with_assignments(lead(&joined, &world.image))),
                    )
                }
                refused => self.recover(refused.ok().flatten().and_then(|it| code(it.error_code))),
            },
            Phase::Syncing(mut waiting) => match waiting.try_recv() {
                Ok(None) => Phase::Syncing(waiting),
                Ok(Some(synced)) if synced.error_code == 0 => {
                    let read = read_assignment(&synced.assignment, &world.image);
                    let before = std::mem::replace(&mut self.reads, read.unwrap_or_default().0);
                    match before.is_subset(&self.reads) {
                        true => Phase::Steady,
                        false => Phase::MustJoin,
                    }
                }
                refused => self.recover(refused.ok().flatten().and_then(|it| code(it.error_code))),
            },
            Phase::Steady => match world.heartbeat(&self.id, self.epoch) {
                None => Phase::Steady,
                refusal => self.recover(refusal),
            },
        }
    }

    fn recover(&mut self, refusal: Option<ResponseError>) -> Phase {
        match refusal {
            None | Some(RebalanceInProgress) => {}
            Some(IllegalGeneration) => self.reads.clear(),
            Some(UnknownMemberId) => (self.id, self.reads) = Default::default(),
            Some(other) => panic!("{other:?}"),
        }
        Phase::MustJoin
    }
}

/// Deals the partitions in turn, but holds back those that another member still owns.
fn lead(joined: &JoinGroupResponse, image: &Image) -> Vec<SyncGroupRequestAssignment> {
    let members = joined.members.iter();
    let members =
        Vec::from_iter(members.map(|it| EmbeddedSubscription::read(&it.metadata, image).unwrap()));
    let mut dealt = vec![Assignment::new(); members.len()];
    for topic in image.topics() {
        let takers = (0..members.len()).filter(|&it| members[it].topics.contains(&*topic.name));
        for (index, taker) in (0..topic.partitions.len() as i32).zip(takers.cycle()) {
            let topic = topic.id;
            let partition = PartitionId { topic, index };
            if (0..members.len()).all(|it| it == taker || !members[it].owned.contains(&partition)) {
                dealt[taker].insert(partition);
            }
        }
    }
    let assignments = joined.members.iter().zip(dealt).map(|(member, dealt)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(write_assignment(&dealt, &member.metadata, image))
    });
    assignments.collect()
}
