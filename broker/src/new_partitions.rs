//! Gives nodes to the partitions of topics that clients create or grow.

use doppel_cluster::{CreateTopic, Image, Partition, Refusal, Topic};
use doppel_runtime::{LeaderEpoch, NodeId, TopicId};

/// A topic without settings, with these replicas for its partitions.
pub(crate) fn topic_on(name: &str, replicas: Vec<Vec<NodeId>>) -> CreateTopic {
    CreateTopic {
        name: name.to_owned(),
        id: TopicId::random(),
        configs: Default::default(),
        partitions: partitions_on(replicas),
        mirror: None,
        replaces: None,
    }
}

pub(crate) fn partitions_on(replicas: Vec<Vec<NodeId>>) -> Vec<Partition> {
    let partition = |replicas| Partition::with_replicas(replicas, LeaderEpoch(0));
    replicas.into_iter().map(partition).collect()
}

/// Each topic's leaders go on round the nodes from where the last topic's ended.
pub(crate) fn for_new_topic(
    image: &Image,
    count: usize,
    factor: usize,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    image.check_room(count)?;
    image.assign(count, factor, image.partition_count())
}

/// The leaders go on round the nodes from that of the topic's last partition.
pub(crate) fn for_growth(
    image: &Image,
    topic: &Topic,
    count: usize,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    image.check_room(count)?;
    let last = topic.partitions.back().and_then(|it| it.replicas.first());
    let leaders = image.assign(image.members().count(), 1, 0)?;
    let turn = leaders.iter().position(|it| it.first() == last);
    image.assign(count, factor_of(topic), turn.map_or(0, |turn| turn + 1))
}

/// That of its first partition, as in Kafka, but without the replicas that are on their way out.
pub(crate) fn factor_of(topic: &Topic) -> usize {
    let first = &topic.partitions[0];
    (first.reassignment.as_ref()).map_or(first.replicas.len(), |moving| moving.to.len())
}
