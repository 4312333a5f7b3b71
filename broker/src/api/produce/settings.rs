//! Remembers topics' settings, which take longer to resolve than a batch does to validate.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use doppel_cluster::{NodeSettings, Topic, TopicSettings};
use doppel_runtime::TopicId;

/// Any change to the metadata gives the shard new settings, and so empties it.
struct Resolved {
    under: Weak<NodeSettings>,
    topics: BTreeMap<TopicId, (Weak<Topic>, TopicSettings)>,
}

thread_local! {
    static RESOLVED: RefCell<Resolved> = const {
        RefCell::new(Resolved { under: Weak::new(), topics: BTreeMap::new() })
    };
}

pub(super) fn of(topic: &Arc<Topic>, node: &Arc<NodeSettings>) -> TopicSettings {
    RESOLVED.with_borrow_mut(|resolved| {
        if resolved.under.as_ptr() != Arc::as_ptr(node) {
            resolved.under = Arc::downgrade(node);
            resolved.topics.clear();
        }
        match resolved.topics.get(&topic.id) {
            Some((known, settings)) if known.as_ptr() == Arc::as_ptr(topic) => *settings,
            _ => {
                let settings = TopicSettings::resolve(node, &topic.configs);
                resolved
                    .topics
                    .insert(topic.id, (Arc::downgrade(topic), settings));
                settings
            }
        }
    })
}
