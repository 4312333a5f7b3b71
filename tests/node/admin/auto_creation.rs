//! Topics that Metadata creates.

use kafka_protocol::messages::MetadataRequest;

use crate::protocol::admin::switches;
use crate::rig::calls::metadata_request;
use crate::rig::{Doppel, assert_names};

fn creating() -> Doppel {
    Doppel::start_with(|builder| builder.set("auto.create.topics.enable", true))
}

#[test]
fn topics_are_created_on_request_and_never_deleted() {
    let doppel = Doppel::start_with(|builder| {
        let settings = switches::SETTINGS.into_iter();
        settings.fold(builder, |builder, (key, value)| builder.set(key, value))
    });
    switches::topics_are_created_on_request_and_never_deleted(&mut doppel.wire());
}

#[test]
fn a_name_that_a_running_mirror_selects_is_not_created() {
    let (source, doppel) = (creating(), creating());
    source.create_topic("eu-orders", 1);
    doppel.mirror("dr", source.address(), "eu-.*");
    let mut wire = doppel.wire();
    wire.topic("eu-refunds");
    wire.topic("us-orders");
    assert_eq!(wire.topic_names(), ["eu-orders", "us-orders"]);
    assert_names(
        &doppel.log().unwrap(),
        &["'eu-refunds'", "mirror 'dr' selects"],
    );

    doppel.cli("mirror stop dr").succeeds();
    wire.topic("eu-refunds");
    assert_eq!(wire.topic_names(), ["eu-orders", "eu-refunds", "us-orders"]);
}

#[test]
fn neither_a_mirror_nor_the_command_line_creates_a_topic_by_asking() {
    let (source, doppel) = (creating(), creating());
    doppel
        .cli(&format!("mirror create dr --source {}", source.address()))
        .succeeds();
    doppel
        .cli("mirror start dr --topics missing")
        .refuses(&["missing"]);
    for line in [
        "topic describe",
        "topic consume",
        "topic produce",
        "config describe --topic",
    ] {
        source.cli(&format!("{line} missing")).refuses(&["missing"]);
    }
    assert_eq!(source.wire().topic_names(), [""; 0]);
}

#[test]
fn one_request_creates_a_thousand_topics_and_its_repeat_the_rest() {
    let doppel = creating();
    let topics = (0..1001).flat_map(|n| metadata_request(&format!("t{n}")).topics.unwrap());
    let request = MetadataRequest::default().with_topics(Some(topics.collect()));
    let mut wire = doppel.wire();
    for count in [1000, 1001] {
        wire.call(12, &request);
        assert_eq!(wire.topic_names().len(), count);
    }
}

#[test]
fn a_default_replication_factor_that_one_node_cannot_meet_is_named_in_the_log() {
    let doppel = Doppel::start_with(|builder| {
        builder
            .set("auto.create.topics.enable", true)
            .set("default.replication.factor", 3)
    });
    doppel.wire().topic("t");
    assert_eq!(doppel.wire().topic_names(), [""; 0]);
    assert_names(&doppel.log().unwrap(), &["default.replication.factor is 3"]);
}
