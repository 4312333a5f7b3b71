//! Who is in a group, in one form for the classic protocol, for KIP-848 and for share groups.

use anyhow::{Context, Result};
use bytes::Buf;
use doppel_net::Connection;
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ShareGroupDescribeRequest,
};
use serde::Serialize;

use super::coordinator;
use super::offsets::Place;
use crate::client::Client;
use crate::topic::retry::Refused;

const SHARE: &str = "share";

#[derive(Serialize)]
pub struct Membership {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: String,
    pub assignor: Option<String>,
    /// Sorted by ID.
    pub members: Vec<Member>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Unknown while a classic group rebalances, and for a member that is no consumer.
    pub assignment: Option<Vec<Place>>,
}

impl Membership {
    pub fn is_share(&self) -> bool {
        self.kind == SHARE
    }
}

/// `None` if there is no such consumer or share group.
pub async fn describe(client: &mut Client, group: &str) -> Result<Option<Membership>> {
    let id = GroupId(group.to_owned().into());
    let of_any_kind = async |connection: &mut Connection<TokioNetwork>| {
        if let found @ Some(_) = of_consumer_group(connection, &id).await? {
            return Ok(found);
        }
        match of_classic_group(connection, &id).await? {
            None => of_share_group(connection, &id).await,
            found => Ok(found),
        }
    };
    let described = coordinator::ask(client, group, of_any_kind).await;
    let mut found = described.with_context(|| format!("cannot describe group {group}"))?;
    if let Some(Membership { members, .. }) = &mut found {
        members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        let assignments = members.iter_mut().filter_map(|it| it.assignment.as_mut());
        assignments.for_each(|places| places.sort());
    }
    Ok(found)
}

/// The calls of KIP-848 and of share groups have the same fields, in types that share no trait.
macro_rules! describe_with {
    ($name:ident, $request:ty, $kind:expr, $member:pat => $instance_id:expr) => {
        async fn $name(
            connection: &mut Connection<TokioNetwork>,
            id: &GroupId,
        ) -> Result<Option<Membership>> {
            let Ok(version) = connection.version::<$request>() else {
                return Ok(None);
            };
            let request = <$request>::default().with_group_ids(vec![id.clone()]);
            let group = connection.call_at(&request, version).await?.groups.pop();
            let group = group.context("the broker's answer leaves out the group")?;
            if is_of_another_kind(group.error_code) {
                return Ok(None);
            }
            Refused::check(group.error_code, group.error_message.as_deref())?;
            let members = group.members.iter().map(|member| {
                let topics = member.assignment.topic_partitions.iter();
                let places = topics.flat_map(|topic| {
                    let partitions = topic.partitions.iter();
                    partitions.map(|&partition| Place::new(&topic.topic_name, partition))
                });
                let $member = member;
                Member {
                    member_id: member.member_id.to_string(),
                    instance_id: $instance_id,
                    client_id: member.client_id.to_string(),
                    host: host(&member.client_host),
                    assignment: Some(places.collect()),
                }
            });
            Ok(Some(Membership {
                kind: $kind,
                state: group.group_state.to_string(),
                assignor: unless_empty(&group.assignor_name),
                members: members.collect(),
            }))
        }
    };
}

describe_with!(
    of_consumer_group, ConsumerGroupDescribeRequest, "consumer",
    member => member.instance_id.as_deref().map(str::to_owned)
);
describe_with!(of_share_group, ShareGroupDescribeRequest, SHARE, _ => None);

/// Kafka advertises the call even while that kind of group is switched off.
fn is_of_another_kind(code: i16) -> bool {
    matches!(
        ResponseError::try_from_code(code),
        Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion)
    )
}

async fn of_classic_group(
    connection: &mut Connection<TokioNetwork>,
    id: &GroupId,
) -> Result<Option<Membership>> {
    let request = DescribeGroupsRequest::default().with_groups(vec![id.clone()]);
    let group = connection.call(&request).await?.groups.pop();
    let group = group.context("the broker's answer leaves out the group")?;
    // Before version 6, a group that does not exist is described as dead.
    if group.error_code == ResponseError::GroupIdNotFound.code() || &*group.group_state == "Dead" {
        return Ok(None);
    }
    Refused::check(group.error_code, group.error_message.as_deref())?;
    let consumes = &*group.protocol_type == "consumer";
    let members = group.members.into_iter().map(|member| Member {
        member_id: member.member_id.to_string(),
        instance_id: member.group_instance_id.map(|it| it.to_string()),
        client_id: member.client_id.to_string(),
        host: host(&member.client_host),
        assignment: parse_assignment(&member.member_assignment).filter(|_| consumes),
    });
    Ok(Some(Membership {
        kind: "classic",
        state: group.group_state.to_string(),
        assignor: unless_empty(&group.protocol_data),
        members: members.collect(),
    }))
}

/// The part that all versions of the consumer protocol share. A group's leader wrote these bytes
/// and no broker has checked them.
fn parse_assignment(mut bytes: &[u8]) -> Option<Vec<Place>> {
    /// Bounds the memory: each partition's four bytes get a copy of the name.
    const LONGEST_TOPIC_NAME: usize = 249;
    let _version = bytes.try_get_i16().ok()?;
    let mut places = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = usize::from(bytes.try_get_u16().ok()?);
        let name = bytes.split_off(..length);
        let topic = str::from_utf8(name.filter(|_| length <= LONGEST_TOPIC_NAME)?).ok()?;
        for _ in 0..bytes.try_get_i32().ok()? {
            places.push(Place::new(topic, bytes.try_get_i32().ok()?));
        }
    }
    Some(places)
}

/// Brokers write an address as Java does, behind a slash.
fn host(text: &str) -> String {
    text.trim_start_matches('/').to_owned()
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_read_whole_or_not_at_all() {
        let bytes = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x07\0\0\0\x01";
        let places = vec![Place::new("t", 7), Place::new("t", 1)];
        assert_eq!(parse_assignment(bytes), Some(places));
        for length in 0..bytes.len() {
            assert_eq!(parse_assignment(&bytes[..length]), None);
        }
        assert_eq!(parse_assignment(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
