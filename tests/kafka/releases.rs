//! Sources older and newer than the main release.

use doppel_harness::kafka::{Kafka, Release};
use serde_json::json;

use crate::byte_for_byte::mirror_fixture;
use crate::failover::fail_over;
use crate::peer::{Isolation, Java, assert_mirrored, fixture, records};

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn kafka_2_1_is_mirrored_though_it_has_no_topic_ids() {
    mirror_restart_and_fail_over(Release::OLDEST);
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn kafka_3_is_mirrored() {
    mirror_restart_and_fail_over(Release::LAST_OF_3);
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn the_newest_kafka_is_mirrored() {
    mirror_restart_and_fail_over(Release::NEWEST);
}

fn mirror_restart_and_fail_over(release: Release) {
    let mut kafka = Kafka::builder(release).start().unwrap();
    let (java, source) = (Java::start(), kafka.bootstrap());
    fixture::load(&java, &source);
    let source_id = java.logs(&source, fixture::HUGE).topic_id;
    assert_eq!(source_id.is_none(), release == Release::OLDEST);

    let mut doppel = mirror_fixture(&java, &source);
    doppel.cli("mirror verify dr").succeeds();
    let [there, here] = [&source, doppel.address()]
        .map(|at| java.consume(at, fixture::TRANSACTIONS, Isolation::Committed));
    assert!(there == here, "read_committed consumers disagree");
    let local_id = java.logs(doppel.address(), fixture::HUGE).topic_id;

    let write_and_compare = |doppel: &_| {
        let producer = java.producer(&source, json!({"compression.type": "zstd"}));
        producer.send(fixture::HUGE, &records(0, "later", 10, 100));
        let copy = assert_mirrored(&java, &source, doppel, fixture::HUGE);
        assert_eq!(copy.topic_id, local_id);
    };
    kafka.kill(1).unwrap();
    kafka.restart(1).unwrap();
    write_and_compare(&doppel);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    write_and_compare(&doppel);
    doppel.wait_for("dr", "all is well", |p| {
        p.state == "MIRRORING" && p.lag == Some(0)
    });
    drop(doppel);

    fail_over(&java, &mut kafka);
}
