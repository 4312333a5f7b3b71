//! The permissions that a mirror lacks on its source, each with what to grant.

use std::collections::BTreeSet;

use doppel_cluster::{
    MirrorSettings, Operation, ResourceType, check_topic_name, is_internal_topic,
};
use doppel_net::{ClientError, Cluster, ClusterMetadata, TopicMetadata, error_name};
use doppel_runtime::TokioNetwork;
use kafka_protocol::ResponseError::{ClusterAuthorizationFailed, TopicAuthorizationFailed};

use super::adopt::is_never_mirrored;
use super::positions::denied_groups;
use super::swap::some_of;

type Source = Cluster<TokioNetwork>;

pub(super) const FOR_GROUPS: &str = "allow Describe on these groups, or add them to groups.exclude";

/// An operation on the source's cluster, without which a sync fails.
#[derive(Clone, Copy)]
pub(super) struct Need {
    operation: Operation,
    what: &'static str,
    otherwise: &'static str,
}

pub(super) const FOR_ACLS: Need = Need {
    operation: Operation::Describe,
    what: "ACLs",
    otherwise: "acls.sync.enable=false",
};
pub(super) const FOR_QUOTAS: Need = Need {
    operation: Operation::DescribeConfigs,
    what: "quotas",
    otherwise: "quotas.sync.enable=false",
};

impl Need {
    pub(super) fn denial(self) -> String {
        format!(
            "the source answers {} for its {}; allow {} on the cluster there, or set {}",
            error_name(ClusterAuthorizationFailed.code()),
            self.what,
            self.operation.name(),
            self.otherwise
        )
    }
}

pub(super) fn is_cluster_denied(error: &ClientError) -> bool {
    matches!(error, ClientError::Broker { code, .. } if *code == ClusterAuthorizationFailed.code())
}

/// Whether the cause of a failure is a missing permission. Each such cause names the source's error.
pub(super) fn is_denial(cause: &str) -> bool {
    cause.contains("_AUTHORIZATION_FAILED")
}

/// Those of `names` that `listing` leaves out because the mirror may not describe them.
pub(super) async fn hidden_topics<'a>(
    source: &mut Source,
    listing: &ClusterMetadata,
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<TopicMetadata>, ClientError> {
    // Old brokers create an internal topic that is asked for by name, whatever the request says.
    let unlisted = names.filter(|name| {
        listing.topic(name).is_none() && !is_internal_topic(name) && check_topic_name(name).is_ok()
    });
    let unlisted = Vec::from_iter(BTreeSet::from_iter(unlisted.map(str::to_owned)));
    if unlisted.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = source.metadata(Some(&unlisted)).await?.topics;
    found.retain(|topic| topic.error_code == TopicAuthorizationFailed.code());
    Ok(found)
}

/// For `create`. The topics are those that a first `start` would take.
pub(super) async fn warnings_at_create(
    source: &mut Source,
    settings: &MirrorSettings,
) -> Vec<String> {
    let found = async {
        let Some(mut lacks) = beside_topics(source, settings).await? else {
            return Ok(Vec::new());
        };
        let listing = source.metadata(None).await?;
        let is_wanted = |name: &str| {
            settings.topics_include.matches(name) && !settings.topics_exclude.matches(name)
        };
        let named = settings.topics_include.names().filter(|it| is_wanted(it));
        let hidden = hidden_topics(source, &listing, named).await?;
        let hidden = Vec::from_iter(hidden.into_iter().map(|it| it.name));
        let visible = listing.topics.iter().filter(|it| !is_never_mirrored(it));
        let mut topics = Vec::from_iter(visible.map(|it| it.name.clone()));
        if !hidden.is_empty() {
            let text = "allow Describe and Read on these topics, or check that they exist";
            lacks.push(lack(text, &hidden));
        } else if topics.is_empty() {
            let text = "the source shows the mirror no topic; if it has some, allow Describe and Read on them";
            lacks.push(text.to_owned());
        }
        topics.retain(|name| is_wanted(name));
        let operations = [Operation::Read, Operation::DescribeConfigs];
        lacks.extend(on_topics(source, &topics, &operations).await?);
        Ok(lacks)
    };
    found.await.unwrap_or_else(untried)
}

/// For a `start` that takes these topics. It has refused those that lack another right than Read.
pub(super) async fn warnings_at_start(
    source: &mut Source,
    settings: &MirrorSettings,
    topics: &[String],
) -> Vec<String> {
    let found = async {
        let Some(mut lacks) = beside_topics(source, settings).await? else {
            return Ok(Vec::new());
        };
        lacks.extend(on_topics(source, topics, &[Operation::Read]).await?);
        Ok(lacks)
    };
    found.await.unwrap_or_else(untried)
}

/// `None` if the source has no authorizer, and so denies nothing.
async fn beside_topics(
    source: &mut Source,
    settings: &MirrorSettings,
) -> Result<Option<Vec<String>>, ClientError> {
    let mut lacks = Vec::new();
    match source.acls(Some(ResourceType::Cluster.code())).await {
        Ok(None) => return Ok(None),
        Ok(Some(_)) => {}
        Err(error) if !is_cluster_denied(&error) => return Err(error),
        Err(_) => lacks.extend(settings.reads_acls().then(|| FOR_ACLS.denial())),
    }
    if are_quotas_denied(source, settings).await? {
        lacks.push(FOR_QUOTAS.denial());
    }
    let groups = denied_groups(source, settings).await?;
    lacks.extend((!groups.is_empty()).then(|| lack(FOR_GROUPS, &groups)));
    Ok(Some(lacks))
}

pub(super) async fn are_quotas_denied(
    source: &mut Source,
    settings: &MirrorSettings,
) -> Result<bool, ClientError> {
    if !settings.quotas_sync_enable {
        return Ok(false);
    }
    match source.client_quotas().await {
        Err(error) if is_cluster_denied(&error) => Ok(true),
        listed => listed.map(|_| false),
    }
}

async fn on_topics(
    source: &mut Source,
    topics: &[String],
    operations: &[Operation],
) -> Result<Vec<String>, ClientError> {
    let allowed = source.topic_operations(topics).await?;
    let lacks = operations.iter().filter_map(|operation| {
        let denied = allowed
            .iter()
            .filter(|it| it.1 & (1 << operation.code()) == 0);
        let denied = Vec::from_iter(denied.map(|it| it.0.clone()));
        let text = format!("allow {} on these topics", operation.name());
        (!denied.is_empty()).then(|| lack(&text, &denied))
    });
    Ok(lacks.collect())
}

fn lack(remedy: &str, names: &[String]) -> String {
    format!(
        "the mirror lacks a permission at the source; {remedy}: {}",
        some_of(names)
    )
}

fn untried(error: ClientError) -> Vec<String> {
    vec![format!(
        "the mirror's permissions could not be tried: {error}"
    )]
}
