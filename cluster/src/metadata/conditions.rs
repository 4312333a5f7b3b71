//! Records that hold only while what their proposer saw still does.
//!
//! A proposer may have been frozen, and a proposal that it has given up on may still be applied. So only
//! the fold can say whether a decision is current.

use doppel_runtime::{LeaderEpoch, NodeId, TopicId};
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Changes, Closure, Image, Mirror, Record, Refusal, ReversalStage, Topic};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// These partitions, each given by its index, have had no election since the one with this epoch.
    Led {
        topic: TopicId,
        created_in: u64,
        elections: Vec<(i32, LeaderEpoch)>,
    },
    /// The topic has been closed all along, and has gained no partition.
    Closed {
        topic: TopicId,
        closure: Closure,
        partitions: usize,
    },
    /// No `reverse` has closed the topic after this version of the metadata.
    HandedBy { topic: TopicId, version: u64 },
    /// This `reverse` may still stop topics.
    Draining { mirror: String, ticket: u64 },
    /// The node does the mirror's refresh.
    Refreshes { mirror: String, node: NodeId },
    /// The mirror's settings have this checksum. They may hold secrets, which are not stored again.
    Configured { mirror: String, checksum: u32 },
    /// The mirror has just these topics, each with its run and its count of partitions.
    Holds {
        mirror: String,
        topics: Vec<(TopicId, u32, usize)>,
    },
}

impl Condition {
    /// For all of the topic's partitions.
    pub fn led(topic: &Topic) -> Self {
        Self::led_in(topic, 0..topic.partitions.len() as i32)
    }

    pub fn led_in(topic: &Topic, indexes: impl Iterator<Item = i32>) -> Self {
        let election = |index| Some((index, topic.partition(index)?.elected_in));
        Self::Led {
            topic: topic.id,
            created_in: topic.created_in,
            elections: indexes.filter_map(election).collect(),
        }
    }

    pub fn configured(mirror: &Mirror) -> Self {
        Self::Configured {
            mirror: mirror.name.clone(),
            checksum: checksum(mirror),
        }
    }

    pub fn holds(image: &Image, mirror: &str) -> Self {
        let topics = image.topics_of(mirror);
        let topics = topics.map(|it| (it.id, it.run.number, it.partitions.len()));
        Self::Holds {
            mirror: mirror.to_owned(),
            topics: topics.collect(),
        }
    }
}

fn checksum(mirror: &Mirror) -> u32 {
    let texts = mirror
        .config
        .iter()
        .flat_map(|(key, value)| [key.as_str(), value]);
    let texts = texts.chain(mirror.credentials.iter().map(|it| it.stored_text()));
    texts.fold(0, |sum, text| {
        let sum = crc32c::crc32c_append(sum, &(text.len() as u64).to_be_bytes());
        crc32c::crc32c_append(sum, text.as_bytes())
    })
}

impl Record {
    pub fn provided(self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self::Provided {
            conditions: conditions.into_iter().collect(),
            record: Box::new(self),
        }
    }

    /// What it does, whatever its conditions.
    pub fn action(&self) -> &Self {
        match self {
            Self::Provided { record, .. } | Self::WithCredentials { record, .. } => record.action(),
            other => other,
        }
    }
}

impl Image {
    pub(super) fn apply_provided(
        &mut self,
        conditions: &[Condition],
        record: &Record,
        changes: &mut Changes,
    ) -> Outcome {
        conditions.iter().try_for_each(|it| self.check(it))?;
        self.apply_noting(record, changes)
    }

    pub fn check(&self, condition: &Condition) -> Result<(), Refusal> {
        let of_topic = |id, test: &dyn Fn(&Topic) -> bool| {
            let topic = self.known_topic(id)?;
            (test(topic).then_some(())).ok_or_else(|| Refusal::Outdated(topic.name.to_string()))
        };
        let of_mirror = |name: &str, test: &dyn Fn(&Mirror) -> bool| {
            let holds = test(self.known_mirror(name)?);
            (holds.then_some(())).ok_or_else(|| Refusal::MirrorChanged(name.to_owned()))
        };
        match condition {
            Condition::Led {
                topic,
                created_in,
                elections,
            } => {
                of_topic(*topic, &|it| it.created_in == *created_in)?;
                let topic = self.known_topic(*topic)?;
                let has_moved = |&&(index, epoch): &&(i32, LeaderEpoch)| {
                    (topic.partition(index)).is_none_or(|it| it.elected_in != epoch)
                };
                (elections.iter().find(has_moved)).map_or(Ok(()), |&(index, _)| {
                    let topic = topic.name.to_string();
                    Err(Refusal::LeaderChanged { topic, index })
                })
            }
            Condition::Closed {
                topic,
                closure,
                partitions,
            } => of_topic(*topic, &|it| {
                it.closure == Some(*closure) && it.partitions.len() == *partitions
            }),
            Condition::HandedBy { topic, version } => of_topic(*topic, &|it| {
                (it.handed_in..=self.version).contains(version)
            }),
            Condition::Draining { mirror, ticket } => of_mirror(mirror, &|it| {
                (it.reversal.as_ref())
                    .is_some_and(|it| it.ticket == *ticket && it.stage == ReversalStage::Draining)
            }),
            Condition::Refreshes { mirror, node } => of_mirror(mirror, &|_| {
                self.is_lone() || self.node_of_mirror(mirror) == Some(*node)
            }),
            Condition::Configured { mirror, .. } => {
                of_mirror(mirror, &|it| Condition::configured(it) == *condition)
            }
            Condition::Holds { mirror, .. } => {
                of_mirror(mirror, &|_| Condition::holds(self, mirror) == *condition)
            }
        }
    }
}
