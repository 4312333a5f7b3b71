//! Gives nodes and first leader epochs to mirrored partitions. Nothing here does I/O.

use doppel_cluster::{Image, MirrorSettings, Partition, Refusal, Topic};
use doppel_net::TopicMetadata;
use doppel_runtime::{LeaderEpoch, NodeId};

use crate::machine::EPOCH_MARGIN;

/// Refuses a mirror's `replication.factor` that the cluster cannot meet.
pub(in crate::control) fn check_factor(
    image: &Image,
    settings: &MirrorSettings,
) -> Result<(), String> {
    let wished = settings.replication_factor;
    let tried = wished.map_or(Ok(Vec::new()), |it| image.assign(0, it as usize, 0));
    tried.map(drop).map_err(too_few_nodes)
}

fn too_few_nodes(refusal: Refusal) -> String {
    format!("the mirror's replication.factor cannot be used: {refusal}")
}

/// With the image's count of partitions as the `turn`, each topic's leaders go on round the nodes from where
/// the last topic's ended.
pub(in crate::control) fn new_partitions(
    image: &Image,
    wished_factor: Option<i16>,
    source: &TopicMetadata,
    turn: usize,
) -> Result<Vec<Partition>, String> {
    // A partition that is being reassigned at the source lists more than it is meant to have.
    let theirs = source.partitions.iter().map(|it| it.replicas.len()).min();
    let factor = wished_factor.map_or(image.capped_factor(theirs.unwrap_or(1)), |it| it as usize);
    let replicas = image.assign(source.partitions.len(), factor, turn);
    Ok(with_epochs(replicas.map_err(too_few_nodes)?, source))
}

/// One for each of the source's. Those that `local` lacks are like its own, and go on with its round.
pub(in crate::control) fn grown_partitions(
    image: &Image,
    local: &Topic,
    source: &TopicMetadata,
) -> Vec<Partition> {
    let first = &local.partitions[0];
    let replicas = (first.reassignment.as_ref()).map_or(&first.replicas, |moving| &moving.to);
    let assign = |count, factor, turn| {
        let assigned = image.assign(count, image.capped_factor(factor), turn);
        assigned.expect("this node is registered")
    };
    let round = assign(image.members().count(), 1, 0);
    let turn = round.iter().position(|it| it.first() == replicas.first());
    let assigned = assign(source.partitions.len(), replicas.len(), turn.unwrap_or(0));
    with_epochs(assigned, source)
}

fn with_epochs(replicas: Vec<Vec<NodeId>>, source: &TopicMetadata) -> Vec<Partition> {
    let epochs = source.partitions.iter();
    let epochs = epochs.map(|it| it.leader_epoch.max(LeaderEpoch(0)).raised_by(EPOCH_MARGIN));
    let both = replicas.into_iter().zip(epochs);
    Vec::from_iter(both.map(|(replicas, epoch)| Partition::with_replicas(replicas, epoch)))
}

#[cfg(test)]
mod tests {
    use doppel_cluster::{CreateTopic, Record};
    use doppel_net::PartitionMetadata;

    use super::*;

    fn source(factors: &[i32]) -> TopicMetadata {
        let partition = |&factor: &i32| PartitionMetadata {
            replicas: (0..factor).map(NodeId).collect(),
            ..PartitionMetadata::default()
        };
        TopicMetadata {
            partitions: factors.iter().map(partition).collect(),
            ..TopicMetadata::default()
        }
    }

    #[test]
    fn the_factor_is_the_sources_within_the_node_count_and_the_leaders_go_round() {
        let mut image = Image::default();
        (1..=3).for_each(|id| _ = image.admit(NodeId(id)));
        for (wished, theirs, factor) in [
            (None, &[5][..], 3),
            (None, &[4, 2], 2),
            (None, &[0], 1),
            (Some(3), &[1], 3),
        ] {
            let partitions = new_partitions(&image, wished, &source(theirs), 0).unwrap();
            assert!(partitions.iter().all(|it| it.replicas.len() == factor));
        }
        let refusal = new_partitions(&image, Some(4), &source(&[1]), 0).unwrap_err();
        assert!(refusal.contains("the cluster has 3"), "{refusal}");

        for name in ["a", "b"] {
            let topic = CreateTopic {
                partitions: new_partitions(&image, None, &source(&[2]), image.partition_count())
                    .unwrap(),
                ..CreateTopic::on(NodeId(1), name, 1)
            };
            image.apply(&Record::CreateTopic(topic)).unwrap();
        }
        let grown = grown_partitions(&image, image.topic("b").unwrap(), &source(&[3; 3]));
        let shapes = Vec::from_iter(grown.iter().map(|it| (it.leader.0, it.replicas.len())));
        assert_eq!(shapes, [(2, 2), (3, 2), (1, 2)]);
    }
}
