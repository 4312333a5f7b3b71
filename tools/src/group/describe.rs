//! `group list` and `group describe`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result};
use doppel_net::{Isolation, LATEST, printable};
use doppel_runtime::{NodeId, Offset};
use kafka_protocol::messages::ListGroupsRequest;
use serde::Serialize;
use serde_json::json;

use super::members::{self, Membership};
use super::no_such_group;
use super::offsets::{self, Offsets, Place};
use super::share::{self, Lags};
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::topic::retry::{Refused, Retries};
use crate::topic::route::Route;

#[derive(Serialize)]
struct Group {
    name: String,
    #[serde(flatten)]
    membership: Membership,
    /// Over the partitions with an offset. Unknown if there are none, or the end of one is.
    lag: Option<i64>,
    /// Those that have an offset or an owner.
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Partition {
    #[serde(flatten)]
    place: Place,
    offset: Option<Offset>,
    log_end_offset: Option<Offset>,
    lag: Option<i64>,
    /// The owner. A share group has none.
    member_id: Option<String>,
    /// All that it is assigned to.
    member_ids: Vec<String>,
}

pub async fn list(client: &mut Client, json: bool) -> Result<()> {
    let mut groups = Vec::new();
    for name in names(client).await? {
        // It may have been deleted since, or be of another type, such as a streams group.
        groups.extend(Group::read(client, &name).await?);
    }
    measure_lag(client, &mut groups).await?;
    if json {
        let summaries = groups.iter().map(|it| {
            let Membership { kind, state, members, .. } = &it.membership;
            let members = members.len();
            json!({ "name": it.name, "type": kind, "state": state, "members": members, "lag": it.lag })
        });
        return output::print_json(&Vec::from_iter(summaries));
    }
    let rows = groups.into_iter().map(|it| {
        vec![
            it.name,
            it.membership.kind.to_owned(),
            it.membership.state,
            it.membership.members.len().to_string(),
            or_dash(it.lag),
        ]
    });
    output::print(table(&["GROUP", "TYPE", "STATE", "MEMBERS", "LAG"], rows))
}

pub async fn run(client: &mut Client, name: &str, json: bool) -> Result<()> {
    let group = Group::read(client, name).await?;
    let mut group = group.ok_or_else(|| no_such_group(name))?;
    measure_lag(client, std::slice::from_mut(&mut group)).await?;
    if json {
        output::print_json(&group)
    } else {
        output::print(group)
    }
}

/// Each broker knows only the groups that it coordinates. Those of one that is lost go to the others, so
/// all are asked again.
async fn names(client: &mut Client) -> Result<BTreeSet<String>> {
    let mut retries = Retries::default();
    'again: loop {
        let brokers = client.cluster().await?.metadata(Some(&[])).await?.brokers;
        let mut names = BTreeSet::new();
        for id in brokers.into_keys() {
            if let Err(error) = add_names(client, id, &mut names).await {
                let error = error.context(format!("cannot list the groups of broker {id}"));
                retries.pause_after(error).await?;
                continue 'again;
            }
        }
        return Ok(names);
    }
}

async fn add_names(client: &mut Client, id: NodeId, names: &mut BTreeSet<String>) -> Result<()> {
    let connection = client.cluster().await?.broker(id).await?;
    let response = connection.call(&ListGroupsRequest::default()).await?;
    Refused::check(response.error_code, None)?;
    names.extend(response.groups.iter().map(|it| it.group_id.to_string()));
    Ok(())
}

impl Group {
    async fn read(client: &mut Client, name: &str) -> Result<Option<Self>> {
        let Some(membership) = members::describe(client, name).await? else {
            return Ok(None);
        };
        let (committed, lags) = match membership.is_share() {
            true => share::start_offsets(client, name).await?,
            false => (offsets::fetch(client, name).await?, Lags::new()),
        };
        let mut readers = BTreeMap::from_iter(committed.keys().map(|place| (place, Vec::new())));
        for member in &membership.members {
            for place in member.assignment.iter().flatten() {
                readers
                    .entry(place)
                    .or_default()
                    .push(member.member_id.clone());
            }
        }
        let partitions = readers.into_iter().map(|(place, member_ids)| Partition {
            place: place.clone(),
            offset: committed.get(place).copied(),
            log_end_offset: None,
            lag: lags.get(place).copied(),
            member_id: member_ids
                .last()
                .filter(|_| !membership.is_share())
                .cloned(),
            member_ids,
        });
        Ok(Some(Self {
            name: name.to_owned(),
            partitions: partitions.collect(),
            lag: None,
            membership,
        }))
    }
}

/// The log ends are read after the offsets, so a group that keeps up is never ahead of them. A lag that
/// the coordinator has told stays, since it leaves out the records that a share group has finished with.
async fn measure_lag(client: &mut Client, groups: &mut [Group]) -> Result<()> {
    let partitions = groups.iter().flat_map(|group| &group.partitions);
    let ends = log_ends(client, partitions.map(|it| &it.place)).await;
    let ends = ends.context("cannot read the log ends")?;
    for group in groups {
        for it in &mut group.partitions {
            it.log_end_offset = ends.get(&it.place).copied();
            let both = it.log_end_offset.zip(it.offset);
            it.lag = it
                .lag
                .or(both.map(|(end, offset)| end.0.saturating_sub(offset.0)));
        }
        let committed = group.partitions.iter().filter(|it| it.offset.is_some());
        let lags = committed.map(|it| it.lag.map(|lag| lag.max(0)));
        group.lag = lags.reduce(|a, b| Some(a?.saturating_add(b?))).flatten();
    }
    Ok(())
}

/// What cannot be had is a warning: a group is described when something is wrong.
async fn log_ends(client: &mut Client, places: impl Iterator<Item = &Place>) -> Result<Offsets> {
    let mut by_topic = BTreeMap::<String, BTreeSet<i32>>::new();
    for place in places {
        let partitions = by_topic.entry(place.topic.clone()).or_default();
        partitions.insert(place.partition);
    }
    let names = Vec::from_iter(by_topic.keys().cloned());
    let (mut ends, mut failure) = (Offsets::new(), None);
    for topic in client.cluster().await?.metadata(Some(&names)).await?.topics {
        let partitions = Vec::from_iter(by_topic.remove(&topic.name).unwrap_or_default());
        let route = Route { topic };
        let answers = route.offsets(client, &partitions, LATEST, Isolation::ReadUncommitted);
        for (partition, end) in answers.await? {
            match end {
                Ok(end) => drop(ends.insert(Place::new(&route.topic.name, partition), end)),
                Err(error) => failure = Some(output::one_line(&error)),
            }
        }
    }
    if let Some(failure) = failure {
        output::warn(format_args!("some log ends are unknown: {failure}"));
    }
    Ok(ends)
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Membership {
            kind,
            state,
            assignor,
            members,
        } = &self.membership;
        writeln!(f, "Group:    {}", printable(&self.name))?;
        writeln!(f, "Type:     {kind}")?;
        writeln!(f, "State:    {}", printable(state))?;
        writeln!(
            f,
            "Assignor: {}",
            or_dash(assignor.as_deref().map(printable))
        )?;
        writeln!(f, "Lag:      {}\n", or_dash(self.lag))?;
        let is_share = self.membership.is_share();
        if members.is_empty() {
            f.write_str("It has no members.")?;
        } else if is_share {
            let rows = members.iter().map(|it| {
                let places = it.assignment.as_deref().unwrap_or_default();
                vec![
                    it.member_id.clone(),
                    it.client_id.clone(),
                    it.host.clone(),
                    places.len().to_string(),
                    or_dash(in_brief(places)),
                ]
            });
            let header = ["MEMBER", "CLIENT", "HOST", "PARTITIONS", "ASSIGNMENT"];
            f.write_str(&table(&header, rows))?;
        } else {
            let rows = members.iter().map(|it| {
                vec![
                    it.member_id.clone(),
                    or_dash(it.instance_id.as_ref()),
                    it.client_id.clone(),
                    it.host.clone(),
                    or_dash(it.assignment.as_ref().map(Vec::len)),
                ]
            });
            let header = ["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"];
            f.write_str(&table(&header, rows))?;
        }
        if self.partitions.is_empty() {
            return f.write_str("\n\nIt has no offsets.");
        }
        let rows = self.partitions.iter().map(|it| {
            vec![
                it.place.topic.clone(),
                it.place.partition.to_string(),
                or_dash(it.offset),
                or_dash(it.log_end_offset),
                or_dash(it.lag),
                match is_share {
                    true => it.member_ids.len().to_string(),
                    false => or_dash(it.member_id.as_ref()),
                },
            ]
        });
        let header = match is_share {
            true => [
                "TOPIC",
                "PARTITION",
                "START-OFFSET",
                "LOG-END",
                "LAG",
                "MEMBERS",
            ],
            false => ["TOPIC", "PARTITION", "OFFSET", "LOG-END", "LAG", "MEMBER"],
        };
        write!(f, "\n\n{}", table(&header, rows))
    }
}

/// Sorted places as one word, such as `jobs:0,1;mail:0`.
fn in_brief(places: &[Place]) -> Option<String> {
    let topics = places.chunk_by(|a, b| a.topic == b.topic).map(|same| {
        let indexes = Vec::from_iter(same.iter().map(|it| it.partition.to_string()));
        format!("{}:{}", same[0].topic, indexes.join(","))
    });
    topics.reduce(|all, next| all + ";" + &next)
}
