//! The assignors that run in the coordinator. Each gives every partition to one subscriber.

mod range;
mod uniform;

use std::collections::BTreeSet;
use std::rc::Rc;

use doppel_cluster::Assignor;
use doppel_runtime::{PartitionId, TopicId};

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
