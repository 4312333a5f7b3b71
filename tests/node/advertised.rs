//! What ApiVersions promises. `protocol::versions` tries each version of it.

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiVersionsRequest;

use crate::protocol::covered;
use crate::rig::Doppel;
use crate::rig::calls::text;

/// doppel's own calls start here. The tests of the command line cover them.
const FIRST_PRIVATE_KEY: i16 = 32_000;

#[test]
fn every_advertised_api_has_a_test_and_the_mirror_feature_is_on() {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"));
    let doppel = Doppel::start();
    let response = doppel.wire().call(3, &request);

    let keys = response.api_keys.iter().map(|api| api.api_key);
    let public: BTreeSet<_> = keys.filter(|&key| key < FIRST_PRIVATE_KEY).collect();
    let tested = covered().into_iter();
    assert_eq!(public, tested.map(|api| api as i16).collect());

    let mut features = response.finalized_features.iter();
    let feature = features.find(|feature| feature.name.as_str() == "mirror.version");
    assert!(
        feature.is_some_and(|feature| feature.max_version_level >= 1),
        "{response:?}"
    );
}
