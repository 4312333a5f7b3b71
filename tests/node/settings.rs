//! `doppel config` and `mirror alter`.

use std::sync::{Arc, Mutex};

use anyhow::ensure;
use doppel_harness::Node;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{ApiKey, IncrementalAlterConfigsRequest};
use serde_json::{Value, json};

use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::calls::text;
use crate::rig::{DOPPEL, Doppel, batch, eventually};

const REPLICAS: &str = "mirror.replication.throttled.replicas";

#[track_caller]
fn setting(doppel: &Doppel, of_and_key: &str) -> Value {
    let shown = doppel.cli(&format!("config describe {of_and_key} --json"));
    shown.succeeds().json::<Vec<Value>>().remove(0)
}

#[test]
fn a_changed_size_limit_holds_at_once_and_after_a_crash() {
    let mut doppel = Doppel::start();
    doppel.wire().create_topic("t", 3);
    let fits = |doppel: &Doppel| {
        let code = doppel
            .wire()
            .offer("t", 0, &batch::plain(&[[0; 500]]))
            .error_code;
        assert!([0, ResponseError::MessageTooLarge.code()].contains(&code));
        code == 0
    };
    for (change, expected) in [
        ("set message.max.bytes=100", false),
        ("set --broker 1 message.max.bytes=1000", true),
        ("set --topic t max.message.bytes=100", false),
        ("unset --topic t max.message.bytes", true),
        ("unset --broker 1 message.max.bytes", false),
    ] {
        doppel.cli(&format!("config {change}")).succeeds();
        assert_eq!(fits(&doppel), expected, "{change}");
    }
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert!(!fits(&doppel));
    assert_eq!(
        setting(&doppel, "--topic t max.message.bytes"),
        json!({"name": "max.message.bytes", "value": "100", "source": "cluster", "readOnly": false})
    );
    assert_eq!(setting(&doppel, "--broker 1 shards")["readOnly"], true);
}

#[test]
fn a_changed_default_reaches_logs_that_are_open() {
    let mut doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_topic("t", 1);
    doppel.cli("config set log.segment.bytes=1000").succeeds();
    for _ in 0..3 {
        wire.append("t", 0, &batch::plain(&[[0; 800]]));
    }
    // Until then, small batches may be only in the journal.
    doppel.terminate().unwrap();
    let third = doppel.data_dir().join("t-0/00000000000000000002.log");
    assert!(third.exists());
}

#[test]
fn appends_to_one_list_at_the_same_time_all_count() {
    let doppel = Doppel::start();
    doppel.wire().create_configured("t", 1, &[(REPLICAS, "")]);
    std::thread::scope(|scope| {
        for partition in 0..12 {
            let mut wire = doppel.wire();
            scope.spawn(move || {
                let append = AlterableConfig::default()
                    .with_name(text(REPLICAS))
                    .with_config_operation(2)
                    .with_value(Some(text(&format!("{partition}:1"))));
                let resource = AlterConfigsResource::default()
                    .with_resource_type(2)
                    .with_resource_name(text("t"))
                    .with_configs(vec![append]);
                let request =
                    IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
                assert_eq!(wire.call(1, &request).responses[0].error_code, 0);
            });
        }
    });
    let list = setting(&doppel, &format!("--topic t {REPLICAS}"));
    assert_eq!(list["value"].as_str().unwrap().split(',').count(), 12);
}

#[test]
fn a_refused_change_names_the_setting_and_the_remedy() {
    let (_source, doppel) = mirrored_pair(&["orders"]);
    let other = Doppel::start();
    let elsewhere = format!(
        "mirror alter dr --config bootstrap.servers={}",
        other.address()
    );
    let cases: [(&str, &[&str]); 13] = [
        ("config set shards=2", &["shards", "restart"]),
        (
            "config set mirror.replication.throttled.rate=0",
            &["from 1"],
        ),
        ("config set --broker 5 log.roll.ms=1", &["no broker 5"]),
        (
            "config set --topic orders segment.ms=1",
            &["segment.ms", "topic.properties.exclude"],
        ),
        (
            "config set --topic __mirror_state segment.ms=1",
            &["node's own"],
        ),
        ("config describe --topic nowhere", &["no such topic"]),
        ("config describe --topic orders nothing", &["nothing"]),
        (
            "mirror alter nope --config throttled.rate=1",
            &["no mirror named"],
        ),
        (
            "mirror alter dr --delete-config throttle.rate",
            &["throttled.rate"],
        ),
        (
            "mirror alter dr --delete-config bootstrap.servers",
            &["needs its source"],
        ),
        (
            "mirror alter dr --config request.timeout.ms=5",
            &["fetch.wait.max.ms"],
        ),
        ("mirror alter dr --config source.cluster.id=x", &["pinned"]),
        (&elsewhere, &["cannot use the source", "cluster"]),
    ];
    for (line, parts) in cases {
        doppel.cli(line).refuses(parts);
    }
    let shown: Value = doppel.cli("mirror alter dr --json").succeeds().json();
    assert_eq!(shown["config"].as_object().unwrap().len(), 1, "{shown}");
}

#[test]
fn a_running_mirror_takes_a_new_client_id_from_a_file() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start());
    let mut wire = source.node.wire();
    wire.create_topic("t", 1);
    doppel.mirror("dr", &source.address, "t");
    let renamed = Arc::new(Mutex::new(Vec::new()));
    let seen = renamed.clone();
    source.tamper(move |frame| {
        if !frame.is_response && frame.bytes[14..].starts_with(b"renamed") {
            seen.lock().unwrap().push(frame.api_key);
        }
        Verdict::Untouched
    });

    let file = doppel.surroundings().join("mirror.properties");
    let alter = format!("mirror alter dr --config-file {}", file.display());
    std::fs::write(&file, "client.id=renamed\nfetch.min.bytes=many").unwrap();
    doppel.cli(&alter).refuses(&["line 2", "fetch.min.bytes"]);
    let alter = format!("{alter} --config fetch.min.bytes=2 --json");
    for changed in [true, false] {
        assert_eq!(
            doppel.cli(&alter).succeeds().json::<Value>()["changed"],
            changed
        );
    }
    eventually("a fetch has the new client ID", || {
        ensure!(renamed.lock().unwrap().contains(&(ApiKey::Fetch as i16)));
        Ok(())
    });
    wire.append("t", 0, &batch::plain(&["a"]));
    doppel.wait_for_end("dr", 1);
}

#[test]
fn a_mirror_follows_its_source_to_a_new_address() {
    let (mut source, doppel) = mirrored_pair(&["orders"]);
    source.terminate().unwrap();
    // A rate needs no source.
    doppel
        .cli("mirror alter dr --config throttled.rate=1000000")
        .succeeds();
    let before = source.address().to_owned();
    let data = source.data_dir().to_owned();
    let moved = Doppel::start_with(|_| Node::builder(DOPPEL, data).set("shards.pin", false));
    assert_ne!(moved.address(), before);
    moved
        .wire()
        .append_to_all("orders", 2, &batch::plain(&["d"]));

    let alter = format!(
        "mirror alter dr --config bootstrap.servers={}",
        moved.address()
    );
    doppel.cli(&alter).succeeds();
    doppel.wait_for_end("dr", 4);
    assert_same_topic(&moved, &doppel, "orders");
}
