//! Folds the records about mirrors into an image.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::TopicId;
use doppel_runtime::limits::{MIRRORS, SELECTION_BYTES, SELECTIONS};
use doppel_security::Sealed;

use super::apply::Outcome;
use super::{
    Applied, Changes, Desired, Image, Mirror, Record, Refusal, Selection, SettingsOf, Topic,
};
use crate::check_mirror_name;

impl Image {
    pub(super) fn create_mirror(
        &mut self,
        name: &str,
        config: &BTreeMap<String, String>,
        source_cluster_id: &str,
        changes: &mut Changes,
    ) -> Outcome {
        check_mirror_name(name)?;
        if self.mirrors.contains_key(name) {
            return Err(Refusal::MirrorExists(name.to_owned()));
        }
        if self.mirrors.len() >= MIRRORS {
            return Err(Refusal::TooManyMirrors);
        }
        let mirror = Mirror {
            name: name.to_owned(),
            config: config.clone(),
            source_cluster_id: source_cluster_id.to_owned(),
            selection: Vec::new(),
            stopped: false,
            paused: false,
            dropped: Default::default(),
            compiled: Default::default(),
            reversal: None,
            credentials: None,
        };
        Ok(self.change_mirror(mirror, changes))
    }

    pub(super) fn apply_with_credentials(
        &mut self,
        (name, credentials): (&str, &Option<Arc<Sealed>>),
        record: &Record,
        changes: &mut Changes,
    ) -> Outcome {
        if !matches!(record, Record::CreateMirror { name: named, .. } | Record::AlterSettings { of: SettingsOf::Mirror(named), .. } if named == name)
        {
            return Err(Refusal::Malformed(
                "credentials go only with their mirror's settings".to_owned(),
            ));
        }
        let (applied, mut mirror) = (
            self.apply_noting(record, changes)?,
            self.known_mirror(name)?.clone(),
        );
        if mirror.credentials == *credentials {
            return Ok(applied);
        }
        mirror.credentials.clone_from(credentials);
        self.version += u64::from(applied == Applied::Unchanged);
        Ok(self.change_mirror(mirror, changes))
    }

    pub(super) fn select(
        &mut self,
        name: &str,
        selection: &Selection,
        changes: &mut Changes,
    ) -> Outcome {
        let mut mirror = self.known_mirror(name)?.clone();
        if !mirror.selection.contains(selection) {
            mirror.selection.push(selection.clone());
        } else if !mirror.stopped {
            return Ok(Applied::Unchanged);
        }
        let bytes: usize = mirror
            .selection
            .iter()
            .map(|s| s.include.len() + s.exclude.len())
            .sum();
        if mirror.selection.len() > SELECTIONS || bytes > SELECTION_BYTES {
            return Err(Refusal::SelectionFull(mirror.name));
        }
        mirror.stopped = false;
        Ok(self.change_mirror(mirror, changes))
    }

    pub(super) fn stop(
        &mut self,
        name: &str,
        ids: &[TopicId],
        whole: bool,
        changes: &mut Changes,
    ) -> Outcome {
        let mirror = self.known_mirror(name)?;
        let stopped = self.with_desired(name, ids, whole, Desired::Stopped)?;
        let marked = (whole && !mirror.stopped).then(|| Mirror {
            stopped: true,
            paused: false,
            ..mirror.clone()
        });
        let applied = self.change_topics(stopped, changes);
        Ok(marked.map_or(applied, |mirror| self.change_mirror(mirror, changes)))
    }

    pub(super) fn pause(
        &mut self,
        name: &str,
        ids: &[TopicId],
        (whole, paused): (bool, bool),
        changes: &mut Changes,
    ) -> Outcome {
        let mirror = self.known_mirror(name)?;
        let desired = if paused {
            Desired::Paused
        } else {
            Desired::Mirroring
        };
        let topics = self.with_desired(name, ids, whole, desired)?;
        let marked = (whole && !mirror.stopped && mirror.paused != paused).then(|| Mirror {
            paused,
            ..mirror.clone()
        });
        let applied = self.change_topics(topics, changes);
        Ok(marked.map_or(applied, |mirror| self.change_mirror(mirror, changes)))
    }

    pub(super) fn delete_mirror(&mut self, name: &str, changes: &mut Changes) -> Outcome {
        self.known_mirror(name)?;
        let mut freed = Vec::new();
        for topic in self.topics_of(name) {
            topic.check_not_mirroring()?;
            freed.push(Topic {
                mirror: None,
                ..Topic::clone(topic)
            });
        }
        self.change_topics(freed, changes);
        self.release_claims(name);
        self.mirrors.remove(name);
        changes.mirrors.insert(name.to_owned());
        Ok(Applied::Changed)
    }

    /// The topics that `desired` changes, as they are then. A stopped topic stays so.
    fn with_desired(
        &self,
        name: &str,
        ids: &[TopicId],
        whole: bool,
        desired: Desired,
    ) -> Result<Vec<Topic>, Refusal> {
        let mut topics = Vec::new();
        for &id in ids {
            let topic = self.known_topic(id)?;
            if topic.mirror.as_ref().is_none_or(|tie| tie.name != name) {
                let topic = topic.name.to_string();
                return Err(Refusal::NotInMirror {
                    topic,
                    mirror: name.to_owned(),
                });
            }
            topics.push(topic);
        }
        if whole {
            topics = self.topics_of(name).map(|topic| &**topic).collect();
        }
        topics.retain(|topic| {
            topic
                .running_mirror()
                .is_some_and(|tie| tie.desired != desired)
        });
        let mut topics: Vec<Topic> = topics.into_iter().cloned().collect();
        for tie in topics.iter_mut().filter_map(|topic| topic.mirror.as_mut()) {
            tie.desired = desired;
        }
        Ok(topics)
    }
}
