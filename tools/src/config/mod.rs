//! `doppel config`: settings at run time. All of it is plain Kafka protocol.

mod quotas;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use doppel_cluster::{GroupOverrides, QuotaKey};
use doppel_net::admin::DescribeNodes;
use doppel_net::{
    BROKER_RESOURCE, ConfigSource, Connection, GROUP_RESOURCE, TOPIC_RESOURCE, printable,
};
use doppel_runtime::{NodeId, TokioNetwork};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use crate::args::key_value;
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::topic::retry::Refused;

pub const EXAMPLES: &str = "\
Examples:
  doppel config set mirror.replication.throttled.rate=50000000
  doppel config set --topic orders mirror.replication.throttled.replicas=0:1,1:1
  doppel config unset mirror.replication.throttled.rate
  doppel config describe --broker 1
  doppel config set --group billing consumer.session.timeout.ms=50000
  doppel config set --group workers share.auto.offset.reset=earliest
  doppel config set --client reports consumer_byte_rate=10000000
  doppel config quotas

Without a flag that says whose, the settings are the default for all brokers.";

const SET_ON_GROUP: i8 = 8;

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Change settings, all of them or none; it lasts across restarts
    #[command(after_help = EXAMPLES)]
    Set {
        #[command(flatten)]
        of: Resource,
        /// The settings to change
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = key_value)]
        settings: Vec<(String, String)>,
    },
    /// Remove what `set` has set, so that the next value in line applies
    #[command(after_help = EXAMPLES)]
    Unset {
        #[command(flatten)]
        of: Resource,
        /// The settings to remove
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
    /// Show settings, with where each value comes from
    #[command(after_help = EXAMPLES)]
    Describe {
        #[command(flatten)]
        of: Resource,
        /// The settings to show [default: all]
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
    },
    /// Show all clients' and users' quotas
    #[command(after_help = EXAMPLES)]
    Quotas,
}

#[derive(Debug, Args)]
pub struct Resource {
    /// One broker's settings
    #[arg(conflicts_with_all = ["topic", "group"])]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    broker: Option<i32>,
    /// A topic's settings
    #[arg(long, value_name = "NAME", conflicts_with = "group")]
    topic: Option<String>,
    /// A consumer or share group's settings
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    #[command(flatten)]
    clients: quotas::Clients,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Setting {
    name: String,
    value: Option<String>,
    source: &'static str,
    read_only: bool,
}

pub async fn run(command: ConfigCommand, client: &mut Client, json: bool) -> Result<()> {
    let (of, changes): (_, Vec<_>) = match command {
        ConfigCommand::Describe { of, keys } => return of.describe(client, &keys, json).await,
        ConfigCommand::Quotas => return quotas::list(client, json).await,
        ConfigCommand::Set { of, settings } => {
            let changes = settings.into_iter().map(|(key, value)| (key, Some(value)));
            (of, changes.collect())
        }
        ConfigCommand::Unset { of, keys } => {
            // Brokers delete any key without complaint, a misspelt one too.
            if of.lists_every_setting()
                && let Ok(settings) = of.read(client).await
            {
                for key in keys
                    .iter()
                    .filter(|key| settings.iter().all(|it| it.name != **key))
                {
                    output::warn(format_args!("{} do not include '{key}'", of.in_words()));
                }
            }
            (of, keys.into_iter().map(|key| (key, None)).collect())
        }
    };
    let is_quota = |key: &str| QuotaKey::ALL.iter().any(|quota| quota.name() == key);
    if let Some((key, _)) = changes.iter().find(|(key, _)| is_quota(key))
        && !of.clients.are_named()
    {
        bail!("{key} is a quota; say whose it is, such as with --client ID or --client-defaults");
    }
    let altered = of.alter(client, &changes).await;
    altered.with_context(|| format!("cannot change {}", of.in_words()))?;
    if json {
        let entries = changes.into_iter().map(|(key, value)| (key, value.into()));
        return output::print_json(&serde_json::Map::from_iter(entries));
    }
    output::print(format_args!("Changed {}.", of.in_words()))
}

impl Resource {
    fn on_the_wire(&self) -> (i8, StrBytes) {
        let broker = self.broker.map(|id| id.to_string()).unwrap_or_default();
        match (&self.topic, &self.group) {
            (Some(topic), _) => (TOPIC_RESOURCE, topic.clone().into()),
            (_, Some(group)) => (GROUP_RESOURCE, group.clone().into()),
            (None, None) => (BROKER_RESOURCE, broker.into()),
        }
    }

    fn in_words(&self) -> String {
        match (&self.topic, &self.group, self.broker) {
            (Some(topic), ..) => format!("the settings of topic {}", printable(topic)),
            (_, Some(group), _) => format!("the settings of group {}", printable(group)),
            (.., Some(id)) => format!("the settings of broker {id}"),
            _ if self.clients.are_named() => self.clients.in_words(),
            _ => "the cluster default".to_owned(),
        }
    }

    /// The cluster default and quotas list only what is set, so there a missing key is no mistake.
    fn lists_every_setting(&self) -> bool {
        self.topic.is_some() || self.group.is_some() || self.broker.is_some()
    }

    /// Only a broker itself knows its settings. Any doppel node changes those of one that is down.
    async fn connection<'a>(
        &self,
        client: &'a mut Client,
    ) -> Result<&'a mut Connection<TokioNetwork>> {
        let Some(id) = self.broker.map(NodeId) else {
            return Ok(client.cluster().await?.any().await?);
        };
        let brokers = client.cluster().await?.metadata(Some(&[])).await?.brokers;
        if !brokers.contains_key(&id) {
            let state = client.admin(&DescribeNodes::default()).await;
            if state.is_ok_and(|state| state.node(id).is_some()) {
                return Ok(client.cluster().await?.any().await?);
            }
            let ids = Vec::from_iter(brokers.keys().map(ToString::to_string));
            bail!(
                "the cluster has no broker {id}; name one of {}",
                ids.join(", ")
            );
        }
        Ok(client.cluster().await?.broker(id).await?)
    }

    async fn alter(&self, client: &mut Client, changes: &[(String, Option<String>)]) -> Result<()> {
        const SET: i8 = 0;
        const DELETE: i8 = 1;
        if self.clients.are_named() {
            return self.clients.alter(client, changes).await;
        }
        let of_groups = changes
            .iter()
            .find(|it| GroupOverrides::is_share_key(&it.0));
        if let (Some((key, _)), None) = (of_groups, &self.group) {
            bail!("{key} is a setting of a share group; name one with --group");
        }
        let configs = changes.iter().cloned().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(key.into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(Into::into))
        });
        let (resource_type, name) = self.on_the_wire();
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let call = async |connection: &mut Connection<TokioNetwork>| {
            let answer = connection.call(&request).await?.responses.pop();
            let answer = answer.context("the broker's answer is empty")?;
            Ok(Refused::check(
                answer.error_code,
                answer.error_message.as_deref(),
            )?)
        };
        match self.broker {
            Some(_) => call(self.connection(client).await?).await,
            None => client.persist(call).await,
        }
    }

    async fn describe(&self, client: &mut Client, keys: &[String], json: bool) -> Result<()> {
        let read = self.read(client).await;
        let mut settings = read.with_context(|| format!("cannot read {}", self.in_words()))?;

        let is_listed = |key: &&String| settings.iter().any(|setting| setting.name == **key);
        for key in keys.iter().filter(|key| !is_listed(key)) {
            let whose = self.in_words();
            if self.lists_every_setting() {
                bail!("{whose} do not include '{key}'; leave it out to see them all");
            } else if self.clients.are_named() {
                output::warn(format_args!("'{key}' is not set in {whose}"));
            } else {
                output::warn(format_args!(
                    "'{key}' is not set as {whose}; --broker ID shows the value in force"
                ));
            }
        }
        settings.retain(|setting| keys.is_empty() || keys.contains(&setting.name));
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        if json {
            return output::print_json(&settings);
        }
        let rows = settings.into_iter().map(|it| {
            let note = if it.read_only { "read-only" } else { "" };
            vec![
                it.name,
                it.source.to_owned(),
                or_dash(it.value),
                note.to_owned(),
            ]
        });
        output::print(table(&["SETTING", "SOURCE", "VALUE", "NOTES"], rows))
    }

    async fn read(&self, client: &mut Client) -> Result<Vec<Setting>> {
        if self.clients.are_named() {
            return self.clients.read(client).await;
        }
        let (resource_type, name) = self.on_the_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let mut response = self.connection(client).await?.call(&request).await?;
        let answer = response
            .results
            .pop()
            .context("the broker's answer is empty")?;
        Refused::check(answer.error_code, answer.error_message.as_deref())?;
        let settings = answer.configs.into_iter().map(|config| Setting {
            name: config.name.to_string(),
            value: config.value.map(|value| value.to_string()),
            source: match config.config_source.into() {
                ConfigSource::Topic => "topic",
                ConfigSource::DynamicBroker => "broker",
                ConfigSource::DynamicClusterDefault => "cluster",
                ConfigSource::StaticBroker => "file",
                ConfigSource::Default => "default",
                ConfigSource::Unknown if config.config_source == SET_ON_GROUP => "group",
                ConfigSource::Unknown => "unknown",
            },
            read_only: config.read_only,
        });
        Ok(settings.collect())
    }
}
