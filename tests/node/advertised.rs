//! What ApiVersions promises. `protocol::versions` tries each version of it.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, FindCoordinatorRequest};

use crate::protocol::versions::COVERED;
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
    let tested = COVERED.iter().chain([&ApiKey::FindCoordinator]);
    assert_eq!(public, tested.map(|&api| api as i16).collect());

    let mut features = response.finalized_features.iter();
    let feature = features.find(|feature| feature.name.as_str() == "mirror.version");
    assert!(
        feature.is_some_and(|feature| feature.max_version_level >= 1),
        "{response:?}"
    );
}

#[test]
fn find_coordinator_says_that_there_is_none_at_every_version() {
    let doppel = Doppel::start();
    let mut wire = doppel.wire();
    let none = ResponseError::CoordinatorNotAvailable.code();
    for version in 0..=3 {
        let request = FindCoordinatorRequest::default().with_key(text("group"));
        assert_eq!(wire.call(version, &request).error_code, none);
    }
    for version in 4..=6 {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("group")]);
        let answer = wire.call(version, &request).coordinators.remove(0);
        assert_eq!((answer.key.as_str(), answer.error_code), ("group", none));
        assert!(answer.error_message.unwrap().contains("no consumer groups"));
    }
}
