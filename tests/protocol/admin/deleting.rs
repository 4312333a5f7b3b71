//! DeleteTopics.

use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::{InvalidRequest, UnknownTopicId, UnknownTopicOrPartition};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

use super::calls::{delete_request, look_up, wait_for_partitions};
use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::name;
use crate::rig::{Wire, batch};

type Named<'a> = (Option<&'a str>, TopicId);

/// The answers may come in any order.
#[track_caller]
fn expect(wire: &mut Wire, asked: &[Named], answers: &[(Named, i16)]) {
    let topics = asked.iter().map(|&(topic, id)| {
        DeleteTopicState::default()
            .with_name(topic.map(name))
            .with_topic_id(id.0)
    });
    let request = delete_request(6, &[]).with_topics(topics.collect());
    let results = wire.call(6, &request).responses;
    let mut found = Vec::from_iter(results.iter().map(|it| {
        (
            (
                it.name.as_ref().map(|name| name.as_str()),
                TopicId(it.topic_id),
            ),
            it.error_code,
        )
    }));
    let mut answers = answers.to_vec();
    found.sort();
    answers.sort();
    assert_eq!(found, answers);
}

#[test]
fn a_topic_is_deleted_at_every_version_and_comes_back_empty() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-deleted");
    for version in advertised(&mut wire, ApiKey::DeleteTopics) {
        wire.create_topic(topic, 2);
        assert_eq!(
            wire.append(topic, 1, &batch::plain(&["a"])),
            0,
            "v{version}"
        );
        let id = look_up(&mut wire, topic).topic_id;
        let request = delete_request(version, &[topic]);
        let result = wire.call(version, &request).responses.remove(0);
        assert_eq!((result.error_code, result.name), (0, Some(name(topic))));
        assert_eq!(result.topic_id == id, version >= 6);
        wait_for_partitions(&mut wire, topic, 0);

        let unknown = UnknownTopicOrPartition.code();
        assert_eq!(
            wire.call(version, &request).responses[0].error_code,
            unknown
        );
        assert_eq!(
            wire.offer(topic, 1, &batch::plain(&["b"])).error_code,
            unknown
        );
        assert_eq!(wire.fetch(topic, 1, 0).error_code, unknown);
    }
}

#[test]
fn a_topic_is_deleted_only_if_it_is_named_once_and_in_one_way() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-ambiguous");
    wire.create_topic(topic, 1);
    let (id, nil) = (
        TopicId(look_up(&mut wire, topic).topic_id),
        TopicId::default(),
    );
    let (by_name, by_id, both) = ((Some(topic), nil), (None, id), (Some(topic), id));
    let invalid = InvalidRequest.code();
    for (asked, answered) in [
        (&[(None, nil)][..], (None, nil)),
        (&[both], both),
        (&[by_name, by_name], by_name),
        (&[by_id, by_id], by_id),
        (&[by_id, by_name], both),
    ] {
        expect(&mut wire, asked, &[(answered, invalid)]);
    }
    let answers = [(by_id, invalid), (both, invalid)];
    expect(&mut wire, &[by_id, by_id, by_name], &answers);

    let (stranger, misnamed) = ((None, TopicId::random()), (Some("a/b"), nil));
    let answers = [
        (stranger, UnknownTopicId.code()),
        (misnamed, UnknownTopicOrPartition.code()),
        (both, 0),
    ];
    expect(&mut wire, &[stranger, by_id, misnamed], &answers);
    wait_for_partitions(&mut wire, topic, 0);
}
