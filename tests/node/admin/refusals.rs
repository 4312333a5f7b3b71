//! What doppel refuses although Kafka does not, and requests over a limit or a quota.

use kafka_protocol::ResponseError::{InvalidRequest, PolicyViolation, ThrottlingQuotaExceeded};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeConfigsRequest, ElectLeadersRequest, FindCoordinatorRequest,
};

use super::delete;
use crate::protocol::admin::calls::{
    delete_request, grow, grow_request, quota_entry, wait_for_partitions,
};
use crate::rig::Doppel;
use crate::rig::calls::{create_request, text};

#[test]
fn internal_topics_are_not_created_grown_or_deleted_by_a_client() {
    let doppel = Doppel::start_with(|builder| builder.set("offsets.topic.num.partitions", 2));
    let mut wire = doppel.wire();
    for topic in [
        "__consumer_offsets",
        "__transaction_state",
        "__mirror_state",
    ] {
        let result = wire
            .call(7, &create_request(topic, 1, &[]))
            .topics
            .remove(0);
        assert_eq!(result.error_code, InvalidRequest.code(), "{topic}");
    }
    let offsets = "__consumer_offsets";
    wire.call(3, &FindCoordinatorRequest::default().with_key(text("g")));
    wait_for_partitions(&mut wire, offsets, 2);
    let codes = [grow(&mut wire, offsets, 3), delete(&mut wire, offsets)];
    assert_eq!(codes, [PolicyViolation.code(); 2]);
}

#[test]
fn a_request_over_a_limit_is_refused_and_changes_nothing() {
    let doppel = Doppel::start();
    let (mut wire, refused) = (doppel.wire(), PolicyViolation.code());
    wire.create_topic("t", 1);
    assert_eq!(grow(&mut wire, "t", i32::MAX), refused);
    let results = wire.call(6, &delete_request(6, &["t"; 10_001])).responses;
    assert_eq!(results[0].error_code, refused);
    wait_for_partitions(&mut wire, "t", 1);

    let partitions = TopicPartitions::default().with_partitions(vec![0; 100_001]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![partitions]));
    assert_eq!(wire.call(2, &request).error_code, refused);

    let topic = DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("t"));
    let request = DescribeConfigsRequest::default().with_resources(vec![topic; 10_000]);
    assert_eq!(wire.call(4, &request).results.len(), 101);
}

#[test]
fn a_quota_needs_a_finite_value_a_short_name_and_an_address() {
    let doppel = Doppel::start();
    let (long, time) = ("c".repeat(1025), "request_percentage");
    let entries = vec![
        quota_entry(&[("user", Some("a"))], &[(time, Some(f64::NAN))]),
        quota_entry(&[("user", Some("b"))], &[(time, Some(f64::INFINITY))]),
        quota_entry(&[("client-id", Some(&long))], &[(time, Some(1.0))]),
        quota_entry(
            &[("ip", Some("localhost"))],
            &[("connection_creation_rate", Some(1.0))],
        ),
    ];
    let response = doppel.wire().call(
        1,
        &AlterClientQuotasRequest::default().with_entries(entries),
    );
    let codes = response.entries.iter().map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [InvalidRequest.code(); 4]);
}

#[test]
fn a_client_over_its_mutation_rate_is_refused_by_each_call_that_changes_partitions() {
    let doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_topic("t", 1);
    let rate = [("controller_mutation_rate", Some(0.001))];
    let entry = quota_entry(&[("client-id", Some("tests"))], &rate);
    wire.call(
        1,
        &AlterClientQuotasRequest::default().with_entries(vec![entry]),
    );
    let first = wire.call(3, &grow_request("t", 10));
    assert_eq!(first.results[0].error_code, 0);

    // A connection that has been told to wait is not read meanwhile.
    let created = doppel.wire().call(7, &create_request("u", 1, &[]));
    assert!(created.throttle_time_ms > 0);
    let codes = [
        created.topics[0].error_code,
        grow(&mut doppel.wire(), "t", 11),
        delete(&mut doppel.wire(), "t"),
    ];
    assert_eq!(codes, [ThrottlingQuotaExceeded.code(); 3]);
}
