//! Feature levels, and the removal of a broker.

use kafka_protocol::ResponseError::{BrokerIdNotRegistered, InvalidUpdateVersion};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiKey, BrokerId, UnregisterBrokerRequest, UpdateFeaturesRequest};

use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::text;

pub const COVERED: &[ApiKey] = &[ApiKey::UpdateFeatures, ApiKey::UnregisterBroker];

pub fn update_request(levels: &[(&str, i16)]) -> UpdateFeaturesRequest {
    let update = |&(name, level): &(&str, i16)| {
        FeatureUpdateKey::default()
            .with_feature(text(name))
            .with_max_version_level(level)
    };
    UpdateFeaturesRequest::default().with_feature_updates(levels.iter().map(update).collect())
}

#[test]
fn only_a_supported_level_is_taken_at_any_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for version in advertised(&mut wire, ApiKey::UpdateFeatures) {
        let same = wire.call(version, &update_request(&[("group.version", 1)]));
        assert_eq!(same.error_code, 0, "{same:?}");
        let results = Vec::from_iter(same.results.iter().map(|it| (&*it.feature, it.error_code)));
        assert_eq!(results, [("group.version", 0)][..usize::from(version < 2)]);
        for bad in [("group.version", 99), ("group.version", 0), ("other", 1)] {
            let refused = wire.call(version, &update_request(&[bad]));
            assert_eq!(refused.error_code, InvalidUpdateVersion.code(), "{bad:?}");
        }
    }
}

#[test]
fn an_unknown_broker_cannot_be_unregistered_at_any_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(99));
    for version in advertised(&mut wire, ApiKey::UnregisterBroker) {
        let response = wire.call(version, &request);
        assert_eq!(response.error_code, BrokerIdNotRegistered.code());
    }
}
