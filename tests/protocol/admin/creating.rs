//! CreatePartitions, and the refusals of CreateTopics.

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::{ApiKey, BrokerId};

use super::calls::{broker_id, grow, grow_request, look_up, wait_for_partitions};
use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::create_request;
use crate::rig::{batch, eventually};

const NO_SUCH_BROKER: BrokerId = BrokerId(99);

#[test]
fn partitions_are_added_at_every_version_and_take_records() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-grown");
    wire.create_topic(topic, 1);
    let mut count = 1;
    for version in advertised(&mut wire, ApiKey::CreatePartitions) {
        let trial = grow_request(topic, 50).with_validate_only(true);
        assert_eq!(wire.call(version, &trial).results[0].error_code, 0);
        count += 2;
        let result = wire
            .call(version, &grow_request(topic, count))
            .results
            .remove(0);
        assert_eq!((result.name.as_str(), result.error_code), (topic, 0));
        wait_for_partitions(&mut wire, topic, count as usize);
        eventually("the last partition takes records", || {
            let answer = wire.offer(topic, count - 1, &batch::plain(&["a"]));
            ensure!(
                (answer.error_code, answer.base_offset) == (0, 0),
                "{answer:?}"
            );
            Ok(())
        });
    }
}

#[test]
fn partitions_that_cannot_be_added_get_kafkas_code() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-not-grown");
    wire.create_topic(topic, 2);
    for count in [i32::MIN, -1, 0, 1, 2] {
        assert_eq!(grow(&mut wire, topic, count), InvalidPartitions.code());
    }
    for missing in ["a-missing", "", "a/b"] {
        assert_eq!(grow(&mut wire, missing, 3), UnknownTopicOrPartition.code());
    }
    let mut twice = grow_request(topic, 3);
    twice.topics.push(twice.topics[0].clone());
    let codes = wire
        .call(3, &twice)
        .results
        .into_iter()
        .map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [InvalidRequest.code()]);

    let here = broker_id(&mut wire);
    let mut assign = |replicas: &[&[BrokerId]]| {
        let one = |ids: &&[_]| CreatePartitionsAssignment::default().with_broker_ids(ids.to_vec());
        let mut request = grow_request(topic, 3);
        request.topics[0].assignments = Some(replicas.iter().map(one).collect());
        wire.call(3, &request).results[0].error_code
    };
    let wrong: [&[&[BrokerId]]; 5] = [
        &[],
        &[&[]],
        &[&[NO_SUCH_BROKER]],
        &[&[here, here]],
        &[&[here], &[here]],
    ];
    for replicas in wrong {
        assert_eq!(
            assign(replicas),
            InvalidReplicaAssignment.code(),
            "{replicas:?}"
        );
    }
    assert_eq!(assign(&[&[here]]), 0);
    wait_for_partitions(&mut wire, topic, 3);
}

#[test]
fn of_a_new_topics_faults_the_one_that_kafka_finds_first_is_reported() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("a.taken", 1);
    let (new, bad) = ("a-not-created", &[("segment.bytes", "many")][..]);
    for (topic, config, partitions, factor, code) in [
        ("a.taken", bad, 0, 0, TopicAlreadyExists),
        ("a_taken", bad, 0, 0, InvalidTopicException),
        ("a b", bad, 0, 0, InvalidTopicException),
        ("__cluster_metadata", bad, 0, 0, InvalidRequest),
        (new, bad, 0, 0, InvalidConfig),
        (new, &[], 0, 0, InvalidReplicationFactor),
        (new, &[], -2, 2, InvalidPartitions),
        (new, &[], 1, 2, InvalidReplicationFactor),
        ("a.taken", bad, i32::MAX, 0, PolicyViolation),
    ] {
        let mut request = create_request(topic, partitions, config);
        request.topics[0].replication_factor = factor;
        let result = wire.call(7, &request).topics.remove(0);
        assert_eq!(result.error_code, code.code(), "{request:?}: {result:?}");
        assert_eq!((result.num_partitions, result.configs), (-1, Some(vec![])));
    }
    assert_eq!(
        look_up(&mut wire, new).error_code,
        UnknownTopicOrPartition.code()
    );
}

#[test]
fn a_topic_that_is_named_twice_is_refused_once_and_its_neighbour_is_created() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let mut request = create_request("a-twice", 1, &[]);
    request.topics.push(request.topics[0].clone());
    request
        .topics
        .extend(create_request("a-once", 1, &[]).topics);
    let results = wire.call(7, &request).topics;
    let results = results.iter().map(|it| (it.name.as_str(), it.error_code));
    assert_eq!(
        Vec::from_iter(results),
        [("a-once", 0), ("a-twice", InvalidRequest.code())]
    );
}

#[test]
fn a_new_topics_assignment_must_give_each_partition_to_the_broker() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let here = broker_id(&mut wire);
    let mut create = |factor, assigned: &[(i32, BrokerId)]| {
        let one = |&(index, broker): &_| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(vec![broker])
        };
        let mut request = create_request("a-assigned", -1, &[]);
        request.topics[0].replication_factor = factor;
        request.topics[0].assignments = assigned.iter().map(one).collect();
        let result = wire.call(7, &request).topics.remove(0);
        (result.error_code, result.num_partitions)
    };
    assert_eq!(create(1, &[(0, here)]), (InvalidRequest.code(), -1));
    for wrong in [
        &[(0, NO_SUCH_BROKER)][..],
        &[(1, here)],
        &[(0, here), (0, here)],
    ] {
        assert_eq!(create(-1, wrong), (InvalidReplicaAssignment.code(), -1));
    }
    assert_eq!(create(-1, &[(1, here), (0, here)]), (0, 2));
}
