//! `mirror stop` after a disaster.

use std::thread::sleep;
use std::time::Duration;

use doppel_harness::kafka::{Kafka, Release};
use serde_json::json;

use crate::peer::{Batch, Isolation, Java, Record, assert_mirrored, shared};
use crate::rig::{Doppel, count};

#[test]
fn stop_aborts_an_open_transaction_with_the_source_dead_and_clients_carry_on() {
    let mut kafka = Kafka::builder(Release::MAIN).start().unwrap();
    fail_over(&Java::start(), &mut kafka);
}

/// Leaves the cluster's only broker dead.
pub fn fail_over(java: &Java, kafka: &mut Kafka) {
    let source = kafka.bootstrap();
    java.create_topic(&source, "orders", 2, json!({}));
    let both = |value: &str| [0, 1].map(|partition| Record::new(partition, value));
    let config = json!({"transactional.id": "till", "transaction.timeout.ms": 900_000});
    let transactional = java.producer(&source, config);
    transactional
        .transact("orders", &both("committed"), "commit")
        .unwrap();
    transactional.step("begin").unwrap();
    transactional.send("orders", &both("open"));
    java.producer(&source, json!({}))
        .send("orders", &both("behind"));

    let mut doppel = Doppel::start();
    doppel.mirror("dr", &source, "orders");
    let mirrored = assert_mirrored(java, &source, &doppel, "orders");
    let address = doppel.address().to_owned();
    let visible = || java.values(&address, "orders", Isolation::Committed);
    assert_eq!(
        visible(),
        ["committed"; 2],
        "the open transaction holds readers back"
    );

    kafka.kill(1).unwrap();
    doppel.cli("mirror stop dr").succeeds();
    java.producer(&address, json!({}))
        .send("orders", &both("after"));

    for crash in [false, true] {
        if crash {
            doppel.kill().unwrap();
            doppel.restart().unwrap();
        }
        assert_eq!(visible(), ["committed", "behind", "after"].repeat(2));
        let everything = java.values(&address, "orders", Isolation::Uncommitted);
        assert_eq!(
            everything,
            ["committed", "open", "behind", "after"].repeat(2)
        );
        #[cfg(feature = "kcat-tests")]
        {
            let lines = crate::kcat::consume(&address, "orders", Isolation::Committed);
            let values: Vec<_> = lines.iter().filter_map(|l| l.rsplit(' ').next()).collect();
            assert_eq!(values, visible());
        }

        let logs = java.logs(&address, "orders").partitions;
        let statuses = doppel.describe("dr");
        assert_eq!(statuses.len(), 2);
        for ((log, before), status) in logs.iter().zip(&mirrored.partitions).zip(statuses) {
            let (kept, added) = log.batches.split_at(before.batches.len());
            assert_eq!(kept, before.batches);
            let open = kept.iter().rfind(|batch| batch.transactional).unwrap();
            let kinds: Vec<_> = added.iter().map(|batch| batch.control_type).collect();
            assert_eq!(kinds, [Batch::ABORT, Batch::PRODUCER_RESET, None]);
            assert_eq!(added[0].producer_id, open.producer_id);
            assert!(
                added
                    .iter()
                    .all(|b| b.valid_crc && b.leader_epoch >= open.leader_epoch + 1000)
            );

            assert_eq!(status.state, "STOPPED");
            assert_eq!(status.failover_offset, Some(before.end));
            let [aborted] = &status.aborted_transactions[..] else {
                panic!("{status:#?}");
            };
            assert_eq!(aborted["producerId"], open.producer_id);
            assert_eq!(aborted["firstOffset"], open.base_offset);
        }
    }
}

#[test]
fn a_stop_that_kill_9_interrupts_still_aborts_the_open_transaction_once() {
    const TOPIC: &str = "interrupted";
    const PARTITIONS: usize = 9;
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, TOPIC, PARTITIONS, json!({}));
    let everywhere = |value: &str| Vec::from_iter((0..PARTITIONS).map(|p| Record::new(p, value)));
    let config = json!({"transactional.id": TOPIC, "transaction.timeout.ms": 900_000});
    let transactional = java.producer(&source, config);
    transactional.step("begin").unwrap();
    transactional.send(TOPIC, &everywhere("open"));
    java.producer(&source, json!({}))
        .send(TOPIC, &everywhere("behind"));

    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..count(4, 20) {
        let mut doppel = Doppel::start();
        doppel.mirror("dr", &source, TOPIC);
        doppel.wait_for_end("dr", 2);
        doppel.cli("mirror stop dr --no-wait").succeeds();
        sleep(Duration::from_micros(rng.u64(..=3000 * round as u64)));
        doppel.kill().unwrap();
        doppel.restart().unwrap();

        // Records that were not synced yet may be gone; the offset says how many stayed.
        let stopped = doppel.wait_for("dr", "all have stopped", |p| p.state == "STOPPED");
        let logs = java.logs(doppel.address(), TOPIC).partitions;
        for (log, status) in logs.iter().zip(&stopped) {
            let aborts = log
                .batches
                .iter()
                .filter(|b| b.control_type == Batch::ABORT)
                .count();
            let expected = usize::from(status.failover_offset.unwrap() > 0);
            assert_eq!(
                (aborts, status.aborted_transactions.len()),
                (expected, expected)
            );
        }
        let whole = stopped
            .iter()
            .filter(|p| p.failover_offset == Some(2))
            .count();
        let visible = java.values(doppel.address(), TOPIC, Isolation::Committed);
        assert_eq!(visible, vec!["behind"; whole], "round {round}");
    }
}
