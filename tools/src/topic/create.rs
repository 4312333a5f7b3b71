//! `topic create`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use doppel_net::{Connection, TopicMetadata};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError::TopicAlreadyExists;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use serde_json::json;

use super::controller;
use super::retry::Refused;
use super::route::look_up;
use crate::args::key_value;
use crate::client::Client;
use crate::output;
use crate::units::count;

/// Create a topic
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel topic create orders
  doppel topic create orders --partitions 6 --config max.message.bytes=10000000")]
pub struct CreateArgs {
    /// The topic
    pub name: String,
    /// How many partitions [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// How many copies of each [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// A topic setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    pub config: Vec<(String, String)>,
}

pub async fn run(client: &mut Client, args: CreateArgs, json: bool) -> Result<()> {
    let topic = create(client, &args).await?;
    let partitions = topic.partitions.len();
    if json {
        let id = (!topic.id.is_none()).then_some(topic.id);
        output::print_json(&json!({ "name": topic.name, "id": id, "partitions": partitions }))
    } else {
        output::print(format_args!(
            "Created topic {} with {}.",
            topic.name,
            count(partitions, "partition")
        ))
    }
}

/// Creates the topic, and waits until Metadata shows it, so that the next command finds it.
pub async fn create(client: &mut Client, args: &CreateArgs) -> Result<TopicMetadata> {
    let timeout_ms = client.broker_timeout_ms();
    let call =
        async |connection: &mut Connection<TokioNetwork>| ask(connection, args, timeout_ms).await;
    let may_repeat = client.cluster().await?.has_several_brokers();
    let is_new = may_repeat && look_up(client, &args.name).await.is_err();
    let answer = controller::ask(client, is_new.then_some(TopicAlreadyExists), call).await?;
    answer.with_context(|| format!("cannot create topic {}", args.name))?;
    controller::wait_until(client, &args.name, |topic| topic.map(Some)).await
}

async fn ask(
    connection: &mut Connection<TokioNetwork>,
    args: &CreateArgs,
    timeout_ms: i32,
) -> Result<Result<(), Refused>> {
    let text = |text: &str| StrBytes::from_string(text.to_owned());
    // Version 4 brought -1 for the cluster's default.
    let default: i16 = if connection.version::<CreateTopicsRequest>()? >= 4 {
        -1
    } else {
        1
    };
    let last_wins: BTreeMap<_, _> = args.config.iter().cloned().collect();
    let configs = last_wins.iter().map(|(key, value)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(TopicName(text(&args.name)))
        .with_num_partitions(args.partitions.unwrap_or(default.into()))
        .with_replication_factor(args.replication_factor.unwrap_or(default))
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(timeout_ms);
    let response = connection.call(&request).await?;
    let result = response
        .topics
        .first()
        .context("the broker's answer leaves out the topic")?;
    Ok(Refused::check(
        result.error_code,
        result.error_message.as_deref(),
    ))
}
