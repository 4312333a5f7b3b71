//! The calls that find nothing to do on one broker without security.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::calls::broker_id;
use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::name;

#[test]
fn no_election_is_needed_at_any_version() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-elected");
    wire.create_topic(topic, 1);
    let asked = [topic, "a-missing"].map(|topic| {
        TopicPartitions::default()
            .with_topic(name(topic))
            .with_partitions(vec![0, 1])
    });
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(asked.to_vec()));
    let codes = |response: ElectLeadersResponse| {
        let results = response
            .replica_election_results
            .iter()
            .flat_map(|it| &it.partition_result);
        (
            response.error_code,
            Vec::from_iter(results.map(|it| it.error_code)),
        )
    };
    let (unknown, invalid) = (UnknownTopicOrPartition.code(), InvalidRequest.code());
    let expected = (0, vec![ElectionNotNeeded.code(), unknown, unknown, unknown]);
    for version in advertised(&mut wire, ApiKey::ElectLeaders) {
        assert_eq!(codes(wire.call(version, &request)), expected);
        let all = wire.call(version, &request.clone().with_topic_partitions(None));
        assert!(
            all.replica_election_results
                .iter()
                .any(|it| it.topic.as_str() == topic)
        );
        assert_eq!(codes(all), (0, vec![]));
    }
    assert_eq!(
        codes(wire.call(2, &request.clone().with_election_type(1))),
        expected
    );
    assert_eq!(
        codes(wire.call(2, &request.with_election_type(2))),
        (invalid, vec![invalid; 4])
    );
}

#[test]
fn only_the_present_assignment_is_valid_and_none_is_in_progress() {
    let broker = Broker::start();
    let (mut wire, topic) = (broker.wire(), "a-reassigned");
    wire.create_topic(topic, 1);
    let (here, invalid) = (broker_id(&mut wire), InvalidReplicaAssignment.code());
    let cases = [
        (0, Some(vec![here]), 0),
        (0, None, NoReassignmentInProgress.code()),
        (0, Some(vec![]), invalid),
        (0, Some(vec![here, here]), invalid),
        (0, Some(vec![here, BrokerId(99)]), invalid),
        (1, Some(vec![here]), UnknownTopicOrPartition.code()),
    ];
    let partitions = cases.iter().map(|(index, replicas, _)| {
        ReassignablePartition::default()
            .with_partition_index(*index)
            .with_replicas(replicas.clone())
    });
    let asked = ReassignableTopic::default()
        .with_name(name(topic))
        .with_partitions(partitions.collect());
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![asked]);
    for version in advertised(&mut wire, ApiKey::AlterPartitionReassignments) {
        let response = wire.call(version, &request);
        let codes = Vec::from_iter(
            response.responses[0]
                .partitions
                .iter()
                .map(|it| it.error_code),
        );
        assert_eq!(
            (response.error_code, &codes[..]),
            (0, &cases.each_ref().map(|it| it.2)[..])
        );
    }
    for version in advertised(&mut wire, ApiKey::ListPartitionReassignments) {
        let response = wire.call(version, &ListPartitionReassignmentsRequest::default());
        assert_eq!((response.error_code, response.topics), (0, vec![]));
    }
}

#[test]
fn the_acl_calls_say_at_every_version_that_security_is_disabled() {
    let broker = Broker::start();
    let (mut wire, disabled) = (broker.wire(), SecurityDisabled.code());
    let (topic, read, allow) = (2, 3, 3);
    let describe = DescribeAclsRequest::default()
        .with_resource_type_filter(topic)
        .with_operation(read)
        .with_permission_type(allow);
    for version in advertised(&mut wire, ApiKey::DescribeAcls) {
        assert_eq!(wire.call(version, &describe).error_code, disabled);
    }
    let creation = AclCreation::default()
        .with_resource_type(topic)
        .with_operation(read)
        .with_permission_type(allow);
    let create = CreateAclsRequest::default().with_creations(vec![creation; 2]);
    for version in advertised(&mut wire, ApiKey::CreateAcls) {
        let codes = wire
            .call(version, &create)
            .results
            .into_iter()
            .map(|it| it.error_code);
        assert_eq!(Vec::from_iter(codes), [disabled; 2]);
    }
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(topic)
        .with_operation(read)
        .with_permission_type(allow);
    let delete = DeleteAclsRequest::default().with_filters(vec![filter; 2]);
    for version in advertised(&mut wire, ApiKey::DeleteAcls) {
        let results = wire.call(version, &delete).filter_results;
        assert_eq!(
            Vec::from_iter(results.iter().map(|it| it.error_code)),
            [disabled; 2]
        );
    }
}
