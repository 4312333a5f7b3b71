//! The Metadata call, with an answer that is the same at every version.

use std::collections::BTreeMap;

use doppel_runtime::{LeaderEpoch, Network, NodeId, TopicId};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};

use super::address::join_address;
use super::{ClientError, Connection};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterMetadata {
    pub cluster_id: String,
    /// The `host:port` of each live broker.
    pub brokers: BTreeMap<NodeId, String>,
    /// Of the brokers that have one.
    pub racks: BTreeMap<NodeId, String>,
    /// Sorted by name.
    pub topics: Vec<TopicMetadata>,
    /// Before Metadata v9, leader epochs stay behind for as long as a reassignment lasts.
    pub has_current_epochs: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicMetadata {
    pub name: String,
    pub error_code: i16,
    /// Zero if the cluster has no topic IDs.
    pub id: TopicId,
    pub is_internal: bool,
    /// Sorted by index.
    pub partitions: Vec<PartitionMetadata>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionMetadata {
    pub index: i32,
    pub error_code: i16,
    pub leader: Option<NodeId>,
    /// [`LeaderEpoch::NONE`] if the broker does not say.
    pub leader_epoch: LeaderEpoch,
    pub replicas: Vec<NodeId>,
    pub in_sync_replicas: Vec<NodeId>,
}

impl ClusterMetadata {
    pub fn topic(&self, name: &str) -> Option<&TopicMetadata> {
        let place = self
            .topics
            .binary_search_by(|topic| topic.name.as_str().cmp(name));
        place.ok().map(|place| &self.topics[place])
    }

    /// Whether it has missed an election that `other` shows. Only a topic's ID tells that from a topic
    /// that was created again.
    pub fn is_behind(&self, other: &Self) -> bool {
        let lags = |ours: &TopicMetadata| {
            let theirs = other.topic(&ours.name);
            let theirs = theirs.filter(|it| it.id == ours.id && !it.id.is_none());
            ours.partitions.iter().any(|ours| {
                let theirs = theirs.and_then(|it| it.partition(ours.index));
                theirs.is_some_and(|it| (0..it.leader_epoch.0).contains(&ours.leader_epoch.0))
            })
        };
        self.has_current_epochs && other.has_current_epochs && self.topics.iter().any(lags)
    }
}

impl TopicMetadata {
    pub fn partition(&self, index: i32) -> Option<&PartitionMetadata> {
        let place = self
            .partitions
            .binary_search_by_key(&index, |partition| partition.index);
        place.ok().map(|place| &self.partitions[place])
    }
}

impl<N: Network> Connection<N> {
    /// The ID of the cluster that this broker belongs to.
    pub async fn cluster_id(&mut self) -> Result<String, ClientError> {
        Ok(self.metadata(Some(&[])).await?.cluster_id)
    }

    /// This broker's view of the named topics, or of all. It never creates one.
    pub async fn metadata(
        &mut self,
        topics: Option<&[String]>,
    ) -> Result<ClusterMetadata, ClientError> {
        // Before version 4, asking for a topic may create it.
        let version = self.version_within::<MetadataRequest>(4..=i16::MAX)?;
        let asked =
            |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(asked).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call_at(&request, version).await?;

        let address = self.address().to_owned();
        if response.error_code != 0 {
            let (api_key, code) = (MetadataRequest::KEY, response.error_code);
            return Err(ClientError::Broker {
                address,
                api_key,
                code,
            });
        }
        let cluster_id = response.cluster_id.filter(|id| !id.is_empty());
        let cluster_id = cluster_id
            .ok_or(ClientError::NoClusterId { address })?
            .to_string();
        let brokers = response.brokers.iter();
        let brokers = brokers
            .map(|broker| {
                (
                    NodeId(broker.node_id.0),
                    join_address(&broker.host, broker.port),
                )
            })
            .collect();
        let racks = (response.brokers.iter())
            .filter_map(|broker| {
                Some((NodeId(broker.node_id.0), broker.rack.as_ref()?.to_string()))
            })
            .collect();
        let mut topics: Vec<_> = response.topics.iter().filter_map(plain_topic).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterMetadata {
            cluster_id,
            brokers,
            racks,
            topics,
            has_current_epochs: version >= 9,
        })
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

fn plain_topic(topic: &MetadataResponseTopic) -> Option<TopicMetadata> {
    let mut partitions: Vec<_> = topic.partitions.iter().map(plain_partition).collect();
    partitions.sort_by_key(|partition| partition.index);
    Some(TopicMetadata {
        name: topic.name.as_ref()?.to_string(),
        error_code: topic.error_code,
        id: TopicId(topic.topic_id),
        is_internal: topic.is_internal,
        partitions,
    })
}

fn plain_partition(partition: &MetadataResponsePartition) -> PartitionMetadata {
    PartitionMetadata {
        index: partition.partition_index,
        error_code: partition.error_code,
        leader: (partition.leader_id.0 >= 0).then_some(NodeId(partition.leader_id.0)),
        leader_epoch: LeaderEpoch(partition.leader_epoch),
        replicas: partition
            .replica_nodes
            .iter()
            .map(|id| NodeId(id.0))
            .collect(),
        in_sync_replicas: partition.isr_nodes.iter().map(|id| NodeId(id.0)).collect(),
    }
}

#[test]
fn only_a_lower_epoch_of_the_same_topic_is_behind() {
    let answer = |id: u8, epoch| ClusterMetadata {
        topics: vec![TopicMetadata {
            id: TopicId::from([id; 16]),
            partitions: vec![PartitionMetadata {
                leader_epoch: LeaderEpoch(epoch),
                ..Default::default()
            }],
            ..Default::default()
        }],
        has_current_epochs: true,
        ..Default::default()
    };
    assert!(answer(1, 4).is_behind(&answer(1, 5)));
    for (id, epoch, other_id) in [(1, 5, 1), (1, 6, 1), (1, -1, 1), (2, 4, 1), (0, 4, 0)] {
        assert!(!answer(id, epoch).is_behind(&answer(other_id, 5)));
    }
}
