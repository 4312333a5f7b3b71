//! A source without topic IDs, which can also store records in the formats before v2.

use doppel_harness::kafka::{Kafka, Release};
use kafka_protocol::messages::AlterConfigsRequest;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use serde_json::json;

use crate::peer::{Java, assert_mirrored, records};
use crate::rig::calls::text;
use crate::rig::{Wire, assert_names, eventually};

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn kafka_2_1_with_old_records_and_topics_that_are_created_again() {
    let kafka = Kafka::builder(Release::OLDEST).start().unwrap();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let write = |topic: &str, prefix: &str, count| {
        let producer = java.producer(&source, json!({"enable.idempotence": false}));
        producer.send(topic, &records(0, prefix, count, 0));
    };
    java.create_topic(
        &source,
        "old",
        1,
        json!({"message.format.version": "0.10.2"}),
    );
    write("old", "v1", 3);
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("old"));
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(
        Wire::connect(&source).call(0, &request).responses[0].error_code,
        0
    );
    // Only the new format takes an idempotent producer.
    eventually("the format has changed", || {
        java.producer(&source, json!({}))
            .try_send("old", &records(0, "v2", 2, 0))
    });

    let mut doppel = super::refreshing();
    doppel
        .cli(&format!("mirror create dr --source {source}"))
        .succeeds();
    assert_names(
        &doppel.cli("mirror start dr --topics old").exits(1).stderr,
        &["FAILED", "--from"],
    );
    doppel
        .cli("mirror start dr --topics old --from 3")
        .succeeds();
    doppel.wait_for_end("dr", 5);
    assert_eq!(doppel.consume("old", 0), ["v2-0", "v2-1"]);

    let topics = [("longer", 1), ("narrower", 2)];
    for (topic, partitions) in topics {
        java.create_topic(&source, topic, partitions, json!({}));
        write(topic, "first", 2);
        doppel
            .cli(&format!("mirror start dr --topics {topic}"))
            .succeeds();
        assert_mirrored(&java, &source, &doppel, topic);
    }
    doppel.terminate().unwrap();
    for (topic, _) in topics {
        java.call::<()>("deleteTopic", json!({"cluster": source, "topic": topic}))
            .unwrap();
        eventually("the name is free", || {
            let config = json!({"retention.ms": "12345678"});
            let arguments =
                json!({"cluster": source, "topic": topic, "assignment": [[1]], "config": config});
            java.call::<()>("createTopic", arguments)
        });
    }
    write("longer", "second", 2);
    write("longer", "second", 2);
    doppel.restart().unwrap();
    doppel.wait_for("dr", "both have failed", |p| {
        (p.state == "FAILED") == (p.topic != "old")
    });
    doppel.cli("mirror start dr --topics old").succeeds();
    for (topic, _) in topics {
        assert_eq!(doppel.consume(topic, 0), ["first-0", "first-1"]);
        let retention = &java.topic_config(doppel.address(), topic)["retention.ms"];
        assert_eq!(retention.value.as_deref(), Some("604800000"));
    }
}
