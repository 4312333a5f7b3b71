//! The calls that read many groups, in as few requests as a broker's versions allow.

use std::collections::BTreeMap;

use doppel_runtime::limits::RESPONSE_BYTES;
use doppel_runtime::{Network, NodeId};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, ListGroupsRequest, OffsetFetchRequest,
    ShareGroupDescribeRequest, consumer_group_describe_response, describe_groups_response,
    share_group_describe_response,
};
use kafka_protocol::protocol::{Encodable, Request};

use super::{ClientError, Cluster, Connection, GROUP_RESOURCE};
use crate::share::{DescribeShareGroupOffsetsRequest, GroupQuery, TopicOffsets};

/// The source of a value in DescribeConfigs.
const SET_FOR_GROUP: i8 = 8;

/// For each group that the broker has named, what it says or its error code.
pub type GroupAnswers<T> = Result<Vec<(GroupId, Result<T, i16>)>, ClientError>;

fn answer<T>(group: GroupId, code: i16, value: T) -> (GroupId, Result<T, i16>) {
    (group, if code == 0 { Ok(value) } else { Err(code) })
}

impl<N: Network> Cluster<N> {
    /// The groups that a broker coordinates. Old brokers leave their states and types empty.
    pub async fn list_groups(&mut self, broker: NodeId) -> Result<Vec<ListedGroup>, ClientError> {
        let call = async |connection: &mut Connection<N>| {
            let response = connection.call(&ListGroupsRequest::default()).await?;
            match response.error_code {
                0 => Ok(response.groups),
                code => Err(ClientError::Broker {
                    address: connection.address().to_owned(),
                    api_key: ListGroupsRequest::KEY,
                    code,
                }),
            }
        };
        self.read(Some(broker), call).await
    }

    /// Before v4 it takes a request for each group.
    pub async fn find_coordinators(&mut self, groups: &[GroupId]) -> GroupAnswers<NodeId> {
        let call = async |connection: &mut Connection<N>| {
            let request = FindCoordinatorRequest::default();
            if connection.version::<FindCoordinatorRequest>()? >= 4 {
                let keys = groups.iter().map(|group| group.0.clone());
                let request = request.with_coordinator_keys(keys.collect());
                let found = connection.call(&request).await?.coordinators.into_iter();
                let found =
                    found.map(|it| answer(GroupId(it.key), it.error_code, NodeId(it.node_id.0)));
                return Ok(found.collect());
            }
            let mut answers = Vec::new();
            for group in groups {
                let request = request.clone().with_key(group.0.clone());
                let found = connection.call(&request).await?;
                let broker = NodeId(found.node_id.0);
                answers.push(answer(group.clone(), found.error_code, broker));
            }
            Ok(answers)
        };
        self.read(None, call).await
    }

    /// All that the groups have committed. Before v8 it takes a request for each group, and before v7
    /// `require_stable` has no effect. The answers have the limit of one response together.
    pub async fn group_offsets(
        &mut self,
        broker: NodeId,
        groups: &[GroupId],
        require_stable: bool,
    ) -> GroupAnswers<Vec<OffsetFetchResponseTopics>> {
        let call = async |connection: &mut Connection<N>| {
            // v1 cannot ask for all topics, and v10 does not name them.
            let version = connection.version_within::<OffsetFetchRequest>(2..=9)?;
            let request =
                OffsetFetchRequest::default().with_require_stable(require_stable && version >= 7);
            if version >= 8 {
                let asked = groups.iter().map(|group| {
                    OffsetFetchRequestGroup::default()
                        .with_group_id(group.clone())
                        .with_topics(None)
                });
                let request = request.with_groups(asked.collect());
                let found = connection.call_at(&request, version).await?.groups;
                let found = found.into_iter();
                return Ok(Vec::from_iter(
                    found.map(|it| answer(it.group_id, it.error_code, it.topics)),
                ));
            }
            let (request, mut answers, mut size) = (request.with_topics(None), Vec::new(), 0);
            for group in groups {
                if size > RESPONSE_BYTES {
                    return Err(ClientError::Oversized {
                        address: connection.address().to_owned(),
                        size,
                        limit: RESPONSE_BYTES,
                    });
                }
                let request = request.clone().with_group_id(group.clone());
                let found = connection.call_at(&request, version).await?;
                size += found.compute_size(version).unwrap_or(RESPONSE_BYTES);
                let topics = found.topics.into_iter().map(as_new_topic).collect();
                answers.push(answer(group.clone(), found.error_code, topics));
            }
            Ok(answers)
        };
        self.read(Some(broker), call).await
    }

    pub async fn describe_classic_groups(
        &mut self,
        broker: NodeId,
        groups: &[GroupId],
    ) -> GroupAnswers<Vec<describe_groups_response::DescribedGroupMember>> {
        let request = DescribeGroupsRequest::default().with_groups(groups.to_vec());
        let call = async |connection: &mut Connection<N>| connection.call(&request).await;
        let found = self.read(Some(broker), call).await?.groups.into_iter();
        let found = found.map(|it| answer(it.group_id, it.error_code, it.members));
        Ok(found.collect())
    }

    /// For groups of the protocol of KIP-848.
    pub async fn describe_consumer_groups(
        &mut self,
        broker: NodeId,
        groups: &[GroupId],
    ) -> GroupAnswers<Vec<consumer_group_describe_response::Member>> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(groups.to_vec());
        let call = async |connection: &mut Connection<N>| connection.call(&request).await;
        let found = self.read(Some(broker), call).await?.groups.into_iter();
        let found = found.map(|it| answer(it.group_id, it.error_code, it.members));
        Ok(found.collect())
    }

    pub async fn describe_share_groups(
        &mut self,
        broker: NodeId,
        groups: &[GroupId],
    ) -> GroupAnswers<Vec<share_group_describe_response::Member>> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(groups.to_vec());
        let call = async |connection: &mut Connection<N>| connection.call(&request).await;
        let found = self.read(Some(broker), call).await?.groups.into_iter();
        let found = found.map(|it| answer(it.group_id, it.error_code, it.members));
        Ok(found.collect())
    }

    /// All the start offsets of share groups. v0 has no lag, for which doppel would ask every partition's leader.
    pub async fn share_group_offsets(
        &mut self,
        broker: NodeId,
        groups: &[GroupId],
    ) -> GroupAnswers<Vec<TopicOffsets>> {
        let asked = groups.iter().map(|group| GroupQuery {
            group_id: group.0.clone(),
            topics: None,
        });
        let request = DescribeShareGroupOffsetsRequest {
            groups: asked.collect(),
        };
        let call = async |connection: &mut Connection<N>| {
            let version = connection.version_within::<DescribeShareGroupOffsetsRequest>(0..=0)?;
            connection.call_at(&request, version).await
        };
        let found = self.read(Some(broker), call).await?.groups.into_iter();
        let found = found.map(|it| answer(GroupId(it.group_id), it.error_code, it.topics));
        Ok(found.collect())
    }

    /// The settings that have been made for each group, without the defaults.
    pub async fn group_settings(
        &mut self,
        groups: &[GroupId],
    ) -> GroupAnswers<BTreeMap<String, String>> {
        let asked = groups.iter().map(|group| {
            DescribeConfigsResource::default()
                .with_resource_type(GROUP_RESOURCE)
                .with_resource_name(group.0.clone())
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(asked.collect());
        let call = async |connection: &mut Connection<N>| connection.call(&request).await;
        let found = self.read(None, call).await?.results.into_iter().map(|it| {
            let own = (it.configs.iter()).filter(|it| it.config_source == SET_FOR_GROUP);
            let own =
                own.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())));
            let own = own.collect();
            answer(GroupId(it.resource_name), it.error_code, own)
        });
        Ok(found.collect())
    }
}

fn as_new_topic(topic: OffsetFetchResponseTopic) -> OffsetFetchResponseTopics {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopics::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
