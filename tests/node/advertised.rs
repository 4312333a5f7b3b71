//! What ApiVersions promises. `protocol::versions` tries each version of it.
//! The share scenarios that no Kafka of the short form can judge run here too.

use std::collections::BTreeSet;

use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::UnknownTopicId;
use kafka_protocol::messages::ApiVersionsRequest;

use crate::groups::broker;
use crate::protocol::share::queue::Queue;
use crate::protocol::{covered, share};
use crate::rig::Doppel;
use crate::rig::calls::text;
use crate::rig::share::RELEASE;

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

#[test]
fn share_groups_behave_as_in_the_newest_kafka() {
    share::newer::run(broker().address());
}

/// Kafka leaves such a fetch waiting.
#[test]
fn a_waiting_share_fetch_ends_when_a_record_is_released() {
    let doppel = broker();
    let mut queue = Queue::new(doppel.address(), "woken", 1);
    let [mut member, mut other] = [(); 2].map(|()| queue.member());
    queue.append(1);
    assert_eq!(member.take(1), [(0, 0, 1)]);
    other.begin_waiting(1);
    assert_eq!(member.acknowledge(0, &[(0, 0, RELEASE)]), None);
    assert_eq!(other.end_waiting(), [(0, 0, 2)]);
}

/// Kafka fails the whole request with UNKNOWN_SERVER_ERROR.
#[test]
fn a_share_fetch_of_an_unknown_topic_id_has_an_error_of_its_own() {
    let doppel = broker();
    let mut member = Queue::new(doppel.address(), "known", 1).member();
    member.topic = TopicId::random();
    let response = member.send_fetch(&member.fetch_request(1));
    let codes = (
        response.error_code,
        response.topics[0].partitions[0].error_code,
    );
    assert_eq!(codes, (0, UnknownTopicId.code()));
}
