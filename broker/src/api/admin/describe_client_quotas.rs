//! DescribeClientQuotas, v0 and v1.

use std::collections::BTreeMap;

use doppel_cluster::{Image, QuotaEntity, Quotas};
use doppel_net::admin::tell_route;
use doppel_replica::Refused;
use kafka_protocol::ResponseError::{InvalidRequest, UnsupportedVersion};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use crate::api::{Caller, message, text};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

#[derive(Clone, Copy)]
enum Wanted<'a> {
    /// This name, or with `None` the default.
    Only(Option<&'a str>),
    Any,
}

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    let filter = match filter(&request.components) {
        Ok(filter) => filter,
        Err(refused) => {
            return response
                .with_error_code(refused.code.code())
                .with_error_message(message(refused))
                .with_entries(None);
        }
    };
    let matches = |entity: &QuotaEntity| {
        let parts = entity.parts();
        let has = |(kind, wanted): (&&str, &Wanted<'_>)| match *wanted {
            Wanted::Only(name) => parts.get(*kind) == Some(&name),
            Wanted::Any => parts.contains_key(*kind),
        };
        (!request.strict || parts.len() == filter.len()) && filter.iter().all(has)
    };
    let image = shard.image();
    let found = image.quotas().filter(|(entity, _)| matches(entity));
    let entries = found.map(|(entity, quotas)| entry(&image, entity, quotas, &request));
    response.with_entries(Some(entries.collect()))
}

fn filter(components: &[ComponentData]) -> Result<BTreeMap<&str, Wanted<'_>>, Refused> {
    let invalid = |cause| Err(Refused::new(InvalidRequest, cause));
    let mut filter = BTreeMap::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || filter.contains_key(kind) {
            return invalid("each part of a filter needs an entity type of its own");
        }
        if ![QuotaEntity::USER, QuotaEntity::CLIENT_ID, QuotaEntity::IP].contains(&kind) {
            return Err(Refused::new(UnsupportedVersion, QuotaEntity::UNKNOWN_TYPE));
        }
        let wanted = match (component.match_type, component._match.as_deref()) {
            (EXACT, name @ Some(_)) | (DEFAULT, name @ None) => Wanted::Only(name),
            (ANY, None) => Wanted::Any,
            _ => return invalid("match type 0 takes a name, and types 1 and 2 take none"),
        };
        filter.insert(kind, wanted);
    }
    if filter.contains_key(QuotaEntity::IP) && filter.len() > 1 {
        return invalid(QuotaEntity::IP_WITH_OTHERS);
    }
    Ok(filter)
}

fn entry(
    image: &Image,
    entity: &QuotaEntity,
    quotas: &Quotas,
    request: &DescribeClientQuotasRequest,
) -> EntryData {
    let parts = entity.parts().into_iter().map(|(kind, name)| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.map(text))
    });
    let values = quotas.iter().map(|(key, value)| {
        let route = || image.route_of_quota(&(entity.clone(), *key));
        ValueData::default()
            .with_unknown_tagged_fields(tell_route(&request.unknown_tagged_fields, route))
            .with_key(text(key.name()))
            .with_value(value.get())
    });
    EntryData::default()
        .with_entity(parts.collect())
        .with_values(values.collect())
}
