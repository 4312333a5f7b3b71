//! What the next Fetch request asks for: the client's side of a fetch session, without I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use hashlink::{LinkedHashMap, LinkedHashSet};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

/// The tagged field of a follower's partition that says how far it is durable, if not up to its offset.
pub const DURABLE_OFFSET_TAG: i32 = 10_000;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_LAST_EPOCH: i16 = 12;
pub(super) const FIRST_WITH_TOPIC_IDS: i16 = 13;
pub(super) const FIRST_WITH_REPLICA_STATE: i16 = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) topic: Arc<str>,
    pub(super) offset: Offset,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) last_fetched_epoch: LeaderEpoch,
    /// Only a follower says.
    pub(super) held: Option<Held>,
}

/// The offsets that are durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Held {
    pub(super) start: Offset,
    pub(super) end: Offset,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Those that were served last come last, or the first would starve the others.
    positions: LinkedHashMap<PartitionId, Position>,
    /// What the source's session does not know yet.
    changed: LinkedHashSet<PartitionId>,
    forgotten: LinkedHashMap<PartitionId, Arc<str>>,
    /// Left out of the session until their turn.
    parked: HashMap<PartitionId, Position>,
    session_id: i32,
    /// 0 asks for a new session, with every partition.
    session_epoch: i32,
    /// Whether the answer to the last request may carry the session on.
    may_continue: bool,
    version: i16,
}

impl Plan {
    pub(super) fn set(&mut self, id: PartitionId, position: Position) {
        if let Some(parked) = self.parked.get_mut(&id) {
            *parked = position;
            return;
        }
        // The session would keep quiet about a partition that it never saw leave.
        if self.forgotten.remove(&id).is_some() {
            self.restart();
        }
        if self.positions.get(&id) != Some(&position) {
            self.positions.insert(id, position);
            self.changed.insert(id);
        }
    }

    /// Leaves a partition out of the requests, until [`Self::resume`].
    pub(super) fn park(&mut self, id: PartitionId) {
        if let Some(position) = self.positions.get(&id).cloned() {
            self.remove(id);
            self.parked.insert(id, position);
        }
    }

    pub(super) fn resume(&mut self, id: PartitionId) {
        if let Some(position) = self.parked.remove(&id) {
            self.forgotten.remove(&id);
            self.set(id, position);
        }
    }

    pub(super) fn remove(&mut self, id: PartitionId) {
        self.parked.remove(&id);
        if let Some(position) = self.positions.remove(&id) {
            self.changed.remove(&id);
            self.forgotten.insert(id, position.topic);
        }
    }

    /// Makes the next request a full one. It names the old session, so that the source drops it.
    pub(super) fn restart(&mut self) {
        self.session_epoch = 0;
        self.may_continue = false;
    }

    /// The request's session fields and partitions, and which partitions those are.
    pub(super) fn request(
        &mut self,
        version: i16,
        partition_max_bytes: i32,
    ) -> (FetchRequest, HashSet<PartitionId>) {
        if std::mem::replace(&mut self.version, version) != version {
            self.restart();
        }
        self.may_continue = true;
        let (changed, mut forgotten) = (
            std::mem::take(&mut self.changed),
            std::mem::take(&mut self.forgotten),
        );
        let mut asked = Vec::from_iter(changed);
        if self.session_epoch == 0 {
            asked = self.positions.keys().copied().collect();
            forgotten.clear();
        }

        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let name = |topic: &str| TopicName(StrBytes::from_string(topic.to_owned()));
        let mut request = FetchRequest::default();
        for of_topic in asked.chunk_by(|a, b| a.topic == b.topic) {
            let partitions = of_topic.iter().map(|id| {
                let position = &self.positions[id];
                let mut partition = FetchPartition::default()
                    .with_partition(id.index)
                    .with_fetch_offset(position.offset.0)
                    .with_current_leader_epoch(position.leader_epoch.0)
                    .with_partition_max_bytes(partition_max_bytes);
                if let Some(held) = position.held {
                    partition.log_start_offset = held.start.0;
                    if held.end < position.offset {
                        let end = Bytes::copy_from_slice(&held.end.0.to_be_bytes());
                        (partition.unknown_tagged_fields).insert(DURABLE_OFFSET_TAG, end);
                    }
                }
                match version >= FIRST_WITH_LAST_EPOCH {
                    true => partition.with_last_fetched_epoch(position.last_fetched_epoch.0),
                    false => partition,
                }
            });
            let topic = FetchTopic::default().with_partitions(partitions.collect());
            request.topics.push(match by_id {
                true => topic.with_topic_id(of_topic[0].topic.0),
                false => topic.with_topic(name(&self.positions[&of_topic[0]].topic)),
            });
        }
        if version >= FIRST_WITH_SESSIONS {
            request.session_id = self.session_id;
            request.session_epoch = self.session_epoch;
            let forgotten = forgotten.iter().map(|(id, topic)| {
                let entry = ForgottenTopic::default().with_partitions(vec![id.index]);
                match by_id {
                    true => entry.with_topic_id(id.topic.0),
                    false => entry.with_topic(name(topic)),
                }
            });
            request.forgotten_topics_data = forgotten.collect();
        }
        (request, asked.into_iter().collect())
    }

    /// Notes the session ID of a response without a top-level error. With 0 the source has
    /// declined the session, or ended it.
    pub(super) fn answered(&mut self, session_id: i32) {
        self.session_id = session_id;
        self.session_epoch = match self.may_continue && session_id != 0 {
            true => self.session_epoch.checked_add(1).unwrap_or(1),
            false => 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use doppel_runtime::TopicId;

    use super::*;

    fn id(index: i32) -> PartitionId {
        let topic = TopicId::from([1; 16]);
        PartitionId { topic, index }
    }

    fn set(plan: &mut Plan, index: i32, offset: i64) {
        let position = Position {
            topic: "t".into(),
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(3),
            last_fetched_epoch: LeaderEpoch(2),
            held: None,
        };
        plan.set(id(index), position);
    }

    fn three_partitions() -> Plan {
        let mut plan = Plan::default();
        (0..3).for_each(|index| set(&mut plan, index, 0));
        plan
    }

    /// The session epoch, the partitions asked for, and those forgotten.
    fn next(plan: &mut Plan) -> (i32, Vec<i32>, Vec<i32>) {
        let request = plan.request(13, 1).0;
        let asked = request.topics.iter().flat_map(|topic| &topic.partitions);
        let forgotten = request.forgotten_topics_data.iter();
        (
            request.session_epoch,
            asked.map(|partition| partition.partition).collect(),
            forgotten
                .flat_map(|topic| topic.partitions.clone())
                .collect(),
        )
    }

    #[test]
    fn a_session_is_told_only_what_changed() {
        let mut plan = three_partitions();
        assert_eq!(next(&mut plan), (0, vec![0, 1, 2], vec![]));
        plan.answered(77);
        set(&mut plan, 0, 0);
        set(&mut plan, 1, 10);
        plan.remove(id(2));
        assert_eq!(next(&mut plan), (1, vec![1], vec![2]));
        plan.answered(77);
        assert_eq!(next(&mut plan), (2, vec![], vec![]));
    }

    #[test]
    fn without_a_session_the_partition_that_was_served_goes_last() {
        let mut plan = three_partitions();
        next(&mut plan);
        plan.answered(0);
        set(&mut plan, 0, 10);
        assert_eq!(next(&mut plan), (0, vec![1, 2, 0], vec![]));
    }

    #[test]
    fn a_partition_that_leaves_and_returns_during_a_request_starts_a_new_session() {
        let mut plan = three_partitions();
        next(&mut plan);
        plan.remove(id(1));
        set(&mut plan, 1, 0);
        plan.answered(77);
        assert_eq!(next(&mut plan), (0, vec![0, 2, 1], vec![]));
    }

    #[test]
    fn a_parked_partition_leaves_the_session_and_returns_where_it_has_got_to() {
        let mut plan = three_partitions();
        next(&mut plan);
        plan.answered(77);
        plan.park(id(0));
        plan.park(id(1));
        plan.resume(id(1));
        set(&mut plan, 0, 10);
        assert_eq!(next(&mut plan), (1, vec![1], vec![0]));
        plan.answered(77);
        plan.resume(id(0));
        assert_eq!(plan.positions[&id(0)].offset, Offset(10));
        assert_eq!(next(&mut plan), (2, vec![0], vec![]));
    }

    #[test]
    fn a_follower_names_a_partition_again_once_what_it_has_fetched_is_durable() {
        let mut plan = three_partitions();
        next(&mut plan);
        let mut tag_after_sync_to = |end| {
            plan.answered(77);
            let (start, end) = (Offset(2), Offset(end));
            let position = Position {
                offset: Offset(9),
                held: Some(Held { start, end }),
                ..plan.positions[&id(0)].clone()
            };
            plan.set(id(0), position);
            let asked = plan.request(13, 1).0.topics.remove(0).partitions.remove(0);
            assert_eq!((asked.fetch_offset, asked.log_start_offset), (9, 2));
            asked
                .unknown_tagged_fields
                .get(&DURABLE_OFFSET_TAG)
                .cloned()
        };
        assert_eq!(tag_after_sync_to(5).unwrap()[..], 5i64.to_be_bytes());
        assert_eq!(tag_after_sync_to(9), None);
    }

    #[test]
    fn requests_encode_at_every_version() {
        use kafka_protocol::protocol::Encodable;
        for version in 4..=18 {
            let mut plan = three_partitions();
            for session_id in [5, 5] {
                let request = plan.request(version, 1).0;
                request.encode(&mut Vec::new(), version).unwrap();
                plan.answered(session_id);
                plan.remove(id(0));
            }
        }
    }
}
