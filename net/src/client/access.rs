//! Reading who may do what: a cluster's ACLs, quotas and users, and this client's own rights.

use std::collections::BTreeMap;

use doppel_runtime::Network;
use kafka_protocol::ResponseError::SecurityDisabled;
use kafka_protocol::messages::describe_acls_response::DescribeAclsResource;
use kafka_protocol::messages::describe_client_quotas_response::EntryData;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
    MetadataRequest,
};
use kafka_protocol::protocol::Request;

use super::metadata::topic_name;
use super::{ClientError, Cluster, Connection};
use crate::admin::ask_for_routes;

/// In each field of an ACL filter.
const ANY: i8 = 1;

impl<N: Network> Cluster<N> {
    /// The bindings of one resource type, or all. `None` if the cluster has no authorizer.
    pub async fn acls(
        &mut self,
        resource_type: Option<i8>,
    ) -> Result<Option<Vec<DescribeAclsResource>>, ClientError> {
        let call = async |connection: &mut Connection<N>| {
            let Ok(version) = connection.version::<DescribeAclsRequest>() else {
                return Ok(None);
            };
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(resource_type.unwrap_or(ANY))
                .with_resource_name_filter(None)
                .with_pattern_type_filter(ANY)
                .with_principal_filter(None)
                .with_host_filter(None)
                .with_operation(ANY)
                .with_permission_type(ANY)
                .with_unknown_tagged_fields(ask_for_routes());
            let response = connection.call_at(&request, version).await?;
            if response.error_code == SecurityDisabled.code() {
                return Ok(None);
            }
            check::<DescribeAclsRequest, N>(connection, response.error_code)?;
            Ok(Some(response.resources))
        };
        self.read(None, call).await
    }

    /// `None` before Kafka 2.6, which cannot list them.
    pub async fn client_quotas(&mut self) -> Result<Option<Vec<EntryData>>, ClientError> {
        let call = async |connection: &mut Connection<N>| {
            let Ok(version) = connection.version::<DescribeClientQuotasRequest>() else {
                return Ok(None);
            };
            let request =
                DescribeClientQuotasRequest::default().with_unknown_tagged_fields(ask_for_routes());
            let response = connection.call_at(&request, version).await?;
            check::<DescribeClientQuotasRequest, N>(connection, response.error_code)?;
            Ok(Some(response.entries.unwrap_or_default()))
        };
        self.read(None, call).await
    }

    /// `None` before Kafka 2.7, which cannot list them.
    pub async fn scram_users(
        &mut self,
    ) -> Result<Option<Vec<DescribeUserScramCredentialsResult>>, ClientError> {
        let call = async |connection: &mut Connection<N>| {
            let Ok(version) = connection.version::<DescribeUserScramCredentialsRequest>() else {
                return Ok(None);
            };
            let request = DescribeUserScramCredentialsRequest::default().with_users(None);
            let response = connection.call_at(&request, version).await?;
            check::<DescribeUserScramCredentialsRequest, N>(connection, response.error_code)?;
            Ok(Some(response.results))
        };
        self.read(None, call).await
    }

    /// By topic, a bit for the code of each operation that this client may do. It leaves out those that
    /// the client may not describe, and all before Kafka 2.3.
    pub async fn topic_operations(
        &mut self,
        topics: &[String],
    ) -> Result<BTreeMap<String, i32>, ClientError> {
        let call = async |connection: &mut Connection<N>| {
            let Ok(version) = connection.version_within::<MetadataRequest>(8..=i16::MAX) else {
                return Ok(BTreeMap::new());
            };
            let asked =
                |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
            let request = MetadataRequest::default()
                .with_topics(Some(topics.iter().map(asked).collect()))
                .with_allow_auto_topic_creation(false)
                .with_include_topic_authorized_operations(true);
            let found = connection.call_at(&request, version).await?.topics;
            // A broker that does not tell sends the lowest number.
            let told = found.into_iter();
            let told = told.filter(|it| it.error_code == 0 && it.topic_authorized_operations > 0);
            let told =
                told.filter_map(|it| Some((it.name?.to_string(), it.topic_authorized_operations)));
            Ok(told.collect())
        };
        self.read(None, call).await
    }
}

fn check<R: Request, N: Network>(connection: &Connection<N>, code: i16) -> Result<(), ClientError> {
    match code {
        0 => Ok(()),
        code => Err(ClientError::Broker {
            address: connection.address().to_owned(),
            api_key: R::KEY,
            code,
        }),
    }
}
