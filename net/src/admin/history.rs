//! What a mirror asks a source that is doppel, to tell a failback from other starts, and a copy of an ACL or
//! a quota from an original.

use std::collections::BTreeMap;

use bytes::Bytes;
use doppel_runtime::limits::{NAME_BYTES, ROUTE_CLUSTERS};
use doppel_runtime::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeHistory {
    /// Names, not patterns.
    pub topics: Vec<String>,
    /// Without it, each topic's `partitions` is empty.
    #[serde(default)]
    pub failovers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// Those that exist.
    pub topics: Vec<TopicHistory>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicHistory {
    pub name: String,
    /// The ID of the cluster that a mirror is copying it from, paused or not.
    pub mirrored_from: Option<String>,
    /// Those whose logs are online, by index.
    pub partitions: Vec<PartitionHistory>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionHistory {
    pub partition: i32,
    /// The latest in the log, be it this cluster's or one that was mirrored. Retention does not remove it.
    pub failover: Option<LoggedFailover>,
    /// Its mirror was told to leave out what came before this offset.
    pub mirror_from: Option<Offset>,
}

/// A `stop`, as a log shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoggedFailover {
    /// Where its markers and its reset record begin.
    pub offset: Offset,
    /// The epoch of the batch before them, if there was one.
    pub mirrored_epoch: Option<LeaderEpoch>,
    /// Their own epoch.
    pub writable_epoch: LeaderEpoch,
}

/// In a DescribeAcls or DescribeClientQuotas request, it asks for routes. On a binding or a quota of the
/// answer, it holds the IDs of the clusters that mirrors have copied it from, as a JSON array.
const ROUTE_TAG: i32 = 32_000;

type Tags = BTreeMap<i32, Bytes>;

pub fn ask_for_routes() -> Tags {
    [(ROUTE_TAG, Bytes::new())].into()
}

/// The tags of a binding or a quota, in the answer to a request that has the tags `asked`.
pub fn tell_route(asked: &Tags, route: impl FnOnce() -> Vec<String>) -> Tags {
    let route = asked.contains_key(&ROUTE_TAG).then(route);
    let json = route
        .filter(|it| !it.is_empty())
        .map(serde_json::Value::from);
    Tags::from_iter(json.map(|json| (ROUTE_TAG, json.to_string().into())))
}

/// `None` if it is malformed or over the limit.
pub fn told_route(tags: &Tags) -> Option<Vec<String>> {
    let Some(json) = tags.get(&ROUTE_TAG) else {
        return Some(Vec::new());
    };
    let json = Some(json).filter(|it| it.len() <= ROUTE_CLUSTERS * NAME_BYTES)?;
    let route: Vec<String> = serde_json::from_slice(json).ok()?;
    (route.len() < ROUTE_CLUSTERS).then_some(route)
}
