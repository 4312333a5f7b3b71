//! A code for each partition of a request, in the order in which Kafka lists them: first for those
//! that do not exist, and then for the rest.

use std::collections::HashMap;

use doppel_cluster::Image;
use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::TopicName;

use super::Incarnation;

/// A topic of a request, with those of its partitions that exist.
pub(super) struct Known<'a, P> {
    pub name: &'a TopicName,
    pub incarnation: Incarnation,
    pub run: u32,
    pub partitions: Vec<(i32, P)>,
}

#[derive(Default)]
pub(super) struct Outcomes {
    pub topics: Vec<(TopicName, Vec<(i32, i16)>)>,
    /// Of the topics that have unknown partitions.
    places: HashMap<TopicName, usize>,
}

impl Outcomes {
    /// Refuses the partitions that do not exist, and gives back the others.
    pub fn sort_out<'a, P>(
        image: &Image,
        topics: impl Iterator<Item = (&'a TopicName, impl Iterator<Item = (i32, P)>)>,
    ) -> (Self, Vec<Known<'a, P>>) {
        let (mut outcomes, mut known) = (Self::default(), Vec::new());
        for (name, partitions) in topics {
            let topic = image.topic(name);
            let (partitions, unknown): (Vec<_>, Vec<_>) = partitions
                .partition(|(index, _)| topic.is_some_and(|it| it.partition(*index).is_some()));
            if topic.is_none() || !unknown.is_empty() {
                let code = UnknownTopicOrPartition.code();
                let place = outcomes.add(name, unknown.iter().map(|(index, _)| (*index, code)));
                outcomes.places.insert(name.clone(), place);
            }
            if let Some(topic) = topic.filter(|_| !partitions.is_empty()) {
                known.push(Known {
                    name,
                    incarnation: Incarnation::of(topic),
                    run: topic.run.number,
                    partitions,
                });
            }
        }
        (outcomes, known)
    }

    pub fn add(&mut self, name: &TopicName, codes: impl Iterator<Item = (i32, i16)>) -> usize {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            self.topics.push((name.clone(), Vec::new()));
            self.topics.len() - 1
        });
        self.topics[place].1.extend(codes);
        place
    }
}
