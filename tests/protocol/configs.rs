//! Changing settings, at every version, and the code of each refusal.

use anyhow::ensure;
use kafka_protocol::ResponseError::{
    InvalidConfig, InvalidRequest, InvalidTopicException, UnknownTopicOrPartition,
    UnsupportedVersion,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, ApiKey, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, alter_configs_request,
};

use super::admin::calls::broker_id;
use super::versions::advertised;
use crate::Broker;
use crate::rig::calls::text;
use crate::rig::{Wire, eventually};

type Resource<'a> = (i8, &'a str);
type Edit<'a> = (i8, &'a str, Option<&'a str>);

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGERS: i8 = 8;
const GROUP: i8 = 32;
const CLUSTER: Resource = (BROKER, "");
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_DEFAULT: i8 = 5;
const FROM_GROUP: i8 = 8;
const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
/// Only trials and refused changes name it.
const UNTOUCHED: &str = "message.timestamp.before.max.ms";

fn request((kind, name): Resource, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    let configs = edits.iter().map(|&(operation, key, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(operation)
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

#[track_caller]
fn alter(wire: &mut Wire, version: i16, resource: Resource, edits: &[Edit]) {
    let response = wire.call(version, &request(resource, edits));
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}

/// Waits for a value, with the sources of its synonyms. Kafka shows a change a moment later.
#[track_caller]
fn expect(wire: &mut Wire, (kind, name): Resource, key: &str, value: &str, sources: &[i8]) {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true);
    eventually(&format!("{key} is {value}"), || {
        let configs = wire.call(4, &request).results.remove(0).configs;
        let shown = configs.iter().any(|config| {
            let synonyms = Vec::from_iter(config.synonyms.iter().map(|it| it.source));
            (config.value.as_deref(), config.config_source) == (Some(value), sources[0])
                && (synonyms == sources && !config.read_only)
        });
        ensure!(shown, "{configs:?}");
        Ok(())
    });
}

#[test]
fn a_topics_settings_are_edited_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (topic, policy) = ((TOPIC, "c-edited"), "cleanup.policy");
    let own = [FROM_TOPIC, FROM_DEFAULT];
    let kept = ("message.timestamp.type", "LogAppendTime");
    wire.create_configured(topic.1, 1, &[kept]);
    for version in advertised(&mut wire, ApiKey::IncrementalAlterConfigs) {
        let trial = request(topic, &[(SET, UNTOUCHED, Some("5"))]).with_validate_only(true);
        assert_eq!(wire.call(version, &trial).responses[0].error_code, 0);
        alter(
            &mut wire,
            version,
            topic,
            &[(APPEND, policy, Some("compact"))],
        );
        expect(&mut wire, topic, policy, "delete,compact", &own);
        alter(
            &mut wire,
            version,
            topic,
            &[(SUBTRACT, policy, Some("delete"))],
        );
        expect(&mut wire, topic, policy, "compact", &own);
        let both = [
            (DELETE, policy, None),
            (SET, "max.message.bytes", Some("999")),
        ];
        alter(&mut wire, version, topic, &both);
        expect(&mut wire, topic, policy, "delete", &[FROM_DEFAULT]);
        expect(&mut wire, topic, "max.message.bytes", "999", &own);
        expect(&mut wire, topic, kept.0, kept.1, &own);
        expect(
            &mut wire,
            topic,
            UNTOUCHED,
            &i64::MAX.to_string(),
            &[FROM_DEFAULT],
        );
    }
}

#[test]
fn the_older_call_replaces_all_of_a_topics_settings_at_every_version() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let topic = (TOPIC, "c-replaced");
    wire.create_topic(topic.1, 1);
    for version in advertised(&mut wire, ApiKey::AlterConfigs) {
        alter(
            &mut wire,
            1,
            topic,
            &[(SET, "cleanup.policy", Some("compact"))],
        );
        let size = format!("100{version}");
        let config = alter_configs_request::AlterableConfig::default()
            .with_name(text("max.message.bytes"))
            .with_value(Some(text(&size)));
        let resource = alter_configs_request::AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(topic.1))
            .with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(wire.call(version, &request).responses[0].error_code, 0);
        expect(
            &mut wire,
            topic,
            "max.message.bytes",
            &size,
            &[FROM_TOPIC, FROM_DEFAULT],
        );
        expect(
            &mut wire,
            topic,
            "cleanup.policy",
            "delete",
            &[FROM_DEFAULT],
        );
    }
}

#[test]
fn a_brokers_value_wins_over_the_cluster_default_and_reaches_its_topics() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let id = broker_id(&mut wire).0.to_string();
    let (node, topic) = ((BROKER, &*id), (TOPIC, "c-inherits"));
    wire.create_topic(topic.1, 1);
    // No other scenario depends on this setting.
    let (key, of_topic) = (
        "log.message.timestamp.after.max.ms",
        "message.timestamp.after.max.ms",
    );
    alter(&mut wire, 1, node, &[(SET, key, Some("3600002"))]);
    alter(&mut wire, 1, CLUSTER, &[(SET, key, Some("3600003"))]);
    let all = [FROM_BROKER, FROM_CLUSTER, FROM_DEFAULT];
    expect(&mut wire, node, key, "3600002", &all);
    expect(&mut wire, topic, of_topic, "3600002", &all);
    expect(&mut wire, CLUSTER, key, "3600003", &[FROM_CLUSTER]);
    alter(&mut wire, 1, node, &[(DELETE, key, None)]);
    expect(&mut wire, topic, of_topic, "3600003", &all[1..]);
    alter(&mut wire, 1, CLUSTER, &[(DELETE, key, None)]);
    expect(&mut wire, node, key, "3600000", &[FROM_DEFAULT]);
}

#[test]
fn a_refused_change_gets_kafkas_code_and_changes_nothing() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let topic = (TOPIC, "c-refused");
    wire.create_topic(topic.1, 1);
    let id = broker_id(&mut wire).0.to_string();
    let (good, size) = ((SET, UNTOUCHED, Some("5")), "message.max.bytes");
    let cases: [(Resource, &[Edit], _); 19] = [
        (
            topic,
            &[good, (SET, "segment.bytes", Some("many"))],
            InvalidConfig,
        ),
        (
            topic,
            &[good, (SET, "no.such.key", Some("1"))],
            InvalidConfig,
        ),
        (
            topic,
            &[good, (APPEND, "segment.bytes", Some("1"))],
            InvalidConfig,
        ),
        (topic, &[good, (SET, "segment.bytes", None)], InvalidRequest),
        (topic, &[good, good], InvalidRequest),
        ((TOPIC, "c-missing"), &[good], UnknownTopicOrPartition),
        (CLUSTER, &[(SET, size, Some("many"))], InvalidRequest),
        (CLUSTER, &[(APPEND, size, Some("1"))], InvalidConfig),
        (CLUSTER, &[(APPEND, "node.id", Some("1"))], InvalidConfig),
        (CLUSTER, &[(SET, "node.id", Some("9"))], InvalidRequest),
        ((BROKER, "99"), &[(SET, size, Some("1"))], InvalidRequest),
        ((99, "x"), &[good], InvalidRequest),
        ((TOPIC, ""), &[good], InvalidRequest),
        ((TOPIC, "a b"), &[good], InvalidTopicException),
        (
            (TOPIC, "c-missing"),
            &[(SET, "no.such.key", Some("1"))],
            InvalidConfig,
        ),
        (
            (GROUP, ""),
            &[(SET, SESSION_TIMEOUT, Some("50000"))],
            InvalidRequest,
        ),
        ((GROUP, "c-refused"), &[good], InvalidConfig),
        (
            (GROUP, "c-refused"),
            &[(SET, SESSION_TIMEOUT, Some("60001"))],
            InvalidConfig,
        ),
        (
            (LOGGERS, &id),
            &[(SET, "no.such.logger", Some("INFO"))],
            InvalidConfig,
        ),
    ];
    for (resource, edits, code) in cases {
        let answer = wire.call(1, &request(resource, edits)).responses.remove(0);
        assert_eq!(answer.error_code, code.code(), "{edits:?}: {answer:?}");
    }
    let mut twice = request(topic, &[good]);
    twice.resources.push(twice.resources[0].clone());
    assert_eq!(
        wire.call(1, &twice).responses[0].error_code,
        InvalidRequest.code()
    );
    expect(
        &mut wire,
        topic,
        UNTOUCHED,
        &i64::MAX.to_string(),
        &[FROM_DEFAULT],
    );
}

#[test]
fn a_default_in_another_unit_is_no_synonym() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let topic = (TOPIC, "c-hours");
    wire.create_configured(topic.1, 1, &[("segment.ms", "9000000")]);
    expect(&mut wire, topic, "segment.ms", "9000000", &[FROM_TOPIC]);
}

#[test]
fn deleting_a_key_that_is_not_set_succeeds_whatever_the_key() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic("c-cleared", 1);
    let keys = [
        "no.such.key",
        "node.id",
        "leader.replication.throttled.rate",
    ];
    for resource in [(TOPIC, "c-cleared"), (GROUP, "c-cleared"), CLUSTER] {
        alter(&mut wire, 1, resource, &keys.map(|key| (DELETE, key, None)));
    }
}

#[test]
fn a_group_has_settings_before_it_exists_and_is_listed_with_the_other_resources() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (group, id) = ((GROUP, "c-listed"), broker_id(&mut wire).0.to_string());
    wire.create_topic("c-listed", 1);
    expect(&mut wire, group, SESSION_TIMEOUT, "45000", &[FROM_DEFAULT]);
    alter(
        &mut wire,
        1,
        group,
        &[(SET, SESSION_TIMEOUT, Some("50000"))],
    );
    expect(&mut wire, group, SESSION_TIMEOUT, "50000", &[FROM_GROUP]);

    assert_eq!(advertised(&mut wire, ApiKey::ListConfigResources), 0..=1);
    let mut list = |version, types: &[i8]| {
        let request = ListConfigResourcesRequest::default().with_resource_types(types.to_vec());
        let response = wire.call(version, &request);
        let ours = response.config_resources.into_iter();
        let ours = ours.filter(|it| ["c-listed", &id].contains(&it.resource_name.as_str()));
        (
            response.error_code,
            Vec::from_iter(ours.map(|it| it.resource_type)),
        )
    };
    eventually("all are listed", || {
        let all = list(1, &[]);
        ensure!(all == (0, vec![GROUP, LOGGERS, BROKER, TOPIC]), "{all:?}");
        Ok(())
    });
    assert_eq!(list(1, &[TOPIC, TOPIC, GROUP]), (0, vec![GROUP, TOPIC]));
    assert_eq!(list(1, &[TOPIC, 3]), (UnsupportedVersion.code(), vec![]));
    assert_eq!(list(0, &[]), (0, vec![]));

    alter(&mut wire, 1, group, &[(DELETE, SESSION_TIMEOUT, None)]);
    expect(&mut wire, group, SESSION_TIMEOUT, "45000", &[FROM_DEFAULT]);
}

#[test]
fn each_described_resource_has_its_own_code_unless_one_is_of_an_unknown_type() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let mut codes = |resources: &[Resource]| {
        let resources = resources.iter().map(|&(kind, name)| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        Vec::from_iter(
            wire.call(4, &request)
                .results
                .iter()
                .map(|it| it.error_code),
        )
    };
    let (invalid, misnamed) = (InvalidRequest.code(), InvalidTopicException.code());
    let resources = [
        CLUSTER,
        CLUSTER,
        (TOPIC, ""),
        (BROKER, "x"),
        (GROUP, ""),
        (LOGGERS, ""),
    ];
    assert_eq!(
        codes(&resources),
        [0, 0, misnamed, invalid, invalid, invalid]
    );
    assert_eq!(codes(&[CLUSTER, (3, "x")]), [invalid; 2]);
}
