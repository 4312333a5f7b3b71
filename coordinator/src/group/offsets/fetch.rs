//! OffsetFetch.

use kafka_protocol::ResponseError::{self, UnknownMemberId, UnstableOffsetCommit};
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};

use super::{Offsets, Slot};
use crate::group::context::text;
use crate::group::membership::Membership;
use crate::group::{Allowance, GroupCoordinator};

impl GroupCoordinator {
    /// A share group, or one that does not exist, has no offsets, and that is no error.
    pub fn fetch_offsets(
        &mut self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
        allowance: &mut Allowance,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ResponseError> {
        self.drop_offsets_of_deleted_topics();
        let (group, none) = (
            self.groups.get(request.group_id.as_str()),
            Offsets::default(),
        );
        if let Some(Membership::Consumer(consumer)) = group.map(|it| &it.membership)
            && (request.member_id.is_some() || request.member_epoch >= 0)
        {
            let member = request.member_id.as_deref().ok_or(UnknownMemberId)?;
            consumer.check_epoch(member, request.member_epoch, false)?;
        }
        let group = group.filter(|it| !it.membership.is_share());
        let offsets = group.map_or(&none, |it| &it.offsets);

        let mut answer =
            |name: TopicName, slots: &mut dyn Iterator<Item = (i32, Option<&Slot>)>| {
                allowance.spend(128 + name.len())?;
                let partitions = slots.map(|(index, slot)| {
                    let fetched = fetched(index, slot, require_stable);
                    let metadata = fetched.metadata.as_deref().unwrap_or_default();
                    allowance.spend(128 + metadata.len()).map(|()| fetched)
                });
                Ok(OffsetFetchResponseTopics::default()
                    .with_name(name)
                    .with_partitions(partitions.collect::<Result<_, ResponseError>>()?))
            };
        if let Some(topics) = &request.topics {
            let topics = topics.iter().map(|topic| {
                let indexes = topic.partition_indexes.iter();
                let mut slots = indexes.map(|&index| (index, offsets.slot(&topic.name, index)));
                answer(topic.name.clone(), &mut slots)
            });
            return topics.collect();
        }
        let topics = offsets.by_topic.iter().filter_map(|(name, slots)| {
            let slots = slots.iter().filter(|(_, slot)| slot.committed.is_some());
            let mut slots = slots.map(|(&index, slot)| (index, Some(slot))).peekable();
            slots.peek()?;
            Some(answer(TopicName(text(name)), &mut slots))
        });
        topics.collect()
    }
}

fn fetched(index: i32, slot: Option<&Slot>, require_stable: bool) -> OffsetFetchResponsePartitions {
    let none = OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1);
    if require_stable && slot.is_some_and(|slot| !slot.pending.is_empty()) {
        return none.with_error_code(UnstableOffsetCommit.code());
    }
    match slot.and_then(|slot| slot.committed.as_ref()) {
        None => none,
        Some(committed) => none
            .with_committed_offset(committed.offset)
            .with_committed_leader_epoch(committed.leader_epoch)
            .with_metadata(Some(committed.metadata.clone())),
    }
}
