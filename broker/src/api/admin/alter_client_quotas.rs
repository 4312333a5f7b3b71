//! AlterClientQuotas, v0 and v1.

use std::collections::{BTreeMap, HashSet};

use doppel_cluster::{QuotaEntity, QuotaKey, QuotaValue, Record};
use doppel_net::printable;
use doppel_replica::Refused;
use doppel_runtime::limits::QUOTA_ENTITIES;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation};
use kafka_protocol::messages::alter_client_quotas_request::{EntryData as Asked, OpData};
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::proposal::{on_the_wire, propose, refused};
use super::topic_change::once_each;
use crate::api::{Caller, text};

/// How far from a whole number Kafka lets a whole number be.
const ROUNDING: f64 = 1e-6;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let asked = once_each(&request.entries, |&entry| parts(entry));
    let current = shard.node.catch_up(None).await;
    let (mut trial, mut plans) = (shard.image(), Vec::new());
    for (entry, _) in &asked {
        plans.push(if asked.len() > QUOTA_ENTITIES {
            let cause = format!("one request takes at most {QUOTA_ENTITIES} entities");
            Err(Refused::new(PolicyViolation, cause))
        } else if let Err(refused) = &current {
            Err(refused.clone())
        } else {
            let record = plan(entry).map_err(|cause| Refused::new(InvalidRequest, cause));
            record.and_then(|record| trial.apply(&record).map(|_| record).map_err(refused))
        });
        yield_if_needed().await;
    }
    if !request.validate_only {
        propose(shard, &mut plans, Record::clone).await;
    }

    let entries = asked.into_iter().zip(plans).map(|((entry, once), plan)| {
        // As in Kafka, the first of an entity's entries takes effect all the same.
        let cause = "the request names the entity again, and only its first entry counts";
        let once = once.map_err(|refused| Refused::new(refused.code, cause));
        let (code, message) = on_the_wire(&plan.and(once));
        let parts = parts(entry).into_iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(text(kind))
                .with_entity_name(name.map(text))
        });
        EntryData::default()
            .with_entity(parts.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn parts(entry: &Asked) -> BTreeMap<&str, Option<&str>> {
    let parts = entry.entity.iter();
    parts
        .map(|part| (part.entity_type.as_str(), part.entity_name.as_deref()))
        .collect()
}

fn plan(entry: &Asked) -> Result<Record, String> {
    let entity = QuotaEntity::from_parts(&parts(entry))?;
    let is_ip = !matches!(entity, QuotaEntity::Client { .. });
    let keys = QuotaKey::ALL.into_iter();
    let keys = keys.filter(|&key| (key == QuotaKey::ConnectionCreationRate) == is_ip);
    let (mut seen, mut changes) = (HashSet::new(), BTreeMap::new());
    for op in &entry.ops {
        let quota = || format!("the quota '{}'", printable(&op.key));
        if !seen.insert(&op.key) {
            return Err(format!("{} is named twice; name it once", quota()));
        }
        match keys.clone().find(|key| key.name() == op.key.as_str()) {
            Some(key) => _ = changes.insert(key, value(key, op)?),
            None if op.remove => {}
            None => {
                let known = Vec::from_iter(keys.map(QuotaKey::name)).join(", ");
                return Err(format!("{} is not one of this entity's: {known}", quota()));
            }
        }
    }
    Ok(Record::AlterQuotas { entity, changes })
}

fn value(key: QuotaKey, op: &OpData) -> Result<Option<QuotaValue>, String> {
    if op.remove {
        return Ok(None);
    }
    let is_whole_up_to = |most: f64| op.value <= most && op.value.fract() <= ROUNDING;
    let (fits, allowed) = match key {
        QuotaKey::RequestPercentage | QuotaKey::ControllerMutationRate => {
            (true, "a number above 0")
        }
        QuotaKey::ProducerByteRate | QuotaKey::ConsumerByteRate => (
            is_whole_up_to(i64::MAX as f64),
            "a whole number from 1 to 2^63-1",
        ),
        QuotaKey::ConnectionCreationRate => (
            is_whole_up_to(i32::MAX.into()),
            "a whole number from 1 to 2^31-1",
        ),
    };
    let value = QuotaValue::new(op.value).filter(|_| fits).map(Some);
    value.ok_or_else(|| format!("{} is {:?}, but must be {allowed}", key.name(), op.value))
}
