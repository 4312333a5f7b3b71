//! Folds the records about mirrors into an image.

use std::collections::BTreeMap;

use doppel_runtime::TopicId;
use doppel_runtime::limits::{MIRRORS, SELECTION_BYTES, SELECTIONS};

use super::apply::Outcome;
use super::{Applied, Changes, Desired, Image, Mirror, Refusal, Selection, Topic};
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
        };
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
        let running = topics
            .into_iter()
            .filter(|topic| topic.running_mirror().is_some());
        let mut stopped: Vec<Topic> = running.cloned().collect();
        for tie in stopped.iter_mut().filter_map(|topic| topic.mirror.as_mut()) {
            tie.desired = Desired::Stopped;
        }
        let marked = (whole && !mirror.stopped).then(|| Mirror {
            stopped: true,
            ..mirror.clone()
        });

        let applied = self.change_topics(stopped, changes);
        Ok(marked.map_or(applied, |mirror| self.change_mirror(mirror, changes)))
    }
}
