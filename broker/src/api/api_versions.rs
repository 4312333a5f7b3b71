//! ApiVersions, v0 to v4. v3 adds the client's name and the features.

use std::ops::RangeInclusive;

use bytes::Bytes;
use doppel_cluster::Feature;
use doppel_net::{RequestHead, WireError, admin, encode_response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::table::{Api, apis};
use super::{Caller, text};

fn entry(api_key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api_key)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end())
}

fn kafka_entry(api: &Api) -> ApiVersion {
    entry(api.key as i16, &api.versions)
}

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let software = [
        request.client_software_name,
        request.client_software_version,
    ];
    if version >= 3 && !software.iter().all(|word| is_software_word(word)) {
        return ApiVersionsResponse::default()
            .with_error_code(ResponseError::InvalidRequest.code());
    }
    let kafkas = apis().map(kafka_entry);
    let ours = admin::KEYS.iter().map(|&key| entry(key, &(0..=0)));
    let mut response = ApiVersionsResponse::default().with_api_keys(kafkas.chain(ours).collect());
    if version >= 3 {
        let image = shard.image();
        for feature in Feature::ALL {
            let (name, level) = (feature.name(), image.level(feature));
            let unstable = shard.node.settings.controller.unstable_features;
            let (lowest, highest) = feature.supported(unstable);
            let supported = SupportedFeatureKey::default()
                .with_name(text(name))
                .with_min_version(lowest)
                .with_max_version(highest);
            let finalized = FinalizedFeatureKey::default()
                .with_name(text(name))
                .with_min_version_level(level)
                .with_max_version_level(level);
            // Java clients before v4 fail on a lowest level of 0, so Kafka hides such a feature from them.
            (response.supported_features).extend((version >= 4 || lowest > 0).then_some(supported));
            // Kafka's clients take a feature that is left out to be at level 0.
            (response.finalized_features).extend((level > 0).then_some(finalized));
        }
        response.finalized_features_epoch = image.levels_epoch() as i64;
    }
    response
}

/// Letters and digits, with dots and hyphens between them.
fn is_software_word(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_allowed = |c: char| is_plain(c) || c == '.' || c == '-';
    word.starts_with(is_plain) && word.ends_with(is_plain) && word.chars().all(is_allowed)
}

/// A version that we do not know is answered in v0, with the versions to retry with.
pub(super) fn too_new(head: &RequestHead) -> Result<Bytes, WireError> {
    let own = apis().filter(|api| api.key == ApiKey::ApiVersions);
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(own.map(kafka_entry).collect());
    encode_response(head.correlation_id, 0, &response)
}
