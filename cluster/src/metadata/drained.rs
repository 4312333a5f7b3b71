//! The stop that ends `promote` and `reverse`. Discovery runs beside them, so only the image can
//! make sure that nothing was added between their last look and their stop.

use std::collections::HashSet;

use doppel_runtime::TopicId;
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Changes, Image, Partition, Refusal, Topic};

/// A topic as it was when its partitions were seen to hold all that their source has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drained {
    topic: TopicId,
    run: u32,
    /// One for each partition.
    next_cuts: Vec<u32>,
}

impl Drained {
    pub fn of(topic: &Topic) -> Self {
        let next_cuts = topic.partitions.iter().map(Partition::next_cut_number);
        Self {
            topic: topic.id,
            run: topic.run.number,
            next_cuts: next_cuts.collect(),
        }
    }
}

impl Image {
    pub(super) fn stop_drained(
        &mut self,
        mirror: &str,
        drained: &[Drained],
        whole: bool,
        changes: &mut Changes,
    ) -> Outcome {
        for seen in drained {
            let topic = self.known_topic(seen.topic)?;
            if !topic.is_syncing() || Drained::of(topic) != *seen {
                return Err(Refusal::Outdated(topic.name.to_string()));
            }
        }
        let ids = Vec::from_iter(drained.iter().map(|seen| seen.topic));
        let listed: HashSet<_> = ids.iter().collect();
        let unseen = self
            .topics_of(mirror)
            .find(|topic| whole && topic.running_mirror().is_some() && !listed.contains(&topic.id));
        if let Some(topic) = unseen {
            return Err(Refusal::Outdated(topic.name.to_string()));
        }
        self.stop(mirror, &ids, whole, changes)
    }
}

#[cfg(test)]
mod tests {
    use doppel_runtime::{LeaderEpoch, NodeId};

    use super::*;
    use crate::{CreateTopic, Cut, CutCause, Desired, Record, TopicMirror};

    fn mirrored(name: &str) -> Record {
        Record::CreateTopic(CreateTopic {
            mirror: Some(TopicMirror {
                name: "dr".into(),
                desired: Desired::Mirroring,
                source_topic_id: None,
            }),
            ..CreateTopic::on(NodeId(1), name, 1)
        })
    }

    #[test]
    fn nothing_is_stopped_if_the_mirror_has_changed_since_it_was_seen_drained() {
        let mut image = Image::default();
        let create = Record::CreateMirror {
            name: "dr".into(),
            config: Default::default(),
            source_cluster_id: "source".into(),
        };
        image.apply(&create).unwrap();
        image.apply(&mirrored("orders")).unwrap();
        let orders = image.topic("orders").unwrap().clone();
        let stop = Record::StopDrained {
            mirror: "dr".into(),
            topics: vec![Drained::of(&orders)],
            whole_mirror: true,
        };
        let resync = Cut {
            number: 1,
            offset: None,
            cause: CutCause::Resync,
        };
        for meanwhile in [
            mirrored("discovered"),
            Record::GrowMirroredTopic {
                topic: orders.id,
                partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); 2],
            },
            Record::CutPartitions {
                topic: orders.id,
                run: 0,
                cuts: vec![(0, resync)],
            },
            Record::PauseTopics {
                mirror: "dr".into(),
                topics: vec![orders.id],
                whole_mirror: false,
                paused: true,
            },
        ] {
            let mut image = image.clone();
            image.apply(&meanwhile).unwrap();
            let outcome = image.apply(&stop);
            assert!(
                matches!(outcome, Err(Refusal::Outdated(_))),
                "{meanwhile:?}"
            );
        }
        image.apply(&stop).unwrap();
        assert_eq!(image.topic("orders").unwrap().running_mirror(), None);
        assert!(image.mirror("dr").unwrap().stopped);
    }
}
