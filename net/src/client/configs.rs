//! Reading topics' settings.

use std::collections::HashMap;

use doppel_runtime::Network;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::protocol::{Request, StrBytes};

use super::{ClientError, Cluster, Connection};
use crate::WireError;

/// The resource types of DescribeConfigs and its kin. A broker with an empty name is the cluster
/// default.
pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
pub const GROUP_RESOURCE: i8 = 32;

/// A topic has some forty settings, so this keeps an answer far below the element limit.
const TOPICS_PER_CALL: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfigs {
    pub topic: String,
    pub error_code: i16,
    pub error_message: Option<String>,
    /// The effective settings, sorted by name.
    pub configs: Vec<ConfigEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: String,
    /// `None` for a secret, or a setting without a value.
    pub value: Option<String>,
    pub source: ConfigSource,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    /// Set on the topic.
    Topic,
    /// Set on the broker while it ran.
    DynamicBroker,
    /// Set for all brokers while they ran.
    DynamicClusterDefault,
    /// Set in the broker's file.
    StaticBroker,
    Default,
    Unknown,
}

impl From<i8> for ConfigSource {
    fn from(code: i8) -> Self {
        match code {
            1 => Self::Topic,
            2 => Self::DynamicBroker,
            3 => Self::DynamicClusterDefault,
            4 => Self::StaticBroker,
            5 => Self::Default,
            _ => Self::Unknown,
        }
    }
}

impl<N: Network> Cluster<N> {
    /// The settings of each topic, in the order asked.
    pub async fn topic_configs(
        &mut self,
        topics: &[String],
    ) -> Result<Vec<TopicConfigs>, ClientError> {
        let mut all = Vec::with_capacity(topics.len());
        for some in topics.chunks(TOPICS_PER_CALL) {
            all.extend(
                self.read(None, async |connection| describe(connection, some).await)
                    .await?,
            );
        }
        Ok(all)
    }
}

async fn describe<N: Network>(
    connection: &mut Connection<N>,
    topics: &[String],
) -> Result<Vec<TopicConfigs>, ClientError> {
    let resource = |topic: &String| {
        DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(StrBytes::from_string(topic.clone()))
            .with_configuration_keys(None)
    };
    let request =
        DescribeConfigsRequest::default().with_resources(topics.iter().map(resource).collect());
    let response = connection.call(&request).await?;
    let by_name: HashMap<_, _> = response
        .results
        .iter()
        .map(|result| (result.resource_name.as_str(), result))
        .collect();
    let answer = |topic: &String| by_name.get(topic.as_str()).map(|result| plain(result));
    topics
        .iter()
        .map(answer)
        .collect::<Option<_>>()
        .ok_or_else(|| {
            let cause = WireError::Decode("it leaves out a topic that was asked for".to_owned());
            connection.malformed(DescribeConfigsRequest::KEY, cause)
        })
}

fn plain(result: &DescribeConfigsResult) -> TopicConfigs {
    let entries = result.configs.iter().map(|config| ConfigEntry {
        name: config.name.to_string(),
        value: config.value.as_ref().map(StrBytes::to_string),
        source: config.config_source.into(),
    });
    let mut configs: Vec<_> = entries.collect();
    configs.sort_by(|a, b| a.name.cmp(&b.name));
    let error_message = result
        .error_message
        .as_ref()
        .filter(|text| !text.is_empty());
    TopicConfigs {
        topic: result.resource_name.to_string(),
        error_code: result.error_code,
        error_message: error_message.map(StrBytes::to_string),
        configs,
    }
}
