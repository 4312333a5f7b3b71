//! Remembers topics' settings, which take longer to resolve than a batch does to validate.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use doppel_cluster::{NodeSettings, Topic, TopicSettings};
use doppel_runtime::TopicId;

use crate::shard::Shard;

/// Any change to the metadata gives the shard new settings, and so empties it.
#[derive(Default)]
pub(super) struct Resolved {
    under: Weak<NodeSettings>,
    topics: BTreeMap<TopicId, (Weak<Topic>, TopicSettings)>,
}

impl Shard {
    pub(crate) fn topic_settings(&self, topic: &Arc<Topic>) -> TopicSettings {
        let (node, mut resolved) = (
            self.settings.borrow(),
            self.transactions.resolved.borrow_mut(),
        );
        if resolved.under.as_ptr() != Arc::as_ptr(&node) {
            resolved.under = Arc::downgrade(&node);
            resolved.topics.clear();
        }
        match resolved.topics.get(&topic.id) {
            Some((known, settings)) if known.as_ptr() == Arc::as_ptr(topic) => *settings,
            _ => {
                let settings = TopicSettings::resolve(&node, &topic.configs);
                resolved
                    .topics
                    .insert(topic.id, (Arc::downgrade(topic), settings));
                settings
            }
        }
    }
}
