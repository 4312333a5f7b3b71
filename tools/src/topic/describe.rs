//! `topic list` and `topic describe`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use doppel_net::{ConfigSource, EARLIEST, Isolation, LATEST, printable};
use doppel_runtime::{LeaderEpoch, NodeId, Offset, TopicId};
use serde::Serialize;

use super::retry::Refused;
use super::route::Route;
use crate::client::Client;
use crate::output::{self, or_dash, table};

#[derive(Serialize)]
struct Topic {
    name: String,
    id: Option<TopicId>,
    internal: bool,
    partitions: Vec<Partition>,
    /// Unknown if the broker would not say. A secret's value is unknown too.
    configs: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Partition {
    partition: i32,
    leader: Option<NodeId>,
    leader_epoch: Option<LeaderEpoch>,
    replicas: Vec<NodeId>,
    in_sync_replicas: Vec<NodeId>,
    log_start_offset: Option<Offset>,
    log_end_offset: Option<Offset>,
}

pub async fn list(client: &mut Client, internal: bool, json: bool) -> Result<()> {
    let topics = client.cluster().await?.metadata(None).await?.topics;
    let shown = topics.iter().filter(|topic| internal || !topic.is_internal);
    let names: Vec<_> = shown.map(|topic| topic.name.as_str()).collect();
    if json {
        return output::print_json(&names);
    }
    names
        .iter()
        .try_for_each(|name| output::print(printable(name)))
}

/// What cannot be had is a warning: a sick topic is the one that people describe.
pub async fn run(client: &mut Client, name: &str, json: bool) -> Result<()> {
    let route = Route::find(client, name).await?;
    let all = route.select(None)?;
    let starts = route
        .offsets(client, &all, EARLIEST, Isolation::ReadUncommitted)
        .await?;
    let ends = route
        .offsets(client, &all, LATEST, Isolation::ReadUncommitted)
        .await?;
    if let Some(error) = starts
        .values()
        .chain(ends.values())
        .find_map(|it| it.as_ref().err())
    {
        output::warn(format_args!(
            "some offsets are unknown: {}",
            output::one_line(error)
        ));
    }
    let configs = configs(client, name).await.inspect_err(|error| {
        output::warn(format_args!(
            "the settings are unknown: {}",
            output::one_line(error)
        ));
    });
    let found = route.topic;
    let partitions = found.partitions.into_iter().map(|it| Partition {
        partition: it.index,
        leader: it.leader,
        leader_epoch: (it.leader_epoch != LeaderEpoch::NONE).then_some(it.leader_epoch),
        replicas: it.replicas,
        in_sync_replicas: it.in_sync_replicas,
        log_start_offset: starts[&it.index].as_ref().ok().copied(),
        log_end_offset: ends[&it.index].as_ref().ok().copied(),
    });
    let topic = Topic {
        name: found.name,
        id: (!found.id.is_none()).then_some(found.id),
        internal: found.is_internal,
        partitions: partitions.collect(),
        configs: configs.ok(),
    };
    if json {
        output::print_json(&topic)
    } else {
        output::print(topic)
    }
}

async fn configs(client: &mut Client, name: &str) -> Result<BTreeMap<String, Option<String>>> {
    let mut answers = client
        .cluster()
        .await?
        .topic_configs(&[name.to_owned()])
        .await?;
    let answer = answers
        .pop()
        .context("the broker's answer leaves out the topic")?;
    Refused::check(answer.error_code, answer.error_message.as_deref())?;
    let changed = answer
        .configs
        .into_iter()
        .filter(|it| it.source != ConfigSource::Default);
    Ok(changed.map(|it| (it.name, it.value)).collect())
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Topic: {}\nID:    {}\n",
            printable(&self.name),
            or_dash(self.id)
        )?;
        let nodes = |ids: &[NodeId]| {
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            or_dash((!ids.is_empty()).then(|| ids.join(",")))
        };
        let rows = self.partitions.iter().map(|it| {
            vec![
                it.partition.to_string(),
                or_dash(it.leader),
                or_dash(it.leader_epoch),
                nodes(&it.replicas),
                nodes(&it.in_sync_replicas),
                or_dash(it.log_start_offset),
                or_dash(it.log_end_offset),
            ]
        });
        let header = [
            "PARTITION",
            "LEADER",
            "EPOCH",
            "REPLICAS",
            "IN-SYNC",
            "LOG-START",
            "LOG-END",
        ];
        f.write_str(&table(&header, rows))?;
        match &self.configs {
            None => Ok(()),
            Some(configs) if configs.is_empty() => {
                f.write_str("\n\nEvery setting has its default.")
            }
            Some(configs) => {
                let rows = configs
                    .iter()
                    .map(|(key, value)| vec![key.clone(), or_dash(value.as_ref())]);
                write!(f, "\n\n{}", table(&["SETTING", "VALUE"], rows))
            }
        }
    }
}
