//! Folds a change of settings into an image.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_runtime::limits::CONFIGURED_GROUPS;

use super::apply::Outcome;
use super::{Applied, Changes, Image, Refusal, SettingsOf};
use crate::settings::{TopicSettings, is_topic_default};

type Edits = BTreeMap<String, Option<String>>;

impl Image {
    pub(super) fn alter(
        &mut self,
        of: &SettingsOf,
        edits: &Edits,
        changes: &mut Changes,
    ) -> Outcome {
        match of {
            SettingsOf::Topic(id) => {
                let mut topic = self.known_topic(*id)?.clone();
                if edit(&mut topic.configs, edits) {
                    return Ok(self.change_topics([topic], changes));
                }
            }
            SettingsOf::Mirror(name) => {
                let mut mirror = self.known_mirror(name)?.clone();
                if edit(&mut mirror.config, edits) {
                    if edits.keys().any(|key| TopicSettings::is_set_by_mirror(key)) {
                        changes
                            .topics
                            .extend(self.topics_of(name).map(|topic| topic.id));
                    }
                    return Ok(self.change_mirror(mirror, changes));
                }
            }
            SettingsOf::Node(node) => {
                let mut settings = self.node_settings(*node).clone();
                if edit(&mut settings, edits) {
                    self.node_settings.insert(*node, Arc::new(settings));
                    if edits.keys().any(|key| is_topic_default(key)) {
                        changes.topics.extend(self.topics().map(|topic| topic.id));
                    }
                    return Ok(Applied::Changed);
                }
            }
            SettingsOf::Group(group) => {
                let mut settings = self.group_settings(group).clone();
                let is_new = settings.is_empty();
                if edit(&mut settings, edits) {
                    if settings.is_empty() {
                        self.group_settings.remove(group);
                    } else if is_new && self.group_settings.len() >= CONFIGURED_GROUPS {
                        return Err(Refusal::TooManyConfiguredGroups);
                    } else {
                        self.group_settings
                            .insert(group.clone(), Arc::new(settings));
                    }
                    return Ok(Applied::Changed);
                }
            }
        }
        Ok(Applied::Unchanged)
    }
}

/// Says whether anything changed.
pub(super) fn edit<K: Ord + Clone, V: PartialEq + Clone>(
    settings: &mut BTreeMap<K, V>,
    edits: &BTreeMap<K, Option<V>>,
) -> bool {
    let mut changed = false;
    for (key, value) in edits {
        let before = match value {
            Some(value) => settings.insert(key.clone(), value.clone()),
            None => settings.remove(key),
        };
        changed |= before != *value;
    }
    changed
}
