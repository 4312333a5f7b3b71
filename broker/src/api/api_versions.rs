//! ApiVersions, v0 to v4. v3 adds the client's name and the features.

use std::ops::RangeInclusive;

use bytes::Bytes;
use doppel_net::{RequestHead, WireError, admin, encode_response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, text};
use crate::shard::Shard;

const MIRROR_FEATURE: &str = "mirror.version";
const MIRROR_LEVEL: i16 = 1;

fn entry(api_key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api_key)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end())
}

pub(super) async fn answer(_: &Shard, _: ApiVersionsRequest, version: i16) -> ApiVersionsResponse {
    let kafkas = APIS
        .iter()
        .map(|(api, versions)| entry(*api as i16, versions));
    let ours = admin::KEYS.iter().map(|&key| entry(key, &(0..=0)));
    let mut response = ApiVersionsResponse::default().with_api_keys(kafkas.chain(ours).collect());
    if version >= 3 {
        let supported = SupportedFeatureKey::default()
            .with_name(text(MIRROR_FEATURE))
            .with_min_version(MIRROR_LEVEL)
            .with_max_version(MIRROR_LEVEL);
        let finalized = FinalizedFeatureKey::default()
            .with_name(text(MIRROR_FEATURE))
            .with_min_version_level(MIRROR_LEVEL)
            .with_max_version_level(MIRROR_LEVEL);
        response.supported_features = vec![supported];
        response.finalized_features = vec![finalized];
        response.finalized_features_epoch = 0;
    }
    response
}

/// A version that we do not know is answered in v0, with the versions to retry with.
pub(super) fn too_new(head: &RequestHead) -> Result<Bytes, WireError> {
    let own = APIS.iter().filter(|(api, _)| *api == ApiKey::ApiVersions);
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(
            own.map(|(api, versions)| entry(*api as i16, versions))
                .collect(),
        );
    encode_response(head.correlation_id, 0, &response)
}
