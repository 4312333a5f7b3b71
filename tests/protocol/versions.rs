//! Every advertised version of every API, each with a request that does real work.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DescribeClusterRequest, DescribeConfigsRequest,
    FindCoordinatorRequest, InitProducerIdRequest, MetadataRequest, OffsetForLeaderEpochRequest,
};

use crate::Broker;
use crate::rig::calls::{self, name, text};
use crate::rig::wire::{framed, header};
use crate::rig::{Wire, batch, eventually};

/// The APIs that have a test here or in `configs`.
pub const COVERED: &[ApiKey] = &[
    ApiKey::AlterConfigs,
    ApiKey::ApiVersions,
    ApiKey::CreateTopics,
    ApiKey::DescribeCluster,
    ApiKey::DescribeConfigs,
    ApiKey::DescribeQuorum,
    ApiKey::Fetch,
    ApiKey::FindCoordinator,
    ApiKey::IncrementalAlterConfigs,
    ApiKey::InitProducerId,
    ApiKey::ListOffsets,
    ApiKey::Metadata,
    ApiKey::OffsetForLeaderEpoch,
    ApiKey::Produce,
];

pub(super) fn advertised(wire: &mut Wire, api: ApiKey) -> RangeInclusive<i16> {
    assert!(super::covered().contains(&api));
    let apis = wire.call(0, &ApiVersionsRequest::default()).api_keys;
    let entry = apis.iter().find(|entry| entry.api_key == api as i16);
    let entry = entry.unwrap_or_else(|| panic!("{api:?} is not advertised"));
    assert!(entry.min_version <= entry.max_version);
    entry.min_version..=entry.max_version
}

/// A connection to a broker on which `topic` has one partition, holding offsets 0 to 2.
fn with_three_records(broker: &Broker, topic: &str) -> Wire {
    let mut wire = broker.wire();
    wire.create_topic(topic, 1);
    wire.append(topic, 0, &batch::plain(&["a", "b", "c"]));
    wire
}

#[test]
fn a_feature_that_can_be_off_is_hidden_from_clients_that_would_fail_on_it() {
    let broker = Broker::start();
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"));
    for (version, is_shown) in [(3, false), (4, true)] {
        let features = broker.wire().call(version, &request).supported_features;
        assert_eq!(features.iter().any(|it| it.min_version == 0), is_shown);
    }
}

#[test]
fn api_versions_lists_the_same_apis_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1"));
    let first = wire.call(0, &request).api_keys;
    for version in advertised(&mut wire, ApiKey::ApiVersions) {
        let response = wire.call(version, &request);
        assert_eq!(
            (response.error_code, &response.api_keys),
            (0, &first),
            "v{version}"
        );
    }
    for name in ["", "-a", "a.", "a b", "ä"] {
        let odd = request.clone().with_client_software_name(text(name));
        let refusal = wire.call(3, &odd).error_code;
        assert_eq!(refusal, ResponseError::InvalidRequest.code(), "{name:?}");
    }
}

#[test]
fn a_too_new_api_versions_gets_a_version_0_answer_that_allows_a_retry() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let key = ApiKey::ApiVersions as i16;
    wire.send_bytes(&framed(
        &[header(key, 999, 2), b"from the future".to_vec()].concat(),
    ));
    let refusal = wire.receive::<ApiVersionsRequest>(0).unwrap();
    assert_eq!(refusal.error_code, ResponseError::UnsupportedVersion.code());
    let own = refusal
        .api_keys
        .iter()
        .find(|api| api.api_key == key)
        .unwrap();
    assert_eq!(
        own.min_version..=own.max_version,
        advertised(&mut wire, ApiKey::ApiVersions)
    );
}

#[test]
fn describe_quorum_names_the_one_voter_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let node = wire.call(12, &MetadataRequest::default()).brokers[0].node_id;
    for version in advertised(&mut wire, ApiKey::DescribeQuorum) {
        let response = wire.call(version, &calls::describe_quorum_request());
        let log = &response.topics[0].partitions[0];
        assert_eq!(
            (response.error_code, log.error_code, log.leader_id),
            (0, 0, node)
        );
        let [voter] = &log.current_voters[..] else {
            panic!("v{version}: {response:?}");
        };
        assert_eq!(voter.replica_id, node);
        assert!(log.high_watermark > 0 && voter.log_end_offset >= log.high_watermark);
        assert_eq!(voter.last_caught_up_timestamp > 0, version >= 1);
        assert_eq!(response.nodes.len(), usize::from(version >= 2));
    }
}

#[test]
fn metadata_answers_at_every_version() {
    let broker = Broker::start();
    let mut wire = with_three_records(&broker, "v-metadata");
    let id = wire.topic("v-metadata").topic_id;
    assert!(!id.is_nil());
    for version in advertised(&mut wire, ApiKey::Metadata) {
        let response = wire.call(version, &calls::metadata_request("v-metadata"));
        let ([node], [topic]) = (&response.brokers[..], &response.topics[..]) else {
            panic!("v{version}: {response:?}");
        };
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
        assert_eq!(response.cluster_id.is_some(), version >= 2, "v{version}");
        assert_eq!(topic.topic_id == id, version >= 10, "v{version}");
        let partition = &topic.partitions[0];
        assert_eq!(
            (topic.error_code, partition.error_code),
            (0, 0),
            "v{version}"
        );
        assert_eq!(partition.leader_id, node.node_id, "v{version}");
        assert_eq!(partition.isr_nodes, [node.node_id], "v{version}");

        let missing = wire
            .call(version, &calls::metadata_request("v-missing"))
            .topics;
        assert_eq!(
            missing[0].error_code,
            ResponseError::UnknownTopicOrPartition.code()
        );

        // An empty list means all topics in version 0, and none later.
        let empty = wire.call(
            version,
            &MetadataRequest::default().with_topics(Some(vec![])),
        );
        assert_eq!(empty.topics.is_empty(), version > 0, "v{version}");

        if version >= 12 {
            let mut by_id = calls::metadata_request("");
            let wanted = &mut by_id.topics.as_mut().unwrap()[0];
            (wanted.name, wanted.topic_id) = (None, id);
            assert_eq!(
                wire.call(version, &by_id).topics,
                response.topics,
                "v{version}"
            );
        }
    }
}

#[test]
fn describe_cluster_answers_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let cluster_id = wire
        .call(12, &MetadataRequest::default())
        .cluster_id
        .unwrap();
    for version in advertised(&mut wire, ApiKey::DescribeCluster) {
        let response = wire.call(version, &DescribeClusterRequest::default());
        assert_eq!(
            (response.error_code, &response.cluster_id),
            (0, &cluster_id),
            "v{version}"
        );
        let node = &response.brokers[0];
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address());
        assert_eq!(response.controller_id, node.broker_id, "v{version}");
    }
}

#[test]
fn create_topics_answers_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for version in advertised(&mut wire, ApiKey::CreateTopics) {
        let request = calls::create_request(&format!("v-create-{version}"), 2, &[]);
        let rehearsal = wire.call(version, &request.clone().with_validate_only(true));
        assert_eq!(rehearsal.topics[0].error_code, 0, "v{version}");
        let created = wire.call(version, &request).topics.remove(0);
        assert_eq!(created.error_code, 0, "v{version}: {created:?}");
        assert_eq!(created.num_partitions == 2, version >= 5, "v{version}");
        assert_eq!(created.topic_id.is_nil(), version < 7, "v{version}");
        let again = wire.call(version, &request).topics.remove(0);
        assert_eq!(
            again.error_code,
            ResponseError::TopicAlreadyExists.code(),
            "v{version}"
        );
    }
}

#[test]
fn describe_configs_answers_at_every_version() {
    const TOPIC_RESOURCE: i8 = 2;
    const FROM_TOPIC: i8 = 1;
    const FROM_DEFAULT: i8 = 5;
    let broker = Broker::start();
    let mut wire = with_three_records(&broker, "v-configs");
    let resources = ["v-configs", "v-missing"].map(|topic| {
        DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configuration_keys(Some(vec![text("cleanup.policy"), text("retention.ms")]))
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.into());
    for version in advertised(&mut wire, ApiKey::DescribeConfigs) {
        let results = wire.call(version, &request).results;
        let mut found: Vec<_> = (results[0].configs.iter())
            .map(|c| (c.name.as_str(), c.value.as_deref(), c.config_source))
            .collect();
        found.sort_unstable();
        let expected = [
            ("cleanup.policy", Some("delete"), FROM_DEFAULT),
            ("retention.ms", Some("-1"), FROM_TOPIC),
        ];
        assert_eq!(found, expected, "v{version}");
        assert_eq!(
            results[1].error_code,
            ResponseError::UnknownTopicOrPartition.code()
        );
    }
}

#[test]
fn init_producer_id_grants_a_new_id_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let mut ids = vec![wire.new_producer().producer_id];
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    for version in advertised(&mut wire, ApiKey::InitProducerId) {
        let response = wire.call(version, &request);
        assert_eq!(
            (response.error_code, response.producer_epoch),
            (0, 0),
            "v{version}"
        );
        let id = response.producer_id.0;
        assert!(
            id >= 0 && !ids.contains(&id),
            "v{version}: {id} after {ids:?}"
        );
        ids.push(id);
    }
}

#[test]
fn produce_appends_from_version_3_and_refuses_the_older_ones_that_it_advertises() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("v-produce", 1);
    let versions = advertised(&mut wire, ApiKey::Produce);
    assert_eq!(
        *versions.start(),
        0,
        "librdkafka compresses only if it sees version 0"
    );
    let mut request = calls::produce_request("v-produce", [(0, batch::plain(&["value"]))]);

    // An old request is that of version 3 without its first field, a null transactional ID.
    let key = ApiKey::Produce as i16;
    let body = crate::rig::wire::encode(3, &request).split_off(header(key, 3, 1).len() + 2);
    for version in 0..3 {
        let mut old = broker.wire();
        old.send_bytes(&framed(&[header(key, version, 1), body.clone()].concat()));
        assert!(old.is_closed(), "v{version}");
    }

    for (offset, version) in (0..).zip(3..=*versions.end()) {
        if version >= 13 {
            request.topic_data[0].topic_id = wire.topic("v-produce").topic_id;
        }
        let answer = wire
            .call(version, &request)
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        assert_eq!(
            (answer.error_code, answer.base_offset),
            (0, offset),
            "v{version}"
        );
    }
}

#[test]
fn fetch_returns_the_same_batch_at_every_version() {
    let broker = Broker::start();
    let mut wire = with_three_records(&broker, "v-fetch");
    let mut request = calls::fetch_request("v-fetch", [(0, 1)]);
    request.topics[0].topic_id = wire.topic("v-fetch").topic_id;
    for version in advertised(&mut wire, ApiKey::Fetch) {
        for isolation_level in [0, 1] {
            request.isolation_level = isolation_level;
            let answer = wire
                .call(version, &request)
                .responses
                .remove(0)
                .partitions
                .remove(0);
            let ends = (answer.high_watermark, answer.last_stable_offset);
            assert_eq!((answer.error_code, ends), (0, (3, 3)), "v{version}");
            assert_eq!(answer.log_start_offset == 0, version >= 5, "v{version}");
            let batches = calls::batches(&answer);
            assert!(batches.len() == 1 && batches[0].is(&batch::plain(&["a", "b", "c"])));
        }
    }
}

#[test]
fn list_offsets_answers_at_every_version() {
    let broker = Broker::start();
    let mut wire = with_three_records(&broker, "v-offsets");
    let time = batch::TIMESTAMP;
    for version in advertised(&mut wire, ApiKey::ListOffsets) {
        // The version that brought it, the question, and the answer's offset and time.
        let cases = [
            (1, -2, (0, -1)),
            (1, -1, (3, -1)),
            (1, time + 1, (1, time + 1)),
            (1, time + 3, (-1, -1)),
            (7, -3, (2, time + 2)),
            (8, -4, (0, -1)),
            (9, -5, (-1, -1)),
        ];
        for (_, asked, expected) in cases.into_iter().filter(|case| version >= case.0) {
            let request = calls::list_offsets_request("v-offsets", &[0], asked);
            let answer = wire
                .call(version, &request)
                .topics
                .remove(0)
                .partitions
                .remove(0);
            let found = (answer.error_code, (answer.offset, answer.timestamp));
            assert_eq!(found, (0, expected), "v{version}, {asked}");
        }
    }
}

#[test]
fn offset_for_leader_epoch_answers_at_every_version() {
    let broker = Broker::start();
    let mut wire = with_three_records(&broker, "v-epoch");
    let epoch = wire.topic("v-epoch").partitions[0].leader_epoch;
    for version in advertised(&mut wire, ApiKey::OffsetForLeaderEpoch) {
        for (asked, expected) in [(epoch, (epoch, 3)), (epoch + 1, (-1, -1))] {
            let partition = OffsetForLeaderPartition::default().with_leader_epoch(asked);
            let topic = OffsetForLeaderTopic::default()
                .with_topic(name("v-epoch"))
                .with_partitions(vec![partition]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            let answer = wire
                .call(version, &request)
                .topics
                .remove(0)
                .partitions
                .remove(0);
            let found = (answer.error_code, (answer.leader_epoch, answer.end_offset));
            assert_eq!(found, (0, expected), "v{version}, epoch {asked}");
        }
    }
}

#[test]
fn find_coordinator_names_the_broker_for_both_kinds_of_key_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let port = wire.call(1, &MetadataRequest::default()).brokers[0].port;
    for version in advertised(&mut wire, ApiKey::FindCoordinator) {
        for key_type in 0..=version.min(1) as i8 {
            let request = FindCoordinatorRequest::default().with_key_type(key_type);
            let request = match version {
                ..4 => request.with_key(text("found")),
                _ => request.with_coordinator_keys(vec![text("found")]),
            };
            eventually("the coordinator is known", || {
                let response = wire.call(version, &request);
                let batched = response.coordinators.first();
                let found = batched.map(|it| (it.error_code, it.port));
                let found = found.unwrap_or((response.error_code, response.port));
                anyhow::ensure!(found == (0, port), "{response:?}");
                Ok(())
            });
        }
    }
}
