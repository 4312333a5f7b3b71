//! The records that create topics and add partitions.

use doppel_runtime::TopicId;
use doppel_runtime::limits::PARTITIONS;

use super::apply::{Outcome, malformed};
use super::{Applied, Changes, CreateTopic, Image, Partition, Refusal, Run, Topic};
use crate::check_topic_name;

impl Image {
    pub(super) fn create_topic(&mut self, create: &CreateTopic, changes: &mut Changes) -> Outcome {
        check_shape(create)?;
        let name = &create.name;
        if let Some(tie) = &create.mirror
            && self.known_mirror(&tie.name)?.stopped
        {
            return Err(Refusal::MirrorStopped(tie.name.clone()));
        }
        self.check_not_being_deleted(create)?;
        let freed = self.partitions_replaced_by(create)?;
        if let Some(holder) = self.topic_by_id(create.id) {
            return Err(Refusal::TopicIdTaken {
                id: create.id,
                name: holder.name.to_string(),
            });
        }
        self.check_no_collision(name)?;
        let (held, asked) = (self.partition_count() - freed, create.partitions.len());
        if held + asked > PARTITIONS {
            return Err(Refusal::TooManyPartitions { held, asked });
        }

        if let Some(old) = create.replaces {
            self.replace_topic(old, changes);
        }
        let mut topic = Topic {
            name: name.as_str().into(),
            id: create.id,
            configs: create.configs.clone(),
            partitions: create
                .partitions
                .iter()
                .map(|it| self.settled(it))
                .collect(),
            mirror: create.mirror.clone(),
            run: Run::default(),
            handed_to: None,
            handed_in: 0,
            closure: None,
            created_in: match self.members.is_empty() {
                true => 0,
                false => self.version + 1,
            },
        };
        self.fence_old_replicas(&mut topic);
        Ok(self.change_topics([topic], changes))
    }

    /// Whether a new topic may have this name.
    pub fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        match self.topic(name) {
            Some(holder) => Err(Refusal::TopicExists {
                name: name.to_owned(),
                id: holder.id,
            }),
            None => self.check_no_collision(name),
        }
    }

    fn check_no_collision(&self, name: &str) -> Result<(), Refusal> {
        self.colliding_name(name).map_or(Ok(()), |existing| {
            Err(Refusal::NameCollision {
                name: name.to_owned(),
                existing: existing.into(),
            })
        })
    }

    /// Checks that the name is free, or held by the topic to be replaced.
    fn partitions_replaced_by(&self, create: &CreateTopic) -> Result<usize, Refusal> {
        let Some(holder) = self.topic(&create.name) else {
            return create
                .replaces
                .map_or(Ok(0), |id| Err(Refusal::UnknownTopic(id)));
        };
        if create.replaces != Some(holder.id) {
            return Err(Refusal::TopicExists {
                name: create.name.clone(),
                id: holder.id,
            });
        }
        holder.check_not_mirroring()?;
        Ok(holder.partitions.len())
    }

    pub(super) fn add_partitions(
        &mut self,
        id: TopicId,
        count: usize,
        partition: &Partition,
        changes: &mut Changes,
    ) -> Outcome {
        check_partitions(std::slice::from_ref(partition))?;
        let mut topic = self.known_topic(id)?.clone();
        topic.check_not_mirroring()?;
        let held = topic.partitions.len();
        if count <= held {
            let topic = topic.name.to_string();
            return Err(Refusal::NoMorePartitions { topic, held });
        }
        self.check_room(count - held)?;
        topic
            .partitions
            .extend(vec![self.settled(partition); count - held]);
        Ok(self.change_topics([topic], changes))
    }

    pub(super) fn append_partitions(
        &mut self,
        id: TopicId,
        held: usize,
        partitions: &[Partition],
        changes: &mut Changes,
    ) -> Outcome {
        check_partitions(partitions)?;
        let mut topic = self.known_topic(id)?.clone();
        topic.check_not_mirroring()?;
        if topic.partitions.len() != held {
            let (held, topic) = (topic.partitions.len(), topic.name.to_string());
            return Err(Refusal::NoMorePartitions { topic, held });
        }
        self.check_room(partitions.len())?;
        (topic.partitions).extend(partitions.iter().map(|it| self.settled(it)));
        Ok(self.change_topics([topic], changes))
    }

    /// Whether this many more partitions fit.
    pub fn check_room(&self, asked: usize) -> Result<(), Refusal> {
        let held = self.partition_count();
        if held.saturating_add(asked) > PARTITIONS {
            return Err(Refusal::TooManyPartitions { held, asked });
        }
        Ok(())
    }

    pub(super) fn grow(
        &mut self,
        id: TopicId,
        partitions: &[Partition],
        changes: &mut Changes,
    ) -> Outcome {
        let mut topic = self.known_topic(id)?.clone();
        let added = partitions.get(topic.partitions.len()..).unwrap_or_default();
        if added.is_empty() || topic.running_mirror().is_none() {
            return Ok(Applied::Unchanged);
        }
        self.check_room(added.len())?;
        topic
            .partitions
            .extend(added.iter().map(|it| self.settled(it)));
        Ok(self.change_topics([topic], changes))
    }
}

fn check_shape(create: &CreateTopic) -> Result<(), Refusal> {
    check_topic_name(&create.name)?;
    if create.id.is_none() {
        return Err(malformed("a topic's ID is zero"));
    }
    check_partitions(&create.partitions)
}

pub(super) fn check_partitions(partitions: &[Partition]) -> Result<(), Refusal> {
    if partitions.is_empty() {
        Err(malformed("a topic has no partitions"))
    } else if partitions.iter().any(|p| !p.replicas.contains(&p.leader)) {
        Err(malformed("a partition's leader is not one of its replicas"))
    } else if partitions.iter().any(|p| p.leader_epoch.0 < 0) {
        Err(malformed("a partition's leader epoch is negative"))
    } else {
        Ok(())
    }
}
