//! A pause and a resync, with Kafka as the source.

use serde_json::json;

use crate::peer::{Isolation, Java, assert_mirrored, fixture, records, shared};
use crate::rig::Doppel;

#[test]
fn the_copy_is_exact_after_elections_during_a_pause_and_after_a_resync() {
    const TOPIC: &str = "paused";
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, TOPIC, 1, json!({}));
    let producer = java.producer(&source, json!({}));
    producer.send(TOPIC, &records(0, "before", 5, 0));
    let doppel = Doppel::start();
    let topics = [TOPIC, fixture::TRANSACTIONS, fixture::TRIMMED];
    doppel.mirror("dr", &source, &topics.join(","));
    let before = assert_mirrored(&java, &source, &doppel, TOPIC);

    doppel.cli("mirror pause dr").succeeds();
    for leader in [1, 2, 3] {
        java.move_leader(&source, (TOPIC, 0), leader);
        producer.send(TOPIC, &records(0, "meanwhile", 5, 0));
    }
    assert_eq!(java.logs(doppel.address(), TOPIC).ends(), before.ends());

    for command in ["resume", "resync"] {
        doppel.cli(&format!("mirror {command} dr")).succeeds();
        for topic in topics {
            assert_mirrored(&java, &source, &doppel, topic);
        }
    }
    let [there, here] = [&source, doppel.address()]
        .map(|at| java.consume(at, fixture::TRANSACTIONS, Isolation::Committed));
    assert!(there == here, "read_committed consumers disagree");
    // A resync begins where the source does, and has missed nothing.
    let statuses = doppel.describe("dr");
    assert!(statuses.iter().all(|p| p.missed_ranges.is_empty()));
}
