//! Reads a source's client quotas, and plans the steps from this cluster's to those.

use std::collections::BTreeMap;

use doppel_cluster::{Image, QuotaEntity, QuotaId, QuotaKey, QuotaValue, Route, SyncAccess};
use doppel_net::{ClientError, Cluster};
use doppel_runtime::TokioNetwork;
use tokio::task::coop::consume_budget;

use super::{Notes, in_steps, route_bytes, route_in};

pub(super) type Quotas = BTreeMap<QuotaId, (QuotaValue, Route)>;

/// `None` if the source cannot list them.
pub(super) async fn read(
    source: &mut Cluster<TokioNetwork>,
    own_cluster: &str,
    notes: &mut Notes,
) -> Result<Option<Quotas>, ClientError> {
    let Some(entries) = source.client_quotas().await? else {
        notes.add(
            "",
            "no quota is synced: a source lists them from Kafka 2.6 on",
        );
        return Ok(None);
    };
    let mut all = Quotas::new();
    for entry in &entries {
        consume_budget().await;
        let parts = entry.entity.iter();
        let parts = parts.map(|it| (it.entity_type.as_str(), it.entity_name.as_deref()));
        let parts = BTreeMap::from_iter(parts);
        for found in &entry.values {
            let decode = || {
                let route = route_in(&found.unknown_tagged_fields, own_cluster)?;
                let entity = QuotaEntity::from_parts(&parts)?;
                let key = QuotaKey::of(&entity).find(|key| key.name() == found.key.as_str());
                let key = key.ok_or_else(|| "doppel has no such quota".to_owned())?;
                let value = QuotaValue::new(found.value);
                let value = value.ok_or_else(|| "it is not a number above zero".to_owned())?;
                Ok::<_, Option<String>>(((entity, key), (value, route)))
            };
            match decode() {
                Ok((id, quota)) => _ = all.insert(id, quota),
                Err(None) => {}
                Err(Some(why)) => skip(notes, &parts, &found.key, &why),
            }
        }
    }
    Ok(Some(all))
}

/// Removals come first, since they make room.
pub(super) fn plan(
    image: &Image,
    mirror: &str,
    theirs: &Quotas,
    notes: &mut Notes,
) -> Vec<SyncAccess> {
    let claims = BTreeMap::from_iter(image.quota_claims());
    let gone = claims.iter();
    let gone = gone.filter(|(id, claim)| claim.mirror == mirror && !theirs.contains_key(id));
    let mut changes = Vec::from_iter(gone.map(|(&id, _)| (id.clone(), None)));
    for (id, quota @ (value, route)) in theirs {
        let why = match (image.quota(id), claims.get(id)) {
            (Some(here), Some(claim)) if (here, &claim.via) == (*value, route) => continue,
            (Some(here), claim) if claim.is_none_or(|it| it.mirror != mirror) => match claim {
                _ if here == *value => continue,
                Some(other) => format!("mirror '{}' has set another value", other.mirror),
                None => "another value has been set here; delete that to follow".to_owned(),
            },
            _ => {
                changes.push((id.clone(), Some(quota.clone())));
                continue;
            }
        };
        skip(notes, &id.0.parts(), id.1.name(), &why);
    }
    let steps = in_steps(changes, |((entity, _), quota)| {
        let names: usize = entity.parts().values().flatten().map(|it| it.len()).sum();
        names + quota.as_ref().map_or(0, |it| route_bytes(&it.1))
    });
    Vec::from_iter(steps.into_iter().map(|quotas| SyncAccess {
        quotas,
        ..SyncAccess::default()
    }))
}

fn skip(notes: &mut Notes, parts: &BTreeMap<&str, Option<&str>>, key: &str, why: &str) {
    let parts = parts.iter().map(|(kind, name)| match name {
        Some(name) => format!("{kind} '{name}'"),
        None => format!("the default {kind}"),
    });
    let entity = Vec::from_iter(parts).join(" with ");
    notes.add(&entity, &format!("{key} of {entity} is not synced: {why}"));
}
