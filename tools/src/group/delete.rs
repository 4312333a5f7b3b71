//! `group delete`.

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use doppel_net::{Connection, printable};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{DeleteGroupsRequest, GroupId, OffsetDeleteRequest, TopicName};
use serde_json::json;

use super::{coordinator, has_members, members, no_such_group, offsets, share};
use crate::client::Client;
use crate::output;
use crate::topic::retry::Refused;
use crate::units::count;

/// Delete a group that has no members, or a group's offsets in one topic
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel group delete billing
  doppel group delete billing --topic orders")]
pub struct DeleteArgs {
    /// The group
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Delete only the offsets in this topic, to which no member may subscribe. A share group must
    /// have no members at all
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
}

pub async fn run(client: &mut Client, args: DeleteArgs, json: bool) -> Result<()> {
    let DeleteArgs { name, topic } = &args;
    let group = members::describe(client, name).await?;
    let is_share = group.as_ref().is_some_and(|it| it.is_share());
    let offsets = match is_share {
        true => share::start_offsets(client, name).await?.0,
        false => offsets::fetch(client, name).await?,
    };
    let mut places = Vec::from_iter(offsets.into_keys());
    places.retain(|place| topic.as_ref().is_none_or(|topic| *topic == place.topic));
    match topic {
        Some(_) if group.is_none() => return Err(no_such_group(name)),
        Some(topic) if places.is_empty() => bail!(
            "group {name} has no offsets in topic {topic}; `doppel group describe` shows those it has"
        ),
        Some(topic) if is_share => share::delete_start_offsets(client, name, topic).await?,
        Some(topic) => {
            let partitions = places.iter().map(|place| place.partition);
            delete_offsets(client, name, topic, partitions.collect()).await?;
        }
        None => delete_group(client, name).await?,
    }
    if json {
        return output::print_json(
            &json!({ "name": name, "topic": topic, "offsets": places.len() }),
        );
    }
    let (name, offsets) = (printable(name), count(places.len(), "offset"));
    output::print(match topic.as_deref().map(printable) {
        Some(topic) => format!("Deleted {offsets} of group {name} in topic {topic}."),
        None => format!("Deleted group {name} with {offsets}."),
    })
}

async fn delete_group(client: &mut Client, name: &str) -> Result<()> {
    let request =
        DeleteGroupsRequest::default().with_groups_names(vec![GroupId(name.to_owned().into())]);
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let result = connection.call(&request).await?.results.pop();
        let result = result.context("the broker's answer leaves out the group")?;
        check(result.error_code, name)
    };
    coordinator::ask(client, name, call).await
}

async fn delete_offsets(
    client: &mut Client,
    name: &str,
    topic: &str,
    partitions: Vec<i32>,
) -> Result<()> {
    let partition = |index| OffsetDeleteRequestPartition::default().with_partition_index(index);
    let asked = OffsetDeleteRequestTopic::default()
        .with_name(TopicName(topic.to_owned().into()))
        .with_partitions(partitions.into_iter().map(partition).collect());
    let request = OffsetDeleteRequest::default()
        .with_group_id(GroupId(name.to_owned().into()))
        .with_topics(vec![asked]);
    let call = async |connection: &mut Connection<TokioNetwork>| {
        let response = connection.call(&request).await?;
        check(response.error_code, name)?;
        for answer in response.topics.iter().flat_map(|it| &it.partitions) {
            if answer.error_code == ResponseError::GroupSubscribedToTopic.code() {
                bail!("members of group {name} subscribe to topic {topic}; stop them first");
            }
            check(answer.error_code, name)?;
        }
        Ok(())
    };
    coordinator::ask(client, name, call).await
}

fn check(code: i16, name: &str) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::GroupIdNotFound) => Err(no_such_group(name)),
        Some(ResponseError::NonEmptyGroup) => Err(has_members(name)),
        _ => Refused::check(code, None).with_context(|| format!("cannot delete from group {name}")),
    }
}
