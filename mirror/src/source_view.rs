//! What the control core last learned of a source, as the shards are shown it.

use doppel_cluster::Topic;
use doppel_net::{ClusterMetadata, error_name};
use doppel_runtime::{LeaderEpoch, NodeId, TopicId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceView {
    /// The last answer, for the mirror's topics. It is dropped if another cluster answers.
    pub(crate) metadata: Option<ClusterMetadata>,
    /// Why the last attempt got no answer, and how many in a row did not.
    pub(crate) trouble: Option<(String, u32)>,
}

/// Where a partition is led at the source.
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
    #[allow(dead_code)]
    Deleted,
}

impl SourceView {
    /// `id` is the topic's at the source, if it has one there.
    pub(crate) fn find(&self, topic: &str, id: Option<TopicId>, index: i32) -> Whereabouts {
        let trouble = self.trouble.as_ref().map(|(cause, _)| cause.clone());
        let metadata = self.metadata.as_ref();
        let Some((metadata, found)) = metadata.and_then(|all| Some((all, all.topic(topic)?)))
        else {
            return Whereabouts::Unknown(trouble);
        };
        let unknown = |reason: String| Whereabouts::Unknown(trouble.clone().or(Some(reason)));
        if found.error_code != 0 {
            let error = error_name(found.error_code);
            return unknown(format!(
                "the source answers {error} for the topic; check that it exists there, and that the mirror may describe it"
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
            Some(broker) => Whereabouts::Led(Lead {
                broker,
                epoch: partition.leader_epoch,
            }),
            None => {
                unknown("the partition has no leader at the source; check its brokers".to_owned())
            }
        }
    }

    /// Why some of a mirrored topic's records are not being fetched, whatever its partitions do.
    pub(crate) fn gap(&self, topic: &Topic) -> Option<String> {
        let found = self.metadata.as_ref()?.topic(&topic.name)?;
        let (name, here, there) = (&topic.name, topic.partitions.len(), found.partitions.len());
        if found.error_code != 0 {
            return Some(format!(
                "the source answers {} for topic '{name}'",
                error_name(found.error_code)
            ));
        }
        (there > here).then(|| {
            format!(
                "topic '{name}' has {there} partitions at the source, and only the first {here} \
                 are mirrored; until a failover, `doppel mirror start` adds the others"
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
