//! Describing, altering and deleting a share group's start offsets.

use std::collections::BTreeSet;

use doppel_runtime::Offset;
use doppel_runtime::limits::GROUP_BYTES;
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, InvalidCommitOffsetSize, InvalidGroupId, NonEmptyGroup,
    UnknownTopicOrPartition,
};
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest};

use super::{Committed, weight};
use crate::group::context::Id;
use crate::group::membership::Membership;
use crate::group::share::ShareGroup;
use crate::group::{Allowance, Group, GroupCoordinator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartOffset {
    pub offset: Offset,
    /// The offsets after it that the group has finished with.
    pub done: i64,
}

type Starts = Vec<(i32, Option<StartOffset>)>;

impl GroupCoordinator {
    /// Of the `asked` topics and partitions, or else of those that the group has or subscribes to. Another kind
    /// of group has none, and that is no error.
    pub fn start_offsets<'a>(
        &mut self,
        group: &str,
        asked: Option<impl Iterator<Item = (&'a str, &'a [i32])>>,
        allowance: &mut Allowance,
    ) -> Result<Vec<(String, Starts)>, ResponseError> {
        self.drop_offsets_of_deleted_topics();
        let group = self.groups.get(group).filter(|it| it.membership.is_share());
        let mut answer = |name: &str, indexes: &[i32]| {
            allowance.spend(128 * (1 + indexes.len()) + name.len())?;
            let start = |index| {
                let committed = group?.offsets.committed(name, index)?;
                let done = committed.deliveries.as_ref().map_or(0, |it| it.runs.done());
                let offset = Offset(committed.offset);
                Some(StartOffset { offset, done })
            };
            let starts = indexes.iter().map(|&index| (index, start(index)));
            Ok((name.to_owned(), starts.collect()))
        };
        if let Some(asked) = asked {
            return asked.map(|(name, indexes)| answer(name, indexes)).collect();
        }
        let Some(Group {
            membership: Membership::Share(share),
            offsets,
        }) = group
        else {
            return Ok(Vec::new());
        };
        let names = BTreeSet::from_iter(offsets.by_topic.keys().chain(share.members.topics.keys()));
        let topics = names.into_iter().filter_map(|name| {
            let count = self.cx.image.topic(name)?.partitions.len() as i32;
            let indexes = match share.members.topics.count(name) {
                0 => Vec::from_iter(offsets.by_topic[name].keys().copied()),
                _ => Vec::from_iter(0..count),
            };
            Some(answer(name, &indexes))
        });
        topics.collect()
    }

    /// Creates the group if need be, and if any of the topics exists. A negative offset leaves the partition to `share.auto.offset.reset`.
    pub fn alter_start_offsets(
        &mut self,
        request: &AlterShareGroupOffsetsRequest,
        now_ms: i64,
    ) -> Result<Vec<AlterShareGroupOffsetsResponseTopic>, ResponseError> {
        self.cx.now_ms = now_ms;
        self.drop_offsets_of_deleted_topics();
        self.visit(&request.group_id, |group, cx| {
            let mut names = request.topics.iter().map(|it| &it.topic_name);
            let has_effect = names.any(|name| cx.image.topic(name).is_some());
            if (has_effect && group.exists()) || cx.group.is_empty() {
                group.check_is_idle_share(&cx.group)?;
            }
            let (mut written, mut growth) = (0, 0);
            for topic in &request.topics {
                let (name, bytes) = (&topic.topic_name, weight(&cx.group, &topic.topic_name, ""));
                let indexes = topic.partitions.iter().map(|it| it.partition_index);
                written += bytes * indexes.len();
                growth += bytes
                    * indexes
                        .filter(|&it| group.offsets.slot(name, it).is_none())
                        .count();
            }
            if written > GROUP_BYTES || !cx.fits(growth) {
                return Err(InvalidCommitOffsetSize);
            }
            if has_effect && !group.exists() {
                group.membership = ShareGroup::create(cx).into();
            }
            let image = cx.image.clone();
            let topics = request.topics.iter().map(|asked| {
                let topic = image.topic(&asked.topic_name);
                let partitions = asked.partitions.iter().map(|it| {
                    let (index, start) = (it.partition_index, Offset(it.start_offset));
                    let answer = AlterShareGroupOffsetsResponsePartition::default()
                        .with_partition_index(index);
                    match topic.filter(|topic| topic.partition(index).is_some()) {
                        None => {
                            let cause = Some("there is no such topic or partition".into());
                            return (answer.with_error_code(UnknownTopicOrPartition.code()))
                                .with_error_message(cause);
                        }
                        Some(topic) if start.0 < 0 => {
                            group.offsets.delete(&Id::from(&*topic.name), index, cx)
                        }
                        Some(topic) => {
                            let committed = Committed::start_at(start, topic, cx);
                            group.offsets.store(topic, index, committed, None, cx);
                        }
                    }
                    answer
                });
                AlterShareGroupOffsetsResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_topic_name(asked.topic_name.clone())
                    .with_topic_id(topic.map(|it| it.id.0).unwrap_or_default())
            });
            Ok(topics.collect())
        })
    }

    pub fn delete_start_offsets(
        &mut self,
        request: &DeleteShareGroupOffsetsRequest,
    ) -> Result<Vec<DeleteShareGroupOffsetsResponseTopic>, ResponseError> {
        self.drop_offsets_of_deleted_topics();
        self.visit(&request.group_id, |group, cx| {
            if !request.topics.is_empty() {
                group.check_is_idle_share(&cx.group)?;
            }
            let topics = request.topics.iter().map(|asked| {
                let name = Id::from(asked.topic_name.as_str());
                let answer = DeleteShareGroupOffsetsResponseTopic::default()
                    .with_topic_name(asked.topic_name.clone());
                let Some((topic, slots)) =
                    cx.image.topic(&name).zip(group.offsets.by_topic.get(&name))
                else {
                    let cause =
                        Some("the group has no start offset in a topic of this name".into());
                    return (answer.with_error_code(UnknownTopicOrPartition.code()))
                        .with_error_message(cause);
                };
                let answer = answer.with_topic_id(topic.id.0);
                for index in Vec::from_iter(slots.keys().copied()) {
                    group.offsets.delete(&name, index, cx);
                }
                answer
            });
            Ok(topics.collect())
        })
    }
}

impl Group {
    fn check_is_idle_share(&self, id: &str) -> Result<(), ResponseError> {
        match &self.membership {
            _ if id.is_empty() => Err(InvalidGroupId),
            Membership::Share(group) if group.members.is_empty() => Ok(()),
            Membership::Share(_) => Err(NonEmptyGroup),
            _ => Err(GroupIdNotFound),
        }
    }
}
