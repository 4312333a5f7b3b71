//! The whole source goes away, and it or a stranger comes back.

use doppel_harness::kafka::{Kafka, Release};
use serde_json::json;

use crate::peer::{Java, assert_mirrored, records};
use crate::rig::Doppel;
use crate::rig::doppel::Status;

fn write(java: &Java, source: &str, count: usize) {
    let batch = [0, 1].map(|p| records(p, "event", count, 50)).concat();
    java.producer(source, json!({})).send("events", &batch);
}

fn mirrored_source(java: &Java) -> (Kafka, Doppel) {
    let kafka = Kafka::builder(Release::MAIN).start().unwrap();
    let source = kafka.bootstrap();
    java.create_topic(&source, "events", 2, json!({}));
    write(java, &source, 20);
    // With so few attempts, an outage that counted as a failure would soon show as FAILED.
    let doppel = Doppel::start_with(|node| node.set("mirror.failed.retry.max.attempts", 2));
    doppel.mirror("dr", &source, "events");
    assert_mirrored(java, &source, &doppel, "events");
    doppel.wait_for("dr", "the lag is 0", |p| p.lag == Some(0));
    (kafka, doppel)
}

#[test]
fn lag_is_unknown_while_the_source_is_down_and_mirroring_resumes_when_it_returns() {
    let java = Java::start();
    let (mut kafka, mut doppel) = mirrored_source(&java);
    let source = kafka.bootstrap();

    kafka.kill(1).unwrap();
    for restart in [false, true] {
        if restart {
            doppel.terminate().unwrap();
            doppel.restart().unwrap();
        }
        for status in doppel.wait_for("dr", "the outage shows", |p| p.error_message.is_some()) {
            assert_eq!(status.state, "MIRRORING", "{status:#?}");
            assert_eq!(
                (status.lag, status.source_offset),
                (None, None),
                "{status:#?}"
            );
            assert_eq!(status.destination_offset, Some(20), "{status:#?}");
            assert_eq!(status.last_known_lag, Some(0), "{status:#?}");
            assert!(status.last_fetch_at.is_some(), "{status:#?}");
        }
        assert_eq!(doppel.consume("events", 0).len(), 20);
    }

    kafka.restart(1).unwrap();
    write(&java, &source, 5);
    assert_eq!(
        assert_mirrored(&java, &source, &doppel, "events").ends(),
        [25, 25]
    );
    doppel.wait_for("dr", "the error has cleared", |p| {
        p.lag == Some(0) && p.error_message.is_none()
    });
}

#[test]
fn another_cluster_at_the_sources_address_is_named_and_never_fetched_from() {
    let java = Java::start();
    let (mut kafka, mut doppel) = mirrored_source(&java);
    let source = kafka.bootstrap();
    let pinned_id = java.describe_cluster(&source).id;
    let before = java.logs(doppel.address(), "events");

    kafka.start_afresh().unwrap();
    // The first driver's clients remember the old cluster.
    let java = Java::start();
    let strangers_id = java.describe_cluster(&source).id;
    assert_ne!(strangers_id, pinned_id);
    java.create_topic(&source, "events", 2, json!({}));
    write(&java, &source, 20);
    write(&java, &source, 20);

    let names_both = |status: &Status| {
        let message = status.error_message.as_deref().unwrap_or_default();
        message.contains(&pinned_id) && message.contains(&strangers_id)
    };
    doppel.wait_for("dr", "both cluster IDs are named", names_both);
    // A restart makes sure of an attempt after the stranger's records were written.
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let partitions = doppel.wait_for("dr", "both are named again", names_both);
    assert!(partitions.iter().all(|p| p.lag.is_none()));
    assert_eq!(java.logs(doppel.address(), "events"), before);
    doppel.cli("mirror stop dr").succeeds();
}
