//! Folds a topic's deletion into an image, and keeps for each node the logs that it must remove.
//!
//! Logs are known on disk by name alone. So a node opens none that has a [`Removal`], and only its own
//! record ends one. Whenever it crashes, and however many images it skips, files of that name are then the
//! old replica's. No other node waits for it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use doppel_runtime::limits::{DROPPED_TOPICS, UNREMOVED_TOPICS};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId, TopicId};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Applied, Changes, CreateTopic, Image, NodeEpoch, Partition, Refusal, Topic};
use crate::MIRROR_STATE_TOPIC;

/// What one node must remove of the topics that have had one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub name: Arc<str>,
    /// Of the last of those topics.
    pub id: TopicId,
    pub partitions: BTreeSet<i32>,
    /// The version of the image that last added to it.
    pub version: u64,
    /// Under which the node may still be using the logs, if its metadata is behind.
    highest_epoch: LeaderEpoch,
}

/// By node, then by name. An image from before format version 5 has no members, and has its one node's
/// under [`NodeId::NONE`].
pub(super) type Removals = OrdMap<NodeId, OrdMap<Arc<str>, Arc<Removal>>>;

/// A [`Removal`] in a snapshot of format version 3 or 4.
#[derive(Serialize, Deserialize)]
pub(super) struct DeletedTopic {
    id: TopicId,
    name: Arc<str>,
    partitions: i32,
}

impl Image {
    /// Whether the cluster is one node, which then never has to wait for another.
    pub fn is_lone(&self) -> bool {
        self.members.len() <= 1
    }

    /// Sorted by name.
    pub fn removals_of(&self, node: NodeId) -> impl Iterator<Item = &Arc<Removal>> {
        let of_node = self.removals.get(&self.remover(node));
        of_node.into_iter().flat_map(OrdMap::values)
    }

    /// Whether the node is to have a partition's log open.
    pub fn holds(&self, node: NodeId, topic: &Topic, index: i32) -> bool {
        let removal = self.removal(node, &topic.name);
        (topic.partition(index)).is_some_and(|it| it.replicas.contains(&node))
            && removal.is_none_or(|it| !it.partitions.contains(&index))
    }

    /// This image as it will be once all those logs are gone, to try creations on. The controller lets
    /// a real one wait for that.
    pub fn without_deleted_topics(mut self) -> Self {
        self.removals.clear();
        self
    }

    /// A lone node could not open the new topic, so it says why at once.
    pub fn check_not_being_deleted(&self, create: &CreateTopic) -> Result<(), Refusal> {
        if !self.is_lone() {
            return Ok(());
        }
        let node = self.members.keys().next().copied().unwrap_or(NodeId::NONE);
        let named = self.removal(node, &create.name);
        match named.or_else(|| self.removals_of(node).find(|it| it.id == create.id)) {
            Some(removal) if self.topic(&removal.name).is_none() => {
                Err(Refusal::TopicBeingDeleted(removal.name.to_string()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn delete_topic(&mut self, id: TopicId, changes: &mut Changes) -> Outcome {
        let topic = self.known_topic(id)?.clone();
        topic.check_not_mirroring()?;
        let is_full = |node: &NodeId| {
            (self.removals.get(node)).is_some_and(|it| it.len() >= UNREMOVED_TOPICS)
        };
        if let Some(&node) = self.members.keys().find(|it| is_full(it)) {
            return Err(Refusal::TooManyRemovals(node));
        }
        if let Some(tie) = &topic.mirror {
            let mut mirror = self.known_mirror(&tie.name)?.clone();
            if mirror.dropped.len() < DROPPED_TOPICS || mirror.dropped.contains_key(&*topic.name) {
                mirror
                    .dropped
                    .insert(topic.name.to_string(), tie.source_topic_id);
                self.change_mirror(mirror, changes);
            }
        }
        self.drop_topic(&topic, changes);
        Ok(Applied::Changed)
    }

    /// For an empty topic whose name another takes. Its logs may still have a history, and a follower's
    /// may have records that were never committed.
    pub(super) fn replace_topic(&mut self, id: TopicId, changes: &mut Changes) {
        let topic = self.topic_by_id(id).expect("it was checked").clone();
        let before = self.members.is_empty().then(|| self.removals.clone());
        self.drop_topic(&topic, changes);
        // No record of an older format would have ended the removal.
        if let Some(before) = before {
            self.removals = before;
        }
    }

    fn drop_topic(&mut self, topic: &Topic, changes: &mut Changes) {
        for (index, partition) in (0..).zip(&topic.partitions) {
            for &node in &partition.replicas {
                self.add_removal(node, topic, Some(index), partition.leader_epoch);
            }
        }
        // Any node may lead the log that has its mirror states.
        if self.topic(MIRROR_STATE_TOPIC).is_some() {
            for node in Vec::from_iter(self.members.keys().copied()) {
                self.add_removal(node, topic, None, LeaderEpoch(0));
            }
        }
        self.remove_topic(topic.id);
        changes.topics.insert(topic.id);
    }

    /// Comes before a partition is replaced by `after`.
    pub(super) fn note_dropped_replicas(&mut self, id: PartitionId, after: &Partition) {
        let topic = self.topic_by_id(id.topic).expect("it exists").clone();
        let before = topic.partition(id.index).expect("it exists");
        for &node in (before.replicas.iter()).filter(|it| !after.replicas.contains(it)) {
            self.add_removal(node, &topic, Some(id.index), before.leader_epoch);
        }
    }

    /// A mirror brings a deleted topic back under the same ID. Only the leader epoch then keeps a node
    /// that has not heard of the deletion from passing its old log off as a replica.
    pub(super) fn fence_old_replicas(&self, topic: &mut Topic) {
        let removals = self.removals.values().filter_map(|it| it.get(&topic.name));
        let same = removals.filter(|_| topic.mirror.is_some() && !self.is_lone());
        if let Some(highest) = same.map(|it| it.highest_epoch).max() {
            for partition in topic.partitions.iter_mut() {
                partition.leader_epoch = partition.leader_epoch.max(highest.raised_by(1));
            }
        }
    }

    /// The epoch keeps out the late word of an earlier process. This one may be removing the logs
    /// again, and must not open them meanwhile.
    pub(super) fn end_removals(
        &mut self,
        (node, epoch): (NodeId, NodeEpoch),
        removed: &[(Arc<str>, u64)],
        changes: &mut Changes,
    ) -> Outcome {
        if !self.members.is_empty() && self.member(node).is_none_or(|it| it.epoch != epoch) {
            return Err(Refusal::StaleNode(node));
        }
        let mut applied = Applied::Unchanged;
        for (name, version) in removed {
            if (self.removal(node, name)).is_some_and(|it| it.version == *version) {
                self.end_removal(node, name);
                changes.topics.extend(self.topic(name).map(|it| it.id));
                applied = Applied::Changed;
            }
        }
        Ok(applied)
    }

    pub(super) fn forget_topics(&mut self, ids: &[TopicId]) -> Outcome {
        let ids = HashSet::<&TopicId>::from_iter(ids);
        let ended = self
            .removals_of(NodeId::NONE)
            .filter(|it| ids.contains(&it.id));
        let mut applied = Applied::Unchanged;
        for removal in Vec::from_iter(ended.cloned()) {
            self.end_removal(NodeId::NONE, &removal.name);
            applied = Applied::Changed;
        }
        Ok(applied)
    }

    /// The first node to register is the one that wrote the older records.
    pub(super) fn adopt_removals(&mut self, node: NodeId) {
        if let Some(removals) = self.removals.remove(&NodeId::NONE) {
            self.removals.insert(node, removals);
        }
    }

    pub(super) fn put_deleted(&mut self, topic: DeletedTopic) {
        let removal = Removal {
            name: topic.name,
            id: topic.id,
            partitions: (0..topic.partitions).collect(),
            version: 0,
            highest_epoch: LeaderEpoch(0),
        };
        self.put_removal(NodeId::NONE, removal.into());
    }

    pub(super) fn put_removal(&mut self, node: NodeId, removal: Arc<Removal>) {
        let of_node = self.removals.entry(node).or_default();
        of_node.insert(removal.name.clone(), removal);
    }

    fn remover(&self, node: NodeId) -> NodeId {
        match self.members.is_empty() {
            true => NodeId::NONE,
            false => node,
        }
    }

    fn removal(&self, node: NodeId, name: &str) -> Option<&Arc<Removal>> {
        self.removals.get(&self.remover(node))?.get(name)
    }

    fn add_removal(&mut self, node: NodeId, topic: &Topic, index: Option<i32>, epoch: LeaderEpoch) {
        let (node, version) = (self.remover(node), self.version + 1);
        let empty = || Removal {
            name: topic.name.clone(),
            id: topic.id,
            partitions: BTreeSet::new(),
            version: 0,
            highest_epoch: LeaderEpoch(0),
        };
        let of_node = self.removals.entry(node).or_default();
        let removal = of_node.entry(topic.name.clone());
        let removal = Arc::make_mut(removal.or_insert_with(|| empty().into()));
        removal.id = topic.id;
        removal.partitions.extend(index);
        // A replay of older records must give what their snapshot does.
        if node != NodeId::NONE {
            (removal.version, removal.highest_epoch) = (version, removal.highest_epoch.max(epoch));
        }
    }

    fn end_removal(&mut self, node: NodeId, name: &str) {
        let node = self.remover(node);
        if let Some(of_node) = self.removals.get_mut(&node) {
            of_node.remove(name);
            if of_node.is_empty() {
                self.removals.remove(&node);
            }
        }
    }
}
