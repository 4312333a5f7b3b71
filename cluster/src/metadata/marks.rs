//! What mirror commands leave in the metadata while they work, so that any node can void or finish it.

use std::collections::BTreeSet;

use doppel_net::admin::{AdminError, ReverseMirror};
use doppel_runtime::{NodeId, TopicId};
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Applied, Changes, Image, Mirror, Refusal, Topic};

/// Holds off a topic's producers on whichever nodes lead it, while one node judges its logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Closure {
    pub node: NodeId,
    ticket: u64,
}

/// A mirror's latest `reverse`, in a cluster of several nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reversal {
    pub ticket: u64,
    /// These three are the command's.
    pub topics: Option<String>,
    pub address: Option<String>,
    pub opposite: Option<String>,
    /// The topics that it has closed at the source.
    pub closed: BTreeSet<TopicId>,
    pub stage: ReversalStage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReversalStage {
    /// Only now may it stop topics, and only now can it be cancelled.
    Draining,
    /// The old source has yet to mirror what has been stopped here.
    Turning,
    Done,
    Failed(AdminError),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    /// Takes the place of any other closure.
    Close(Closure, Vec<TopicId>),
    /// For those of the topics that still have this closure.
    Reopen(Closure, Vec<TopicId>),
    /// Sets the topics' `handed_to`, and their `handed_in` even if they were closed before.
    HandOver { topics: Vec<TopicId>, to: String },
    /// Takes the place of any other reversal.
    Reverse { mirror: String, reversal: Reversal },
    /// For a reversal that is under way. It never goes back to draining.
    Advance {
        mirror: String,
        ticket: u64,
        closed: Vec<TopicId>,
        stage: ReversalStage,
    },
    /// After this the mirror's reversal stops no topic. It fails, unless it has stopped its topics already.
    Cancel { mirror: String, error: AdminError },
}

fn new_ticket() -> u64 {
    uuid::Uuid::new_v4().as_u128() as u64
}

impl Closure {
    pub fn by(node: NodeId) -> Self {
        let ticket = new_ticket();
        Self { node, ticket }
    }
}

impl Reversal {
    pub fn new(request: &ReverseMirror, stage: ReversalStage) -> Self {
        Self {
            ticket: new_ticket(),
            topics: request.topics.clone(),
            address: request.address.clone(),
            opposite: request.opposite.clone(),
            closed: BTreeSet::new(),
            stage,
        }
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.stage, ReversalStage::Draining | ReversalStage::Turning)
    }
}

impl Image {
    pub(super) fn mark(&mut self, mark: &Mark, changes: &mut Changes) -> Outcome {
        match mark {
            Mark::Close(closure, ids) => {
                let topics = self.with_closure(ids, |_| true, Some(*closure));
                Ok(self.change_topics(topics, changes))
            }
            Mark::Reopen(closure, ids) => {
                let topics = self.with_closure(ids, |it| it.closure == Some(*closure), None);
                Ok(self.change_topics(topics, changes))
            }
            Mark::HandOver { topics, to } => {
                let handed = topics.iter().map(|&id| {
                    let topic = self.known_topic(id)?;
                    topic.check_not_mirroring()?;
                    Ok(Topic {
                        handed_to: Some(to.clone()),
                        handed_in: self.version + 1,
                        ..topic.clone()
                    })
                });
                let handed = handed.collect::<Result<Vec<_>, Refusal>>()?;
                Ok(self.change_topics(handed, changes))
            }
            Mark::Reverse { mirror, reversal } => {
                self.put_reversal(mirror, reversal.clone(), changes)
            }
            Mark::Advance {
                mirror,
                ticket,
                closed,
                stage,
            } => {
                let stored = self.known_mirror(mirror)?.reversal.clone();
                let stored = stored.filter(|it| it.ticket == *ticket && it.is_under_way());
                let mut reversal = stored.ok_or_else(|| Refusal::MirrorChanged(mirror.clone()))?;
                reversal.closed.extend(closed);
                if *stage != ReversalStage::Draining {
                    reversal.stage = stage.clone();
                }
                self.put_reversal(mirror, reversal, changes)
            }
            Mark::Cancel { mirror, error } => {
                let stored = self.known_mirror(mirror)?.reversal.clone();
                let Some(mut reversal) = stored.filter(|it| it.stage == ReversalStage::Draining)
                else {
                    return Ok(Applied::Unchanged);
                };
                let is_mirrored = |&id: &TopicId| {
                    (self.topic_by_id(id)).is_some_and(|it| it.running_mirror().is_some())
                };
                let closed = &reversal.closed;
                reversal.stage = match closed.is_empty() || closed.iter().any(is_mirrored) {
                    true => ReversalStage::Failed(error.clone()),
                    false => ReversalStage::Turning,
                };
                self.put_reversal(mirror, reversal, changes)
            }
        }
    }

    fn with_closure(
        &self,
        ids: &[TopicId],
        test: impl Fn(&Topic) -> bool,
        closure: Option<Closure>,
    ) -> Vec<Topic> {
        let topics = ids.iter().filter_map(|&id| self.topic_by_id(id));
        Vec::from_iter(topics.filter(|it| test(it)).map(|topic| Topic {
            closure,
            ..Topic::clone(topic)
        }))
    }

    fn put_reversal(
        &mut self,
        name: &str,
        mut reversal: Reversal,
        changes: &mut Changes,
    ) -> Outcome {
        if !reversal.is_under_way() {
            reversal.closed.clear();
        }
        let mirror = Mirror {
            reversal: Some(reversal),
            ..self.known_mirror(name)?.clone()
        };
        Ok(self.change_mirror(mirror, changes))
    }
}
