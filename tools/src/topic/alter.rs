//! `topic alter` and `topic delete`.

use anyhow::{Context, Result, ensure};
use doppel_net::printable;
use kafka_protocol::ResponseError::{InvalidPartitions, UnknownTopicOrPartition};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteTopicsRequest, TopicName};
use serde_json::json;

use super::controller;
use super::retry::Refused;
use super::route::{Route, is_unknown_topic};
use crate::client::Client;
use crate::output;
use crate::units::count;

pub async fn grow(client: &mut Client, name: &str, partitions: i32, json: bool) -> Result<()> {
    let before = Route::find(client, name).await?.topic.partitions.len();
    let added = (partitions as usize).checked_sub(before);
    let added = added.with_context(|| {
        format!("topic {name} has {before} partitions, and cannot lose any; ask for more")
    })?;
    if added > 0 {
        let topic = CreatePartitionsTopic::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(client.broker_timeout_ms());
        let answer = controller::ask(client, Some(InvalidPartitions), async |connection| {
            let result = connection.call(&request).await?.results.pop();
            let result = result.context("the broker's answer leaves out the topic")?;
            Ok(Refused::check(
                result.error_code,
                result.error_message.as_deref(),
            ))
        });
        answer
            .await?
            .with_context(|| format!("cannot add partitions to topic {name}"))?;
        controller::wait_until(client, name, |topic| {
            Ok((topic?.partitions.len() >= before + added).then_some(()))
        })
        .await?;
    }
    if json {
        return output::print_json(
            &json!({ "name": name, "partitions": partitions, "added": added }),
        );
    }
    let (name, partitions) = (printable(name), count(partitions, "partition"));
    output::print(format_args!(
        "Topic {name} has {partitions}; it had {before}."
    ))
}

pub async fn delete(client: &mut Client, name: &str, json: bool) -> Result<()> {
    let topic = Route::find(client, name).await?.topic;
    ensure!(
        !topic.is_internal,
        "topic {name} holds the cluster's own state, and this command does not delete it"
    );
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![TopicName(name.to_owned().into())])
        .with_timeout_ms(client.broker_timeout_ms());
    let answer = controller::ask(client, Some(UnknownTopicOrPartition), async |connection| {
        // Version 6 has the names in another field.
        let version = connection.version_within::<DeleteTopicsRequest>(0..=5)?;
        let result = connection.call_at(&request, version).await?.responses.pop();
        let result = result.context("the broker's answer leaves out the topic")?;
        Ok(Refused::check(
            result.error_code,
            result.error_message.as_deref(),
        ))
    });
    answer
        .await?
        .with_context(|| format!("cannot delete topic {name}"))?;
    controller::wait_until(client, name, |found| match found {
        Err(error) if is_unknown_topic(&error) => Ok(Some(())),
        // A client may have had it created again.
        found => Ok((found?.id != topic.id).then_some(())),
    })
    .await?;
    let partitions = topic.partitions.len();
    if json {
        let id = (!topic.id.is_none()).then_some(topic.id);
        return output::print_json(&json!({ "name": name, "id": id, "partitions": partitions }));
    }
    let (name, partitions) = (printable(name), count(partitions, "partition"));
    output::print(format_args!("Deleted topic {name} with {partitions}."))
}
