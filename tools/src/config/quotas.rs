//! Client quotas, which have calls of their own.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::Args;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use serde::Serialize;

use super::Setting;
use crate::client::Client;
use crate::output::{self, table};
use crate::topic::retry::Refused;

/// Whose quotas: a client ID, a user, or the pair.
#[derive(Debug, Args)]
#[group(conflicts_with_all = ["broker", "topic", "group"])]
pub struct Clients {
    /// The quotas of a client ID
    #[arg(long, value_name = "ID", conflicts_with = "client_defaults")]
    client: Option<String>,
    /// The quotas of each client ID that has none of its own
    #[arg(long)]
    client_defaults: bool,
    /// The quotas of a user
    #[arg(long, value_name = "NAME", conflicts_with = "user_defaults")]
    user: Option<String>,
    /// The quotas of each user who has none of their own
    #[arg(long)]
    user_defaults: bool,
}

/// By type. `None` is the type's default.
type Entity = BTreeMap<String, Option<String>>;

#[derive(Serialize)]
struct Quotas {
    entity: Entity,
    quotas: BTreeMap<String, f64>,
}

impl Clients {
    fn entity(&self) -> Entity {
        let parts = [
            ("client-id", &self.client, self.client_defaults),
            ("user", &self.user, self.user_defaults),
        ];
        let named = parts
            .into_iter()
            .filter(|(_, name, all)| name.is_some() || *all);
        named
            .map(|(kind, name, _)| (kind.to_owned(), name.clone()))
            .collect()
    }

    pub fn are_named(&self) -> bool {
        !self.entity().is_empty()
    }

    pub fn in_words(&self) -> String {
        format!("the quotas of {}", in_words(&self.entity()))
    }

    pub async fn alter(
        &self,
        client: &mut Client,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        let mut ops = Vec::new();
        for (key, value) in changes {
            let op = OpData::default().with_key(key.clone().into());
            ops.push(match value {
                None => op.with_remove(true),
                Some(text) => {
                    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite());
                    let hint = || format!("{key} must be a number, such as 1000000, not '{text}'");
                    op.with_value(number.with_context(hint)?)
                }
            });
        }
        let entity = self.entity().into_iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.into())
                .with_entity_name(name.map(Into::into))
        });
        let entry = EntryData::default()
            .with_entity(entity.collect())
            .with_ops(ops);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let altered = client.persist(async |connection| {
            let answer = connection.call(&request).await?.entries.pop();
            let answer = answer.context("the broker's answer is empty")?;
            Ok(Refused::check(
                answer.error_code,
                answer.error_message.as_deref(),
            )?)
        });
        altered.await
    }

    pub(super) async fn read(&self, client: &mut Client) -> Result<Vec<Setting>> {
        let found = describe(client, self.entity()).await?;
        let quotas = found.into_iter().flat_map(|it| it.quotas);
        let settings = quotas.map(|(name, value)| Setting {
            name,
            value: Some(value.to_string()),
            source: "quota",
            read_only: false,
        });
        Ok(settings.collect())
    }
}

pub async fn list(client: &mut Client, json: bool) -> Result<()> {
    let all = describe(client, Entity::new()).await;
    let mut all = all.context("cannot read the quotas")?;
    all.sort_by(|a, b| a.entity.cmp(&b.entity));
    if json {
        return output::print_json(&all);
    }
    let rows = all.iter().flat_map(|it| {
        let quotas = it.quotas.iter();
        quotas.map(|(key, value)| vec![key.clone(), value.to_string(), in_words(&it.entity)])
    });
    output::print(table(&["QUOTA", "VALUE", "OF"], rows))
}

/// Exactly this entity's, or everyone's if it is empty.
async fn describe(client: &mut Client, entity: Entity) -> Result<Vec<Quotas>> {
    const BY_NAME: i8 = 0;
    const THE_DEFAULT: i8 = 1;
    let strict = !entity.is_empty();
    let components = entity.into_iter().map(|(kind, name)| {
        ComponentData::default()
            .with_entity_type(kind.into())
            .with_match_type(if name.is_some() { BY_NAME } else { THE_DEFAULT })
            .with_match(name.map(Into::into))
    });
    let request = DescribeClientQuotasRequest::default()
        .with_components(components.collect())
        .with_strict(strict);
    let response = client.cluster().await?.any().await?.call(&request).await?;
    Refused::check(response.error_code, response.error_message.as_deref())?;
    let entries = response.entries.into_iter().flatten().map(|entry| {
        let parts = entry.entity.into_iter().map(|part| {
            let name = part.entity_name.map(|name| name.to_string());
            (part.entity_type.to_string(), name)
        });
        let values = entry.values.into_iter();
        Quotas {
            entity: parts.collect(),
            quotas: values.map(|it| (it.key.to_string(), it.value)).collect(),
        }
    });
    Ok(entries.collect())
}

fn in_words(entity: &Entity) -> String {
    let parts = entity.iter().map(|(kind, name)| match name {
        Some(name) => format!("{kind} {name:?}"),
        None => format!("the default {kind}"),
    });
    Vec::from_iter(parts).join(" with ")
}
