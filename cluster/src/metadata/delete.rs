//! Folds the two steps of a topic's deletion into an image.
//!
//! Between them the image keeps a [`DeletedTopic`], and lets no topic have that name or ID. So
//! files of that name are the deleted topic's, whenever a crash comes.

use doppel_runtime::TopicId;
use doppel_runtime::limits::DROPPED_TOPICS;

use super::apply::Outcome;
use super::{Applied, Changes, CreateTopic, DeletedTopic, Image, Refusal};

impl Image {
    /// The deleted topics whose logs may still be on disk, sorted by name.
    pub fn deleted_topics(&self) -> impl Iterator<Item = &DeletedTopic> {
        self.deleted.values()
    }

    /// This image as it will be once those logs are gone, to try creations on. The controller lets
    /// a real one wait for that.
    pub fn without_deleted_topics(mut self) -> Self {
        self.deleted.clear();
        self.deleted_names.clear();
        self
    }

    pub(super) fn delete_topic(&mut self, id: TopicId, changes: &mut Changes) -> Outcome {
        let topic = self.known_topic(id)?;
        topic.check_not_mirroring()?;
        let deleted = DeletedTopic {
            id,
            name: topic.name.clone(),
            partitions: topic.partitions.len(),
        };
        if let Some(tie) = &topic.mirror {
            let mut mirror = self.known_mirror(&tie.name)?.clone();
            if mirror.dropped.len() < DROPPED_TOPICS || mirror.dropped.contains_key(&*topic.name) {
                mirror
                    .dropped
                    .insert(topic.name.to_string(), tie.source_topic_id);
                self.change_mirror(mirror, changes);
            }
        }
        self.remove_topic(id);
        self.put_deleted(deleted);
        changes.topics.insert(id);
        Ok(Applied::Changed)
    }

    pub(super) fn put_deleted(&mut self, topic: DeletedTopic) {
        self.deleted_names.insert(topic.id, topic.name.clone());
        self.deleted.insert(topic.name.clone(), topic);
    }

    pub(super) fn deleted_by_id(&self, id: TopicId) -> Option<&DeletedTopic> {
        self.deleted.get(self.deleted_names.get(&id)?)
    }

    pub(super) fn forget_topics(&mut self, ids: &[TopicId]) -> Outcome {
        let mut applied = Applied::Unchanged;
        for name in ids.iter().filter_map(|id| self.deleted_names.remove(id)) {
            self.deleted.remove(&name);
            applied = Applied::Changed;
        }
        Ok(applied)
    }

    pub fn check_not_being_deleted(&self, create: &CreateTopic) -> Result<(), Refusal> {
        let named = self.deleted.get(create.name.as_str());
        match named.or_else(|| self.deleted_by_id(create.id)) {
            Some(deleted) => Err(Refusal::TopicBeingDeleted(deleted.name.to_string())),
            None => Ok(()),
        }
    }
}
