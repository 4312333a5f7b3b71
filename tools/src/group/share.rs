//! The calls about a share group, which has a start offset in each partition and commits none.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use doppel_net::Connection;
use doppel_net::share::{DescribeShareGroupOffsetsRequest, GroupQuery};
use doppel_runtime::{Offset, TokioNetwork};
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, NonEmptyGroup, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, GroupId, TopicName,
};

use super::offsets::{Offsets, Place};
use super::{coordinator, has_members, no_such_group};
use crate::client::Client;
use crate::topic::retry::Refused;

/// The records from the start offset on that the group has not finished with.
pub type Lags = BTreeMap<Place, i64>;

/// Brokers before Kafka 4.2 tell no lags.
pub async fn start_offsets(client: &mut Client, group: &str) -> Result<(Offsets, Lags)> {
    let groups = vec![GroupQuery {
        group_id: group.to_owned().into(),
        topics: None,
    }];
    let request = DescribeShareGroupOffsetsRequest { groups };
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let found = connection.call(&request).await?.groups.pop();
        let found = found.context("the broker's answer leaves out the group")?;
        Refused::check(found.error_code, found.error_message.as_deref())?;
        let (mut offsets, mut lags) = (Offsets::new(), Lags::new());
        for topic in &found.topics {
            for answer in &topic.partitions {
                // The topic has been deleted.
                if let Some(UnknownTopicOrPartition | UnknownTopicId) =
                    ResponseError::try_from_code(answer.error_code)
                {
                    continue;
                }
                let place = Place::new(&topic.name, answer.index);
                Refused::check(answer.error_code, answer.error_message.as_deref())
                    .with_context(|| place.to_string())?;
                if answer.start_offset >= 0 {
                    lags.extend((answer.lag >= 0).then(|| (place.clone(), answer.lag)));
                    offsets.insert(place, Offset(answer.start_offset));
                }
            }
        }
        Ok((offsets, lags))
    };
    let fetched = coordinator::ask(client, group, call).await;
    fetched.with_context(|| format!("cannot read the start offsets of group {group}"))
}

/// The coordinator takes this only while the group has no members.
pub async fn set_start_offsets(client: &mut Client, group: &str, offsets: &Offsets) -> Result<()> {
    let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
    for (place, offset) in offsets {
        let partition = AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(place.partition)
            .with_start_offset(offset.0);
        by_topic.entry(&place.topic).or_default().push(partition);
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(TopicName(name.to_owned().into()))
            .with_partitions(partitions)
    });
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(topics.collect());
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let response = connection.call(&request).await?;
        if response.error_code == GroupIdNotFound.code() {
            bail!(
                "the broker has no share group of that name, and has made none; choose a name that \
                 `doppel group list` does not show, or run a share consumer of the group once"
            );
        }
        check(
            response.error_code,
            response.error_message.as_deref(),
            group,
        )?;
        for topic in &response.responses {
            for answer in &topic.partitions {
                check(answer.error_code, answer.error_message.as_deref(), group)
                    .with_context(|| Place::new(&topic.topic_name, answer.partition_index))?;
            }
        }
        Ok(())
    };
    let set = coordinator::ask(client, group, call).await;
    set.with_context(|| format!("cannot set the start offsets of group {group}"))
}

/// The group must have no members, whatever they subscribe to.
pub async fn delete_start_offsets(client: &mut Client, group: &str, topic: &str) -> Result<()> {
    let asked = DeleteShareGroupOffsetsRequestTopic::default()
        .with_topic_name(TopicName(topic.to_owned().into()));
    let request = DeleteShareGroupOffsetsRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(vec![asked]);
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let response = connection.call(&request).await?;
        check(
            response.error_code,
            response.error_message.as_deref(),
            group,
        )?;
        let mut answers = response.responses.iter();
        answers.try_for_each(|it| check(it.error_code, it.error_message.as_deref(), group))
    };
    let deleted = coordinator::ask(client, group, call).await;
    deleted.with_context(|| format!("cannot delete from group {group}"))
}

fn check(code: i16, message: Option<&str>, group: &str) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(GroupIdNotFound) => Err(no_such_group(group)),
        Some(NonEmptyGroup) => Err(has_members(group)),
        _ => Ok(Refused::check(code, message)?),
    }
}
