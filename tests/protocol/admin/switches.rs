//! A scenario for a broker of its own, with [`SETTINGS`]. Each test program starts one.

use kafka_protocol::ResponseError::{
    InvalidRequest, InvalidTopicException, TopicDeletionDisabled, UnknownTopicOrPartition,
};
use kafka_protocol::messages::ApiKey;

use super::calls::{delete_request, look_up, wait_for_partitions};
use crate::protocol::versions::advertised;
use crate::rig::Wire;
use crate::rig::calls::metadata_request;

pub const SETTINGS: [(&str, &str); 4] = [
    ("auto.create.topics.enable", "true"),
    ("delete.topic.enable", "false"),
    ("num.partitions", "2"),
    ("offsets.topic.num.partitions", "3"),
];

pub fn topics_are_created_on_request_and_never_deleted(wire: &mut Wire) {
    let unknown = UnknownTopicOrPartition.code();
    assert_eq!(look_up(wire, "unwanted").error_code, unknown);
    assert_eq!(wire.topic("a b").error_code, InvalidTopicException.code());
    assert_eq!(wire.topic("__cluster_metadata").error_code, unknown);
    let mut expected = Vec::new();
    for version in advertised(wire, ApiKey::Metadata) {
        let topic = format!("wanted.{version:02}");
        let first = wire
            .call(version, &metadata_request(&topic))
            .topics
            .remove(0);
        assert_eq!((first.error_code, first.partitions), (unknown, vec![]));
        wait_for_partitions(wire, &topic, 2);
        expected.push(topic);
    }
    assert_eq!(wire.topic("wanted_00").error_code, unknown);
    let offsets = wire.topic("__consumer_offsets");
    assert_eq!((offsets.error_code, offsets.is_internal), (unknown, true));
    wait_for_partitions(wire, "__consumer_offsets", 3);

    for version in advertised(wire, ApiKey::DeleteTopics) {
        let code = if version < 3 {
            InvalidRequest
        } else {
            TopicDeletionDisabled
        };
        let results = wire
            .call(version, &delete_request(version, &["wanted.00", "missing"]))
            .responses;
        assert_eq!(
            Vec::from_iter(results.iter().map(|it| it.error_code)),
            [code.code(); 2]
        );
    }
    assert_eq!(wire.topic_names(), expected);
}
