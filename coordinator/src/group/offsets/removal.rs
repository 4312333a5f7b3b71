//! How offsets end: by OffsetDelete, with their group or topic, or by age.

use std::collections::BTreeSet;

use doppel_cluster::Image;
use kafka_protocol::ResponseError::{
    GroupIdNotFound, GroupSubscribedToTopic, InvalidGroupId, NonEmptyGroup,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::outcomes::Outcomes;
use super::{OffsetIndex, Offsets, Slot};
use crate::group::classic::State;
use crate::group::context::{Context, Id};
use crate::group::membership::Membership;
use crate::group::{Group, GroupCoordinator};

impl GroupCoordinator {
    pub fn delete_offsets(&mut self, request: &OffsetDeleteRequest) -> OffsetDeleteResponse {
        let topics = request.topics.iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|it| (it.partition_index, ()));
            (&topic.name, indexes)
        });
        let (mut outcomes, known) = Outcomes::sort_out(&self.cx.image, topics);
        let deleted = self.visit(&request.group_id, |group, cx| {
            match &group.membership {
                _ if cx.group.is_empty() => return Err(InvalidGroupId),
                Membership::Absent | Membership::Share(_) => return Err(GroupIdNotFound),
                Membership::Classic(it) if !it.is_empty() && !it.is_of_consumers() => {
                    return Err(NonEmptyGroup);
                }
                _ => {}
            }
            for topic in known {
                let name = topic.name.as_str().into();
                let indexes = topic.partitions.iter().map(|(index, ())| *index);
                let mut code = GroupSubscribedToTopic.code();
                if !group.membership.subscribes_to(topic.name) {
                    (indexes.clone()).for_each(|index| group.offsets.delete(&name, index, cx));
                    code = 0;
                }
                outcomes.add(topic.name, indexes.map(|index| (index, code)));
            }
            Ok(())
        });
        if let Err(code) = deleted {
            return OffsetDeleteResponse::default().with_error_code(code.code());
        }
        let topics = outcomes.topics.into_iter().map(|(name, codes)| {
            let partitions = codes.into_iter().map(|(index, code)| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            OffsetDeleteResponseTopic::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}

impl OffsetIndex {
    /// The names whose offsets are of a topic that the image does not have.
    pub fn take_deleted_topics(&mut self, image: &Image) -> BTreeSet<Id> {
        let gone = self.topics.extract_if(.., |name, known| {
            image.topic(name).is_none_or(|it| !known.is(it))
        });
        gone.map(|(name, _)| name).collect()
    }
}

impl Group {
    pub(in crate::group) fn delete(&mut self, cx: &mut Context) {
        self.offsets.delete_where(|_| true, |_| true, cx);
        self.membership.dissolve(cx);
    }

    /// An offset's age counts from its commit, but in an empty classic group from when it emptied.
    /// A synced offset is not written while it stays the same, so its age counts only from when no
    /// source vouches for it any more.
    pub(in crate::group) fn expire(&mut self, cx: &mut Context) {
        if self.membership.is_share() {
            return self.expire_start_offsets(cx);
        }
        self.offsets.age_those_of_ended_runs(cx);
        let emptied_ms = match &self.membership {
            Membership::Classic(group) if group.protocol_type.is_some() => match group.state {
                State::Empty => Some(group.state_since_ms),
                State::Stable if group.knows_its_topics() => None,
                _ => return,
            },
            _ => None,
        };
        let (now_ms, retention_ms) = (cx.now_ms, cx.settings.offsets_retention_ms);
        let has_expired = |slot: &Slot| {
            let settled = slot.committed.as_ref().filter(|_| slot.pending.is_empty());
            settled.is_some_and(|it| {
                let since_ms = emptied_ms.unwrap_or(it.commit_ms);
                let due_ms = |since_ms: i64| since_ms.saturating_add(retention_ms);
                match &it.synced {
                    None => it.expire_ms.unwrap_or(due_ms(since_ms)) <= now_ms,
                    Some(synced) => {
                        synced.is_ageing && due_ms(since_ms.max(it.commit_ms)) <= now_ms
                    }
                }
            })
        };
        let is_unread = |topic: &str| !self.membership.subscribes_to(topic);
        self.offsets.delete_where(is_unread, has_expired, cx);
        if self.offsets.is_empty() && self.membership.is_empty() {
            self.membership.dissolve(cx);
        }
    }

    /// As in Kafka, a share group and its offsets stay. Only a copy goes, of what a running mirror's source
    /// has dropped.
    fn expire_start_offsets(&mut self, cx: &mut Context) {
        if !self.membership.is_empty() || self.offsets.is_empty() {
            return;
        }
        let (image, before_ms) = (
            cx.image.clone(),
            cx.now_ms - cx.settings.offsets_retention_ms,
        );
        let is_mirrored = |name: &str| {
            image
                .topic(name)
                .is_some_and(|it| it.running_mirror().is_some())
        };
        let has_expired = |slot: &Slot| {
            let committed = slot
                .committed
                .as_ref()
                .filter(|it| it.commit_ms <= before_ms);
            committed.is_some_and(|it| it.synced.as_ref().is_some_and(|it| it.is_ageing))
        };
        self.offsets.delete_where(is_mirrored, has_expired, cx);
        if self.offsets.is_empty() {
            self.membership.dissolve(cx);
        }
    }
}

impl Offsets {
    pub fn delete_topics(&mut self, topics: &BTreeSet<Id>, cx: &mut Context) {
        self.delete_where(|topic| topics.contains(topic), |_| true, cx);
    }

    fn delete_where(
        &mut self,
        topic_goes: impl Fn(&str) -> bool,
        slot_goes: impl Fn(&Slot) -> bool,
        cx: &mut Context,
    ) {
        let topics = self.by_topic.iter().filter(|(topic, _)| topic_goes(topic));
        let doomed = topics.flat_map(|(topic, slots)| {
            let slots = slots.iter().filter(|(_, slot)| slot_goes(slot));
            slots.map(|(&index, _)| (topic.clone(), index))
        });
        for (topic, index) in Vec::from_iter(doomed) {
            self.delete(&topic, index, cx);
        }
    }
}
