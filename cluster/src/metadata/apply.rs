//! Folds records into an image.
//!
//! The outcome depends only on the image and the record, since every replay must agree. Each
//! function makes all its checks before its first change.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::{LeaderEpoch, PartitionId, ProducerId, TopicId};

use super::record::PRODUCER_ID_BASES;
use super::{Applied, Changes, Image, Mirror, Record, Refusal, Topic};

pub(super) type Outcome = Result<Applied, Refusal>;

impl Image {
    /// Applies a record to this copy alone. On a clone, that is a dry run.
    pub fn apply(&mut self, record: &Record) -> Outcome {
        self.apply_noting(record, &mut Changes::default())
    }

    pub(crate) fn apply_noting(&mut self, record: &Record, changes: &mut Changes) -> Outcome {
        self.check_level_for(record)?;
        let applied = match record {
            Record::CreateTopic(create) => self.create_topic(create, changes),
            Record::DeleteTopic(id) => self.delete_topic(*id, changes),
            Record::ForgetTopics(ids) => self.forget_topics(ids),
            Record::LogsRemoved {
                node,
                epoch,
                removed,
            } => self.end_removals((*node, *epoch), removed, changes),
            Record::AddPartitions {
                topic,
                count,
                partition,
            } => self.add_partitions(*topic, *count, partition, changes),
            Record::AppendPartitions {
                topic,
                held,
                partitions,
            } => self.append_partitions(*topic, *held, partitions, changes),
            Record::GrowMirroredTopic { topic, partitions } => {
                self.grow(*topic, partitions, changes)
            }
            Record::RaiseLeaderEpochs(floors) => self.raise_leader_epochs(floors, changes),
            Record::CreateMirror {
                name,
                config,
                source_cluster_id,
            } => self.create_mirror(name, config, source_cluster_id, changes),
            Record::WithCredentials {
                mirror,
                credentials,
                record,
            } => {
                return self.apply_with_credentials((mirror, credentials), record, changes);
            }
            Record::SelectTopics { mirror, selection } => self.select(mirror, selection, changes),
            Record::StopTopics {
                mirror,
                topics,
                whole_mirror,
            } => self.stop(mirror, topics, *whole_mirror, changes),
            Record::StopDrained {
                mirror,
                topics,
                whole_mirror,
            } => self.stop_drained(mirror, topics, *whole_mirror, changes),
            Record::PauseTopics {
                mirror,
                topics,
                whole_mirror,
                paused,
            } => self.pause(mirror, topics, (*whole_mirror, *paused), changes),
            Record::DeleteMirror(name) => self.delete_mirror(name, changes),
            Record::MirrorAgain(again) => self.mirror_again(again, changes),
            Record::CutPartitions { topic, run, cuts } => self.cut(*topic, *run, cuts, changes),
            Record::SkipPartitions {
                topic,
                run,
                offsets,
            } => self.skip(*topic, *run, offsets, changes),
            Record::SyncSettings {
                topic,
                run,
                changes: edits,
            } => self.sync_settings(*topic, *run, edits, changes),
            Record::HandOverTopics { topics, to } => self.hand_over(topics, to, changes),
            Record::Mark(mark) => self.mark(mark, changes),
            Record::Provided { conditions, record } => {
                return self.apply_provided(conditions, record, changes);
            }
            Record::AllocateProducerIds { count, base } => self.allocate(*count, *base),
            Record::AlterSettings { of, changes: edits } => self.alter(of, edits, changes),
            Record::AlterHeldSettings(alter) => self.alter_held(alter, changes),
            Record::AlterQuotas { entity, changes } => self.alter_quotas(entity, changes),
            Record::AlterAcls(alter) => self.alter_acls(alter),
            Record::AlterUser { name, changes } => self.alter_user(name, changes),
            Record::SeedUsers(users) => self.seed_users(users),
            Record::SyncAccess(sync) => self.sync_access(sync),
            Record::RegisterNode {
                registration,
                after,
            } => self.register(registration, *after, changes),
            Record::UnregisterNode(id) => self.unregister(*id, changes),
            Record::RaiseFeatures(levels) => self.raise_features(levels),
            Record::AddReplicas(targets) => self.add_replicas(targets, changes),
            Record::SetNodeState { node, epoch, state } => {
                self.set_member_state((*node, *epoch), *state, changes)
            }
            Record::ChangeIsrs(wishes) => self.change_isrs(wishes, changes),
            Record::ElectLeaders {
                election,
                partitions,
            } => self.elect(*election, partitions, changes),
            Record::Reassign(targets) => self.reassign(targets, changes),
        }?;
        if applied != Applied::Unchanged {
            self.version += 1;
        }
        Ok(applied)
    }

    fn raise_leader_epochs(
        &mut self,
        floors: &[(PartitionId, LeaderEpoch)],
        changes: &mut Changes,
    ) -> Outcome {
        let mut raised: BTreeMap<TopicId, Topic> = BTreeMap::new();
        for &(PartitionId { topic: id, index }, floor) in floors {
            let topic = self.known_topic(id)?;
            let Some(partition) = topic.partition(index) else {
                return Err(Refusal::UnknownPartition {
                    topic: topic.name.to_string(),
                    index,
                });
            };
            if partition.leader_epoch < floor {
                let copy = raised.entry(id).or_insert_with(|| topic.clone());
                let epoch = &mut copy.partitions[index as usize].leader_epoch;
                *epoch = floor.max(*epoch);
            }
        }
        Ok(self.change_topics(raised.into_values(), changes))
    }

    fn allocate(&mut self, count: u32, base: ProducerId) -> Outcome {
        if count == 0 {
            return Err(malformed("a block of producer IDs is empty"));
        }
        let first = match self.next_producer_id {
            Some(next) => next,
            None if PRODUCER_ID_BASES.contains(&base.0) => base,
            None => {
                return Err(malformed(
                    "the producer ID base is not between 2^48 and 2^62",
                ));
            }
        };
        let next = first
            .0
            .checked_add(count.into())
            .ok_or(Refusal::ProducerIdsExhausted)?;
        self.next_producer_id = Some(ProducerId(next));
        Ok(Applied::ProducerIds { first, count })
    }

    pub(super) fn known_topic(&self, id: TopicId) -> Result<&Topic, Refusal> {
        Ok(self.topic_by_id(id).ok_or(Refusal::UnknownTopic(id))?)
    }

    pub(super) fn known_mirror(&self, name: &str) -> Result<&Mirror, Refusal> {
        Ok(self
            .mirror(name)
            .ok_or_else(|| Refusal::UnknownMirror(name.to_owned()))?)
    }

    pub(super) fn change_topics(
        &mut self,
        topics: impl IntoIterator<Item = Topic>,
        changes: &mut Changes,
    ) -> Applied {
        let mut applied = Applied::Unchanged;
        for topic in topics {
            changes.topics.insert(topic.id);
            self.put_topic(Arc::new(topic));
            applied = Applied::Changed;
        }
        applied
    }

    pub(super) fn change_mirror(&mut self, mirror: Mirror, changes: &mut Changes) -> Applied {
        changes.mirrors.insert(mirror.name.clone());
        self.mirrors.insert(mirror.name.clone(), Arc::new(mirror));
        Applied::Changed
    }
}

pub(super) fn malformed(problem: &str) -> Refusal {
    Refusal::Malformed(problem.to_owned())
}
