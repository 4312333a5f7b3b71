//! What the control core last learned of a source, as the shards are shown it.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::Topic;
use doppel_net::{ClusterMetadata, PartitionMetadata, TopicMetadata, error_name};
use doppel_runtime::{LeaderEpoch, NodeId, TopicId};
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

/// Tells a local topic's runs apart, and the topics that have had its name. What was heard during one
/// may be of a topic that the source has replaced since, and must not fail the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spell {
    pub(crate) created_in: u64,
    pub(crate) run: u32,
}

impl Spell {
    pub(crate) fn of(topic: &Topic) -> Self {
        Self {
            created_in: topic.created_in,
            run: topic.run.number,
        }
    }
}

/// The topics that two refreshes have not found, each with its count of partitions here.
pub(crate) type Deleted = BTreeMap<String, (Spell, usize)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceView {
    /// The last answer, for the mirror's topics. It is dropped if another cluster answers.
    pub(crate) metadata: Option<ClusterMetadata>,
    /// The `bootstrap.servers` that led to that answer.
    pub(crate) found_through: Option<String>,
    /// Why the last attempt got no answer, and how many in a row did not.
    pub(crate) trouble: Option<(String, u32)>,
    /// Of the topics that were asked for.
    pub(crate) spells: BTreeMap<String, Spell>,
    pub(crate) deleted: Deleted,
    /// The brokers in the mirror's `client.rack`.
    pub(crate) nearby: BTreeSet<NodeId>,
    /// The partitions, by topic, that are fetched from their leaders wherever those are.
    pub(crate) from_leader: BTreeMap<String, BTreeSet<i32>>,
}

/// Where a partition is fetched at the source: from its leader, or from a nearby follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lead {
    pub(crate) broker: NodeId,
    pub(crate) epoch: LeaderEpoch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    Led(Lead),
    /// It cannot be fetched for now. There is no reason before the first answer.
    Unknown(Option<String>),
    /// Its name belongs to another topic now.
    Replaced(TopicId),
    /// Two refreshes in a row have not found the topic.
    Deleted,
}

impl SourceView {
    /// `id` is the topic's at the source, if it has one there.
    pub(crate) fn find(
        &self,
        topic: &str,
        spell: Spell,
        id: Option<TopicId>,
        index: i32,
    ) -> Whereabouts {
        let trouble = self.trouble.as_ref().map(|(cause, _)| cause.clone());
        let metadata = self.metadata_for(topic, spell);
        let Some((metadata, found)) = metadata.and_then(|all| Some((all, all.topic(topic)?)))
        else {
            return Whereabouts::Unknown(trouble);
        };
        let deleted = self.deleted.get(topic).filter(|it| it.0 == spell);
        if deleted.is_some_and(|&(_, partitions)| is_gone(found, partitions)) {
            return Whereabouts::Deleted;
        }
        let unknown = |reason: String| Whereabouts::Unknown(trouble.clone().or(Some(reason)));
        if found.error_code != 0 {
            let error = error_name(found.error_code);
            let remedy = denial_remedy(found).unwrap_or("check that it exists there");
            return unknown(format!(
                "the source answers {error} for the topic; {remedy}"
            ));
        }
        if id.is_some_and(|id| id != found.id && !found.id.is_none()) {
            return Whereabouts::Replaced(found.id);
        }
        let Some(partition) = found.partition(index) else {
            return unknown(
                "the source's topic has no such partition; check whether it was created again"
                    .to_owned(),
            );
        };
        match partition
            .leader
            .filter(|leader| metadata.brokers.contains_key(leader))
        {
            Some(leader) => Whereabouts::Led(Lead {
                broker: self
                    .nearby_follower(topic, partition, leader)
                    .unwrap_or(leader),
                epoch: partition.leader_epoch,
            }),
            None => {
                unknown("the partition has no leader at the source; check its brokers".to_owned())
            }
        }
    }

    fn metadata_for(&self, topic: &str, spell: Spell) -> Option<&ClusterMetadata> {
        (self.metadata.as_ref()).filter(|_| self.spells.get(topic) == Some(&spell))
    }

    fn nearby_follower(
        &self,
        topic: &str,
        partition: &PartitionMetadata,
        leader: NodeId,
    ) -> Option<NodeId> {
        let from_leader = self.from_leader.get(topic);
        if self.nearby.contains(&leader)
            || from_leader.is_some_and(|it| it.contains(&partition.index))
        {
            return None;
        }
        // In the order of the assignment, which stays the same while the ISR's changes.
        let mut replicas = partition.replicas.iter().copied();
        replicas.find(|it| self.nearby.contains(it) && partition.in_sync_replicas.contains(it))
    }

    /// Why some of a mirrored topic's records are not being fetched, whatever its partitions do.
    pub(crate) fn gap(&self, topic: &Topic) -> Option<String> {
        let metadata = self.metadata_for(&topic.name, Spell::of(topic))?;
        let found = metadata.topic(&topic.name)?;
        let (name, here, there) = (&topic.name, topic.partitions.len(), found.partitions.len());
        if found.error_code != 0 {
            let (error, remedy) = (error_name(found.error_code), denial_remedy(found));
            let remedy = remedy.map(|it| format!("; {it}")).unwrap_or_default();
            return Some(format!(
                "the source answers {error} for topic '{name}'{remedy}"
            ));
        }
        (there > here && is_same_topic(found, topic)).then(|| {
            format!(
                "topic '{name}' has {there} partitions at the source, and only the first {here} \
                 are mirrored; a refresh adds the others unless the topic is paused or stopped"
            )
        })
    }

    /// The epoch for a Fetch to be fenced by.
    pub(crate) fn fencing_epoch(&self, lead: Lead) -> LeaderEpoch {
        match &self.metadata {
            Some(metadata) if metadata.has_current_epochs => lead.epoch,
            _ => LeaderEpoch::NONE,
        }
    }

    pub(crate) fn address_of(&self, broker: NodeId) -> Option<&str> {
        self.metadata
            .as_ref()?
            .brokers
            .get(&broker)
            .map(String::as_str)
    }
}

/// A source answers so also for a name that it does not have.
pub(crate) fn denial_remedy(found: &TopicMetadata) -> Option<&'static str> {
    (found.error_code == ResponseError::TopicAuthorizationFailed.code())
        .then_some("allow Describe and Read on the topic there, or check that it exists")
}

/// Whether a mirrored topic is the one that the source has under its name, as far as IDs tell.
pub(crate) fn is_same_topic(found: &TopicMetadata, local: &Topic) -> bool {
    let id = local.mirror.as_ref().and_then(|tie| tie.source_topic_id);
    found.id.is_none() || id.is_none_or(|id| id == found.id)
}

/// Whether an answer says that a topic of this many partitions no longer exists. A topic never loses
/// partitions, so without IDs one that has fewer is another.
pub(crate) fn is_gone(found: &TopicMetadata, partitions: usize) -> bool {
    match found.error_code {
        0 => found.id.is_none() && found.partitions.len() < partitions,
        code => code == ResponseError::UnknownTopicOrPartition.code(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Spell = Spell {
        created_in: 7,
        run: 0,
    };

    /// Topic `t` has no ID, and one partition on brokers 1 to 3. The first leads, and the last is behind.
    fn view() -> SourceView {
        let partition = PartitionMetadata {
            leader: Some(NodeId(1)),
            replicas: [1, 2, 3].map(NodeId).into(),
            in_sync_replicas: [2, 1].map(NodeId).into(),
            ..PartitionMetadata::default()
        };
        let topic = TopicMetadata {
            name: "t".into(),
            partitions: vec![partition],
            ..TopicMetadata::default()
        };
        let metadata = ClusterMetadata {
            brokers: [1, 2, 3].map(|id| (NodeId(id), String::new())).into(),
            topics: vec![topic],
            ..ClusterMetadata::default()
        };
        SourceView {
            metadata: Some(metadata),
            spells: [("t".into(), FIRST)].into(),
            ..SourceView::default()
        }
    }

    fn broker(view: &SourceView) -> i32 {
        match view.find("t", FIRST, None, 0) {
            Whereabouts::Led(lead) => lead.broker.0,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_follower_is_chosen_only_if_it_is_in_sync_and_nearer_than_the_leader() {
        let mut view = view();
        for (nearby, chosen) in [(&[][..], 1), (&[3], 1), (&[1, 2], 1), (&[2, 3], 2)] {
            view.nearby = nearby.iter().copied().map(NodeId).collect();
            assert_eq!(broker(&view), chosen, "{nearby:?}");
        }
        view.from_leader.insert("t".into(), [0].into());
        assert_eq!(broker(&view), 1);
    }

    #[test]
    fn what_was_heard_during_one_run_does_not_count_in_the_next() {
        let (mut view, next) = (view(), Spell { run: 1, ..FIRST });
        view.deleted.insert("t".into(), (FIRST, 2));
        assert_eq!(view.find("t", next, None, 0), Whereabouts::Unknown(None));
        view.spells.insert("t".into(), next);
        assert!(matches!(view.find("t", next, None, 0), Whereabouts::Led(_)));
    }

    #[test]
    fn a_topic_counts_as_deleted_only_while_the_source_still_says_so() {
        let mut view = view();
        view.deleted.insert("t".into(), (FIRST, 2));
        assert_eq!(view.find("t", FIRST, None, 0), Whereabouts::Deleted);
        view.deleted.insert("t".into(), (FIRST, 1));
        assert_eq!(broker(&view), 1);
        for (error, is_deleted) in [
            (ResponseError::UnknownTopicOrPartition, true),
            (ResponseError::TopicAuthorizationFailed, false),
        ] {
            view.metadata.as_mut().unwrap().topics[0].error_code = error.code();
            assert_eq!(
                view.find("t", FIRST, None, 0) == Whereabouts::Deleted,
                is_deleted
            );
        }
    }
}
