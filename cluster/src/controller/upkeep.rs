//! The elections and reassignments that the controller makes unasked.

use doppel_runtime::limits::PARTITIONS_A_DUTY;
use doppel_runtime::{NodeId, PartitionId};

use crate::{
    Election, Image, MIRROR_STATE_TOPIC, NodeSettings, OFFSETS_TOPIC, Record, SettingsOf,
    TRANSACTIONS_TOPIC, Topic, TopicSettings,
};

const MIN_ISR: &str = "min.insync.replicas";

pub(super) fn elect(election: Election, partitions: Vec<PartitionId>) -> Option<Record> {
    (!partitions.is_empty()).then_some(Record::ElectLeaders {
        election,
        partitions,
    })
}

/// The partitions whose preferred leader could lead, and does not.
pub(super) fn misled(image: &Image) -> Vec<PartitionId> {
    let topics = image.topics();
    let all = topics.flat_map(|topic| electable(image, topic, Election::Preferred));
    all.take(PARTITIONS_A_DUTY).collect()
}

pub(super) fn unclean_elections(image: &Image, settings: &NodeSettings) -> Option<Record> {
    let (mut partitions, mut node) = (Vec::new(), None);
    // A state that came back from the past would have a partition fail over again.
    for topic in image.topics().filter(|it| &*it.name != MIRROR_STATE_TOPIC) {
        let mut leaderless = electable(image, topic, Election::Unclean).peekable();
        if leaderless.peek().is_none() {
            continue;
        }
        let node = node.get_or_insert_with(|| settings.under(image));
        if TopicSettings::resolve(node, &topic.configs).unclean_leader_election {
            partitions.extend(leaderless.take(PARTITIONS_A_DUTY - partitions.len()));
        }
    }
    elect(Election::Unclean, partitions)
}

fn electable(
    image: &Image,
    topic: &Topic,
    election: Election,
) -> impl Iterator<Item = PartitionId> {
    let all = topic.partition_ids().zip(&topic.partitions);
    all.filter_map(move |(id, partition)| image.winner(election, partition).map(|_| id))
}

/// New replicas come last, so no coordinator moves.
pub(super) fn grow_internal_topics(image: &Image, settings: &NodeSettings) -> Vec<Record> {
    let mut records = Vec::new();
    let topics = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, MIRROR_STATE_TOPIC];
    for topic in topics.into_iter().filter_map(|name| image.topic(name)) {
        let factor = settings.internal_replication_factor(&topic.name);
        let all = topic.partition_ids().zip(&topic.partitions);
        let short = all.filter(|(_, it)| it.may_grow() && it.replicas.len() < factor);
        let targets = short.filter_map(|(id, partition)| {
            let to = image.assign_more(&partition.replicas, factor, id.index as usize);
            (to != partition.replicas).then_some((id, to))
        });
        let targets: Vec<(_, Vec<NodeId>)> = targets.take(PARTITIONS_A_DUTY).collect();
        if targets.is_empty() {
            continue;
        }
        if &*topic.name == TRANSACTIONS_TOPIC && !topic.configs.contains_key(MIN_ISR) {
            let least = settings.controller.transactions_min_isr.to_string();
            records.push(Record::AlterSettings {
                of: SettingsOf::Topic(topic.id),
                changes: [(MIN_ISR.to_owned(), Some(least))].into(),
            });
        }
        records.push(Record::AddReplicas(targets));
    }
    records
}
