//! `reverse` while transactions are under way at the source.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use kafka_protocol::ResponseError::PolicyViolation;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use super::{Running, assert_read_only, takes};
use crate::groups::calls::{committed, coordinating};
use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::rig::{Doppel, PATIENCE, assert_names, eventually};

/// Commits the numbers from `count` on, each to both partitions, until `limit` or a refusal.
fn commit_numbers(cluster: &str, count: &AtomicUsize, limit: usize) {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", cluster)
        .set("transactional.id", "till")
        .set("linger.ms", "0")
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    while count.load(SeqCst) < limit {
        let value = count.load(SeqCst).to_string();
        producer.begin_transaction().unwrap();
        // One after the other, so that the source can close in the middle of a transaction.
        for partition in 0..2 {
            let record = BaseRecord::<(), _>::to("orders").payload(&value);
            // After a refusal this fails, and so does the commit.
            let _ = producer.send(record.partition(partition));
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::from_millis(1));
            }
        }
        match producer.commit_transaction(PATIENCE) {
            Ok(()) => count.fetch_add(1, SeqCst),
            Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {
                return producer.abort_transaction(PATIENCE).unwrap();
            }
            Err(error) => panic!("{error}"),
        };
    }
}

#[test]
fn reverse_under_a_running_transactional_producer_keeps_exactly_what_was_committed() {
    let (a, b) = mirrored_pair(&["orders"]);
    let count = AtomicUsize::new(0);
    for (source, destination) in [(&a, &b), (&b, &a)] {
        let (before, address) = (count.load(SeqCst), source.address());
        thread::scope(|scope| {
            scope.spawn(|| commit_numbers(address, &count, before + 5000));
            eventually("the producer is at work", || {
                ensure!(count.load(SeqCst) >= before + 5);
                Ok(())
            });
            destination.cli("mirror reverse dr").succeeds();
        });
        assert!(count.load(SeqCst) < before + 5000, "it was never refused");
        assert_read_only(source, "orders");
        for status in destination.describe("dr") {
            assert!(status.aborted_transactions.is_empty(), "{status:?}");
        }
    }
    commit_numbers(a.address(), &count, count.load(SeqCst) + 2);

    let numbers = (0..count.load(SeqCst)).map(|number| number.to_string());
    let expected = Vec::from_iter(["a", "b", "c"].map(String::from).into_iter().chain(numbers));
    for (node, partition) in [(&a, 0), (&a, 1), (&b, 0), (&b, 1)] {
        eventually("the last commit has arrived", || {
            let values = node.consume("orders", partition);
            ensure!(values.last() == expected.last(), "{values:?}");
            assert_eq!(values, expected);
            Ok(())
        });
    }
    assert_same_topic(&a, &b, "orders");
}

#[test]
fn reverse_waits_for_open_transactions_and_carries_the_offsets_that_they_commit() {
    let (a, b) = mirrored_pair(&["orders"]);
    coordinating(a.wire());
    let mut writer = a.wire().transactional("writer");
    writer.write(12, "orders", 0, 0).unwrap();
    // This one has nothing but an offset in its transaction.
    let mut reader = a.wire().transactional("reader");
    assert_eq!(reader.commit(5, "billing", "orders", &[1], 2), [Ok(())]);

    let plan = b.cli("mirror reverse dr --dry-run").succeeds();
    assert_names(
        &plan.stdout,
        &["transaction is open", "orders-0", "a new mirror dr"],
    );
    assert!(takes(&a, "orders", "still open"));
    assert_eq!(a.cli("mirror list --json").json::<Vec<Value>>().len(), 0);

    b.cli("mirror reverse dr --no-wait").succeeds();
    let waits_for = |cause: &str| {
        eventually(cause, || {
            let late = b.cli("mirror reverse dr --timeout 1").exits(1);
            ensure!(late.stderr.contains(cause), "{late:?}");
            assert_names(&late.stderr, &["timed out", "--cancel"]);
            Ok(())
        });
    };
    waits_for("a transaction is open at the source: orders-0");
    eventually("`list` shows it", || {
        let listed = b.cli("mirror list").stdout;
        ensure!(listed.contains("closed the source"), "{listed}");
        Ok(())
    });
    assert_names(&b.cli("mirror describe dr").stderr, &["closed the source"]);
    assert_names(
        &a.cli("mirror describe").stderr,
        &["closed these topics here: orders"],
    );
    assert_read_only(&a, "orders");
    assert_read_only(&b, "orders");
    assert_eq!(writer.write(12, "orders", 1, 0), Err(PolicyViolation));
    assert_eq!(writer.commit(5, "billing", "orders", &[0], 3), [Ok(())]);
    writer.end(5, true).unwrap();

    waits_for("billing");
    assert_read_only(&b, "orders");
    let command = Running::start(&b, "mirror reverse dr --json");
    reader.end(5, true).unwrap();
    let answer: Value = command.finish().succeeds().json();
    assert_eq!(answer["step"], "DONE");
    assert_eq!(answer["topics"][0], "orders");
    assert_eq!(
        b.consume("orders", 0),
        ["a", "b", "c", "value", "still open"]
    );
    let positions = committed(&mut coordinating(b.wire()), "billing");
    assert_eq!(positions, [(0, 3), (1, 2)]);

    // Once the way back has begun, the first swap is no longer something that holds.
    let mut writer = b.wire().transactional("writer");
    writer.write(12, "orders", 1, 0).unwrap();
    close(&b, &a);
    b.cli("mirror reverse dr")
        .refuses(&["other cluster has closed", "--cancel"]);
}

/// A pair whose `reverse` is stuck, with the source closed.
fn stuck_pair() -> (Doppel, Doppel) {
    let (a, b) = mirrored_pair(&["orders"]);
    let mut writer = a.wire().transactional("writer");
    writer.write(12, "orders", 1, 0).unwrap();
    close(&a, &b);
    (a, b)
}

fn close(source: &Doppel, destination: &Doppel) {
    destination.cli("mirror reverse dr --no-wait").succeeds();
    eventually("the source has closed", || {
        ensure!(!takes(source, "orders", "in time"));
        Ok(())
    });
}

#[test]
fn a_reverse_that_cannot_finish_is_cancelled_or_reclaimed_at_the_source() {
    let (mut a, mut b) = stuck_pair();
    let check = b.cli("mirror check dr").exits(1);
    assert_names(&check.stdout, &["`reverse` has closed", "orders"]);
    b.cli("mirror reverse dr --topics orders")
        .refuses(&["other --topics", "--cancel"]);
    b.cli("mirror reverse dr --cancel --topics orders").exits(2);

    // The cancellation holds here even while the source cannot be told.
    a.kill().unwrap();
    b.cli("mirror reverse dr --cancel").refuses(&["reclaim"]);
    a.restart().unwrap();
    assert_read_only(&a, "orders");
    for _ in 0..2 {
        b.cli("mirror reverse dr --cancel").succeeds();
    }
    assert!(takes(&a, "orders", "after the cancellation"));
    eventually("the mirror goes on", || {
        ensure!(b.consume("orders", 0) == a.consume("orders", 0));
        Ok(())
    });
    assert_read_only(&b, "orders");

    close(&a, &b);
    b.kill().unwrap();
    a.cli("mirror reclaim --topics order")
        .refuses(&["no topic"]);
    for _ in 0..2 {
        a.cli("mirror reclaim --topics orders").succeeds();
    }
    assert!(takes(&a, "orders", "reclaimed"));
    b.restart().unwrap();
    assert_read_only(&b, "orders");
}

#[test]
fn a_failover_that_overtakes_the_drain_is_not_passed_off_as_a_reverse() {
    let (a, b) = stuck_pair();
    b.cli("mirror stop dr").succeeds();
    b.cli("mirror reverse dr")
        .refuses(&["orders-", "before it had drained", "mirror start"]);
    let cancelled = b.cli("mirror reverse dr --cancel").exits(1);
    assert_names(&cancelled.stderr, &["writable here already"]);
    assert_read_only(&a, "orders");
    assert!(takes(&b, "orders", "local"));
}
