//! Reading and committing a group's offsets, from outside the group.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use doppel_net::Connection;
use doppel_runtime::{Offset, TokioNetwork};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName};
use serde::Serialize;

use super::{coordinator, has_members, members};
use crate::client::Client;
use crate::topic::retry::Refused;

/// A partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub topic: String,
    pub partition: i32,
}

pub type Offsets = BTreeMap<Place, Offset>;

impl Place {
    pub fn new(topic: &str, partition: i32) -> Self {
        let topic = topic.to_owned();
        Self { topic, partition }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// All that the group has committed. A group that does not exist has none.
pub async fn fetch(client: &mut Client, group: &str) -> Result<Offsets> {
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(None);
    let call = async |connection: &mut Connection<TokioNetwork>| {
        // These can ask for all topics, of one group.
        let version = connection.version_within::<OffsetFetchRequest>(2..=7)?;
        let response = connection.call_at(&request, version).await?;
        Refused::check(response.error_code, None)?;
        let mut offsets = Offsets::new();
        for topic in &response.topics {
            for answer in &topic.partitions {
                let place = Place::new(&topic.name, answer.partition_index);
                Refused::check(answer.error_code, None).with_context(|| place.to_string())?;
                if answer.committed_offset >= 0 {
                    offsets.insert(place, Offset(answer.committed_offset));
                }
            }
        }
        Ok(offsets)
    };
    let fetched = coordinator::ask(client, group, call).await;
    fetched.with_context(|| format!("cannot read the offsets of group {group}"))
}

/// Fails as [`commit`] would if the group has members or is a share group, but before any work is done.
pub async fn ensure_may_commit(client: &mut Client, group: &str) -> Result<()> {
    match members::describe(client, group).await? {
        Some(found) if found.is_share() => bail!(
            "group {group} is a share group, which commits no offsets; name a consumer group or a new one"
        ),
        Some(found) if !found.members.is_empty() => Err(has_members(group)),
        _ => Ok(()),
    }
}

/// The coordinator takes this only while the group has no members.
pub async fn commit(client: &mut Client, group: &str, offsets: &Offsets) -> Result<()> {
    let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
    for (place, offset) in offsets {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(place.partition)
            .with_committed_offset(offset.0);
        by_topic.entry(&place.topic).or_default().push(partition);
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        OffsetCommitRequestTopic::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_partitions(partitions)
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(topics.collect());
    let call = async |connection: &mut Connection<TokioNetwork>| {
        // Later versions name topics by ID.
        let version = connection.version_within::<OffsetCommitRequest>(0..=9)?;
        for topic in connection.call_at(&request, version).await?.topics {
            for answer in &topic.partitions {
                if answer.error_code == ResponseError::UnknownMemberId.code() {
                    return Err(has_members(group));
                }
                Refused::check(answer.error_code, None)
                    .with_context(|| Place::new(&topic.name, answer.partition_index))?;
            }
        }
        Ok(())
    };
    let committed = coordinator::ask(client, group, call).await;
    committed.with_context(|| format!("cannot commit offsets for group {group}"))
}
