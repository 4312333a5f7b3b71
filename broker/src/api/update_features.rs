//! UpdateFeatures, v0 to v2. v1 adds dry runs, and v2 drops the result for each feature. As on Kafka 4,
//! all of a request's levels change, or none.

use std::collections::BTreeMap;

use doppel_cluster::Record;
use doppel_replica::Refused;
use doppel_runtime::limits::UPDATED_FEATURES;
use kafka_protocol::ResponseError::{InvalidRequest, InvalidUpdateVersion, RequestTimedOut};
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::{Caller, message};
use crate::shard::Shard;

/// Upgrade, safe downgrade and unsafe downgrade.
const UPGRADE_TYPES: [i8; 3] = [1, 2, 3];

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    let mut response = UpdateFeaturesResponse::default().with_error_message(None);
    if let Err(refused) = update(shard, &request).await {
        return response
            .with_error_code(refused.code.code())
            .with_error_message(message(refused));
    }
    if version <= 1 {
        let results = request.feature_updates.into_iter().map(|update| {
            UpdatableFeatureResult::default()
                .with_feature(update.feature)
                .with_error_message(None)
        });
        response.results = results.collect();
    }
    response
}

async fn update(shard: &Shard, request: &UpdateFeaturesRequest) -> Result<(), Refused> {
    let updates = &request.feature_updates;
    if updates.len() > UPDATED_FEATURES {
        let cause = format!("a request may name {UPDATED_FEATURES} features");
        return Err(Refused::new(InvalidRequest, cause));
    }
    if (updates.iter()).any(|it| !UPGRADE_TYPES.contains(&it.upgrade_type)) {
        let cause = "the upgrade type is unknown";
        return Err(Refused::new(InvalidUpdateVersion, cause));
    }
    let levels = updates.iter();
    let levels =
        BTreeMap::from_iter(levels.map(|it| (it.feature.to_string(), it.max_version_level)));
    if levels.len() < updates.len() {
        return Err(Refused::new(InvalidRequest, "a feature is named twice"));
    }
    let record = Record::RaiseFeatures(levels);
    let outcome = match request.validate_only {
        true => shard.image().apply(&record),
        false => {
            let control = &shard.node.control;
            let proposed = control.call(async |it| it.controller.propose(vec![record]).await);
            let proposed = proposed.await.map_err(|gone| gone.to_string()).flatten();
            (proposed.map_err(|cause| Refused::new(RequestTimedOut, cause))?).remove(0)
        }
    };
    outcome.map_err(|refusal| Refused::new(InvalidUpdateVersion, refusal))?;
    Ok(())
}
