//! `check` against Kafka's authorizer.

use anyhow::ensure;
use doppel_harness::kafka::{Kafka, Release};
use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;

use crate::rig::calls::text;
use crate::rig::{Doppel, Wire, eventually};

const TOPIC: i8 = 2;
const CLUSTER: i8 = 4;
const LITERAL: i8 = 3;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const ALL: i8 = 2;
const READ: i8 = 3;
const DESCRIBE: i8 = 8;
const DESCRIBE_CONFIGS: i8 = 10;

#[test]
fn check_names_each_permission_that_kafka_denies() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let kafka = Kafka::builder(Release::MAIN)
        .set("authorizer.class.name", authorizer)
        .set("allow.everyone.if.no.acl.found", true)
        .start()
        .unwrap();
    let (mut wire, doppel) = (Wire::connect(&kafka.bootstrap()), Doppel::start());
    for topic in ["hidden", "opaque", "open", "unreadable"] {
        wire.create_topic(topic, 2);
    }
    doppel
        .cli(&format!("mirror create dr --source {}", kafka.bootstrap()))
        .succeeds();
    let line = "dr --topics hidden,opaque,open,unreadable";
    assert_eq!(doppel.check(line).verdicts("permissions"), ["ok"]);

    let denials = [
        (TOPIC, "hidden", DESCRIBE),
        (TOPIC, "opaque", DESCRIBE_CONFIGS),
        (TOPIC, "unreadable", READ),
        (CLUSTER, "kafka-cluster", DESCRIBE),
    ];
    let creations = denials.into_iter().flat_map(|(kind, name, denied)| {
        [(ALLOW, ALL), (DENY, denied)].map(|(permission, operation)| {
            AclCreation::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_resource_pattern_type(LITERAL)
                .with_principal(text("User:ANONYMOUS"))
                .with_host(text("*"))
                .with_operation(operation)
                .with_permission_type(permission)
        })
    });
    let created = wire.call(
        3,
        &CreateAclsRequest::default().with_creations(creations.collect()),
    );
    assert!(
        created.results.iter().all(|it| it.error_code == 0),
        "{created:?}"
    );

    eventually("the broker has all the bindings", || {
        let found = doppel.check(line);
        ensure!(
            found.verdicts("permissions").len() == denials.len(),
            "{found:#?}"
        );
        Ok(())
    });
    let found = doppel.check(line);
    for (words, topic) in [
        ("allow Describe on", "hidden"),
        ("allow DescribeConfigs on", "opaque"),
        ("allow Read on", "unreadable"),
    ] {
        assert_eq!(found.the("permissions", "problem", words).subjects, [topic]);
    }
    found.the("permissions", "warning", "Describe on the cluster");
    assert_eq!(found.verdicts("disk"), ["unknown"]);
}
