//! All metadata at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doppel_runtime::{NodeId, PartitionId, ProducerId, TopicId};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::acl_index::AclIndex;
use super::delete::{DeletedTopic, Removals};
use super::{
    Acl, Credentials, Levels, Member, Mirror, Owners, Partition, QuotaEntity, Quotas, Removal,
    Topic,
};

type Settings = BTreeMap<String, String>;

static NONE: Settings = BTreeMap::new();

/// A clone shares its structure with the original, and never sees a later change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Image {
    pub(super) version: u64,
    pub(super) next_producer_id: Option<ProducerId>,
    pub(super) members: OrdMap<NodeId, Arc<Member>>,
    pub(super) levels: Arc<Levels>,
    pub(super) mirrors: OrdMap<String, Arc<Mirror>>,
    pub(super) node_settings: OrdMap<Option<NodeId>, Arc<Settings>>,
    pub(super) group_settings: OrdMap<String, Arc<Settings>>,
    pub(super) quotas: OrdMap<QuotaEntity, Quotas>,
    pub(super) quota_claims: OrdMap<super::QuotaId, super::QuotaClaim>,
    pub(super) acls: OrdMap<Acl, Owners>,
    /// Of the keys of `acls`.
    pub(super) acl_index: Arc<AclIndex>,
    pub(super) users: OrdMap<String, Arc<Credentials>>,
    pub(super) has_had_users: bool,
    pub(super) removals: Removals,
    by_id: OrdMap<TopicId, Arc<Topic>>,
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    by_collision_key: OrdMap<String, Arc<str>>,
    partition_count: usize,
}

impl Image {
    /// How many records have changed something.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// All topics, sorted by name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// The topics from this name on, sorted by name.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> {
        let from = self.by_name.range::<_, Arc<str>>(Arc::from(name)..);
        from.map(|(_, topic)| topic)
    }

    pub fn topic_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// The partitions of all topics.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn mirror(&self, name: &str) -> Option<&Arc<Mirror>> {
        self.mirrors.get(name)
    }

    /// All mirrors, sorted by name.
    pub fn mirrors(&self) -> impl Iterator<Item = &Arc<Mirror>> {
        self.mirrors.values()
    }

    /// A mirror's topics, stopped ones too, sorted by name. This looks at every topic.
    pub fn topics_of<'a>(&'a self, mirror: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.topics()
            .filter(move |topic| topic.mirror.as_ref().is_some_and(|m| m.name == mirror))
    }

    /// What was set at run time for one node, or with `None` as the default for all.
    pub fn node_settings(&self, node: Option<NodeId>) -> &Settings {
        self.node_settings.get(&node).map_or(&NONE, |set| set)
    }

    /// What was set for one consumer group.
    pub fn group_settings(&self, group_id: &str) -> &Settings {
        self.group_settings.get(group_id).map_or(&NONE, |set| set)
    }

    /// The groups that have settings, sorted.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.group_settings.keys().map(String::as_str)
    }

    /// The first producer ID not yet allocated, or `None` before the first allocation.
    pub fn next_producer_id(&self) -> Option<ProducerId> {
        self.next_producer_id
    }

    /// Another topic whose name differs from `name` only in '.' and '_'.
    pub(super) fn colliding_name(&self, name: &str) -> Option<&str> {
        let existing = self.by_collision_key.get(&collision_key(name)?)?;
        Some(&**existing).filter(|&existing| existing != name)
    }

    /// Adds a topic, or replaces the one with its name and ID.
    pub(super) fn put_topic(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.by_name.insert(topic.name.clone(), topic.clone());
        if let Some(old) = self.by_id.insert(topic.id, topic.clone()) {
            self.partition_count -= old.partitions.len();
        } else if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.insert(key, topic.name.clone());
        }
    }

    pub(super) fn remove_topic(&mut self, id: TopicId) {
        let Some(topic) = self.by_id.remove(&id) else {
            return;
        };
        self.partition_count -= topic.partitions.len();
        self.by_name.remove(&topic.name);
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove(&key);
        }
    }
}

/// Metric names turn '.' into '_', so Kafka keeps apart only names that differ otherwise.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

/// An image in a snapshot: without the indexes, which are rebuilt.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    next_producer_id: Option<ProducerId>,
    topics: Vec<Arc<Topic>>,
    mirrors: Vec<Arc<Mirror>>,
    /// Since format version 2.
    #[serde(default)]
    node_settings: Vec<(Option<NodeId>, Arc<Settings>)>,
    /// In format versions 3 and 4.
    #[serde(default, skip_serializing)]
    deleted: Vec<DeletedTopic>,
    /// Since format version 5.
    #[serde(default)]
    removals: Vec<(NodeId, Arc<Removal>)>,
    /// Since format version 3, like the next.
    #[serde(default)]
    group_settings: Vec<(String, Arc<Settings>)>,
    #[serde(default)]
    quotas: Vec<(QuotaEntity, Quotas)>,
    /// Since format version 5.
    #[serde(default)]
    members: Vec<Arc<Member>>,
    #[serde(default)]
    levels: Arc<Levels>,
    /// Since format version 6, like the rest.
    #[serde(default)]
    acls: Vec<(Acl, Owners)>,
    #[serde(default)]
    users: Vec<(String, Arc<Credentials>)>,
    #[serde(default)]
    has_had_users: bool,
    #[serde(default)]
    quota_claims: Vec<(super::QuotaId, super::QuotaClaim)>,
}

impl From<Image> for Stored {
    fn from(image: Image) -> Self {
        Self {
            version: image.version,
            next_producer_id: image.next_producer_id,
            topics: image.topics().cloned().collect(),
            mirrors: image.mirrors().cloned().collect(),
            members: image.members().cloned().collect(),
            levels: image.levels.clone(),
            deleted: Vec::new(),
            removals: (image.removals.iter())
                .flat_map(|(&node, all)| all.values().map(move |it| (node, it.clone())))
                .collect(),
            node_settings: image.node_settings.into_iter().collect(),
            group_settings: image.group_settings.into_iter().collect(),
            quotas: image.quotas.into_iter().collect(),
            quota_claims: image.quota_claims.into_iter().collect(),
            acls: image.acls.into_iter().collect(),
            users: image.users.into_iter().collect(),
            has_had_users: image.has_had_users,
        }
    }
}

impl From<Stored> for Image {
    fn from(stored: Stored) -> Self {
        let mut image = Self {
            version: stored.version,
            next_producer_id: stored.next_producer_id,
            mirrors: stored
                .mirrors
                .into_iter()
                .map(|m| (m.name.clone(), m))
                .collect(),
            members: stored.members.into_iter().map(|m| (m.id(), m)).collect(),
            levels: stored.levels,
            node_settings: stored.node_settings.into_iter().collect(),
            group_settings: stored.group_settings.into_iter().collect(),
            quotas: stored.quotas.into_iter().collect(),
            quota_claims: stored.quota_claims.into_iter().collect(),
            acl_index: Arc::new(stored.acls.iter().map(|(acl, _)| acl).collect()),
            acls: stored.acls.into_iter().collect(),
            users: stored.users.into_iter().collect(),
            has_had_users: stored.has_had_users,
            ..Self::default()
        };
        for topic in stored.topics {
            image.put_topic(topic);
        }
        for topic in stored.deleted {
            image.put_deleted(topic);
        }
        for (node, removal) in stored.removals {
            image.put_removal(node, removal);
        }
        image
    }
}

/// A new image, and where it differs from the last one that was handed out.
#[derive(Clone, Debug)]
pub struct Delta {
    pub image: Image,
    /// Created, changed or removed. A removed topic is not in the image.
    pub topics: Vec<TopicId>,
    pub mirrors: Vec<String>,
    pub members: Vec<NodeId>,
}

impl Delta {
    /// The step from an empty image to this one.
    pub fn whole(image: Image) -> Self {
        let mut changes = Changes::default();
        changes.add_all_of(&image);
        changes.into_delta(image)
    }
}

/// What records have touched since the last delta.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(super) topics: BTreeSet<TopicId>,
    pub(super) mirrors: BTreeSet<String>,
    pub(super) members: BTreeSet<NodeId>,
}

impl Changes {
    pub(crate) fn add_all_of(&mut self, image: &Image) {
        self.topics.extend(image.by_id.keys());
        self.members.extend(image.members.keys());
        self.mirrors.extend(image.mirrors.keys().cloned());
    }

    pub(crate) fn into_delta(self, image: Image) -> Delta {
        Delta {
            image,
            topics: self.topics.into_iter().collect(),
            mirrors: self.mirrors.into_iter().collect(),
            members: self.members.into_iter().collect(),
        }
    }
}
