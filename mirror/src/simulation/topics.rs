//! The topics, each of one partition, and what an image says of them.

use std::sync::Arc;

use doppel_cluster::{CreateTopic, Image, Partition, Record, Topic};
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId};

use super::operator::{MIRROR, tie};
use super::world::World;
use crate::STATE_TOPIC;

const NAMES: [&str; 5] = ["safe", "plain", "bold", "mirrored", STATE_TOPIC];
pub(super) const PARTITIONS: usize = NAMES.len();
pub(super) const MIRRORED: usize = 3;
pub(super) const STATES: usize = 4;
const MIN_ISR: &str = "min.insync.replicas";

/// An image, with the partitions looked up that have been created.
#[derive(Default)]
pub(super) struct View {
    pub(super) image: Image,
    pub(super) partitions: Vec<Known>,
}

pub(super) struct Known {
    pub(super) id: PartitionId,
    pub(super) topic: Arc<Topic>,
    pub(super) metadata: Partition,
    pub(super) min_insync_replicas: usize,
}

impl View {
    pub(super) fn of(image: Image) -> Self {
        let topics = NAMES.iter().map_while(|name| image.topic(name));
        let known = topics.map(|topic| Known {
            id: topic.partition_ids().next().expect("it has one"),
            topic: topic.clone(),
            metadata: topic.partitions[0].clone(),
            min_insync_replicas: topic.configs[MIN_ISR].parse().unwrap(),
        });
        let partitions = known.collect();
        Self { image, partitions }
    }
}

impl World {
    pub(super) fn create_topics(&mut self) {
        self.commit(Record::CreateMirror {
            name: MIRROR.to_owned(),
            config: Default::default(),
            source_cluster_id: "source".to_owned(),
        });
        // `min.insync.replicas`, and whether elections may be unclean.
        let kinds = [(2, false), (1, false), (1, true)];
        let (mirrored, states) = (kinds[self.rng.usize(..3)], kinds[self.rng.usize(..3)]);
        for (index, (least, unclean)) in kinds.into_iter().chain([mirrored, states]).enumerate() {
            let replicas = self.view().image.assign(1, 3, index).unwrap().remove(0);
            let mut topic = CreateTopic::on(NodeId(1), NAMES[index], 1);
            topic.id.0 = format!("{:032}", index + 1).parse().unwrap();
            topic.partitions = vec![Partition::with_replicas(replicas, LeaderEpoch(0))];
            topic.mirror = (index == MIRRORED).then(tie);
            topic.configs.extend([
                (MIN_ISR.to_owned(), least.to_string()),
                (
                    "unclean.leader.election.enable".to_owned(),
                    unclean.to_string(),
                ),
            ]);
            self.commit(Record::CreateTopic(topic));
        }
        assert_eq!(self.view().partitions.len(), PARTITIONS);
    }
}
