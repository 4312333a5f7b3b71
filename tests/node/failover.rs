//! `mirror stop`. tests/kafka has the cases with an open transaction.

use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::rig::batch;
use crate::rig::{Doppel, count};

#[test]
fn stop_makes_the_topic_writable_with_the_source_dead_and_can_be_repeated() {
    let (mut source, mut doppel) = mirrored_pair(&["orders"]);
    let source_epoch = source.wire().topic("orders").partitions[0].leader_epoch;
    source.kill().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    doppel.produce("orders", 0, &["local"]);
    let log = doppel.wire().log("orders", 0);
    assert!(
        log[1..]
            .iter()
            .all(|batch| batch.leader_epoch() >= source_epoch + 1000)
    );
    let last_epoch = log.last().unwrap().leader_epoch();
    assert!(doppel.wire().topic("orders").partitions[0].leader_epoch >= last_epoch);

    doppel.cli("mirror stop dr").succeeds();
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    assert_eq!(doppel.wire().log("orders", 0), log);
    for p in doppel.describe("dr") {
        assert_eq!(
            (p.state.as_str(), p.failover_offset, p.lag),
            ("STOPPED", Some(3), None)
        );
    }
    doppel.produce("orders", 0, &["later"]);
    assert_eq!(
        doppel.consume("orders", 0),
        ["a", "b", "c", "local", "later"]
    );
}

#[test]
fn stopping_one_topic_leaves_the_other_mirroring_and_read_only() {
    let (source, doppel) = mirrored_pair(&["moved", "staying"]);
    doppel.cli("mirror stop dr --topics moved").succeeds();
    for topic in ["moved", "staying"] {
        source
            .wire()
            .append_to_all(topic, 2, &batch::plain(&["too late"]));
    }
    doppel.wait_for("dr", "the other topic goes on", |p| {
        p.topic == "moved" || p.destination_offset == Some(4)
    });
    assert_same_topic(&source, &doppel, "staying");
    let refusal = doppel.wire().offer("staying", 0, &batch::plain(&["local"]));
    assert_eq!(refusal.error_code, ResponseError::PolicyViolation.code());
    doppel.produce("moved", 0, &["local"]);
    assert_eq!(doppel.consume("moved", 0), ["a", "b", "c", "local"]);
}

#[test]
fn stop_forgets_the_sources_producers() {
    let (source, doppel) = mirrored_pair(&["orders"]);
    let stamp = source.wire().new_producer();
    let first = batch::stamped(stamp, &["sequence 0"]);
    source.wire().append_to_all("orders", 2, &first);
    doppel.wait_for_end("dr", 4);
    doppel.cli("mirror stop dr").succeeds();

    assert_ne!(doppel.wire().new_producer().producer_id, stamp.producer_id);
    // With the old state kept, this would pass for a repeat of offset 3 and be dropped.
    assert!(doppel.wire().append("orders", 0, &first) > 3);
}

#[test]
fn a_stop_that_kill_9_interrupts_finishes_by_itself() {
    const PARTITIONS: i32 = 24;
    let source = Doppel::start();
    let mut wire = source.wire();
    wire.create_topic("busy", PARTITIONS);
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..count(6, 25) {
        let mut doppel = Doppel::start();
        doppel.mirror("dr", source.address(), "busy");
        wire.append_to_all("busy", PARTITIONS, &batch::plain(&["just before"]));
        doppel.cli("mirror stop dr --no-wait").succeeds();
        // The first round kills at once; the later ones give it longer and longer.
        sleep(Duration::from_micros(rng.u64(..=4000 * round as u64)));
        let seen = if round % 2 == 1 {
            doppel.describe("dr")
        } else {
            Vec::new()
        };
        doppel.kill().unwrap();
        wire.append_to_all("busy", PARTITIONS, &batch::plain(&["just after"]));
        doppel.restart().unwrap();

        let stopped = doppel.wait_for("dr", "all have stopped", |p| p.state == "STOPPED");
        assert_eq!(stopped.len(), PARTITIONS as usize);
        for (early, late) in seen.iter().zip(&stopped) {
            let kept = early
                .failover_offset
                .is_none_or(|it| Some(it) == late.failover_offset);
            assert!(kept, "round {round}: {early:#?} became {late:#?}");
        }
        for status in stopped {
            // Each batch holds one record, so an offset is also a batch's index.
            let cut = status.failover_offset.unwrap() as usize;
            let log = doppel.wire().log("busy", status.partition);
            assert_eq!(
                log[..cut],
                wire.log("busy", status.partition)[..cut],
                "round {round}"
            );
            let added = &log[cut..];
            assert!(
                !added.is_empty() && added.iter().all(|b| b.is_control()),
                "{added:?}"
            );
        }
        doppel
            .wire()
            .append_to_all("busy", PARTITIONS, &batch::plain(&["local"]));
    }
}
