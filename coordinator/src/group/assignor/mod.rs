//! The assignors that run in the coordinator. Those of consumer groups give every partition to one
//! subscriber, and that of share groups to as many as it takes to leave no member idle.

mod range;
pub(super) mod simple;
mod uniform;

use std::collections::BTreeSet;
use std::rc::Rc;

use doppel_cluster::{Assignor, Image};
use doppel_runtime::{PartitionId, TopicId};

use super::context::Id;

pub(super) type Assignment = BTreeSet<PartitionId>;

pub(super) struct Topic {
    pub id: TopicId,
    pub partitions: i32,
}

pub(super) struct Subscriber<'a> {
    pub id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Ascending places in the list of topics. Members that subscribe alike may share them.
    pub topics: Rc<[usize]>,
    /// What the last run gave it.
    pub previous: &'a Assignment,
}

/// An assignment for each of `members`, in their order. Every topic has a subscriber.
pub(super) fn assign(
    assignor: Assignor,
    topics: &[Topic],
    members: &[Subscriber],
) -> Vec<Assignment> {
    match assignor {
        Assignor::Range => range::assign(topics, members),
        Assignor::Uniform => uniform::assign(topics, members),
    }
}

pub(super) fn by_topic(assignment: &Assignment) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics = Vec::<(TopicId, Vec<i32>)>::new();
    for partition in assignment {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == partition.topic => indexes.push(partition.index),
            _ => topics.push((partition.topic, vec![partition.index])),
        }
    }
    topics
}

impl Topic {
    /// Each with its name, in the given order.
    pub fn existing<'a>(
        names: impl IntoIterator<Item = &'a Id>,
        image: &Image,
    ) -> Vec<(&'a Id, Self)> {
        let existing = names.into_iter().filter_map(|name| {
            let topic = image.topic(name)?;
            let (id, partitions) = (topic.id, topic.partitions.len() as i32);
            Some((name, Self { id, partitions }))
        });
        existing.collect()
    }

    /// It is stored, so it must not change from release to release. This is FNV-1a from zero.
    pub fn hash(topics: &[(&Id, Self)]) -> i64 {
        let bytes = topics.iter().flat_map(|(_, topic)| {
            let id = topic.id.0.into_bytes();
            id.into_iter().chain(topic.partitions.to_be_bytes())
        });
        bytes.fold(0, |hash, byte| {
            (hash ^ i64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }

    fn partition(&self, index: i32) -> PartitionId {
        let topic = self.id;
        PartitionId { topic, index }
    }
}

/// The members that subscribe to each topic, in the given order.
fn subscribers(topics: &[Topic], members: &[Subscriber], order: &[usize]) -> Vec<Vec<usize>> {
    let mut subscribers = vec![Vec::new(); topics.len()];
    for &member in order {
        for &topic in members[member].topics.iter() {
            subscribers[topic].push(member);
        }
    }
    subscribers
}
