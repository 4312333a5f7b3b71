//! Either side dies while producers write.

use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;

use crate::peer::{Batch, Isolation, Java, LATEST, Load, assert_mirrored, fixture, shared};
use crate::rig::{Doppel, count, eventually};

/// Waits until every partition of the topic holds a record that the source does not have yet.
pub fn wait_for_new_records(java: &Java, source: &str, doppel: &Doppel, topic: &str) {
    let ends: Vec<i64> = (0..Load::PARTITIONS)
        .map(|p| {
            java.list_offset(source, (topic, p), LATEST, Isolation::Uncommitted)
                .offset
        })
        .collect();
    doppel.wait_for("dr", "new records arrive", |p| {
        p.topic != topic || p.destination_offset > Some(ends[p.partition as usize])
    });
}

fn assert_all_mirrored(java: &Java, source: &str, doppel: &Doppel, topic: &str) {
    assert_mirrored(java, source, doppel, topic);
    for topic in fixture::TOPICS {
        assert_mirrored(java, source, doppel, topic);
    }
    // The list of aborted transactions is not in the batches. It has to survive as well.
    let [there, here] =
        [source, doppel.address()].map(|at| java.consume(at, topic, Isolation::Committed));
    assert!(there == here, "read_committed consumers disagree");
    let partitions = doppel.wait_for("dr", "all is well", |p| {
        p.state == "MIRRORING" && p.lag == Some(0) && p.error_message.is_none()
    });
    assert!(partitions.iter().all(|p| p.missed_ranges.is_empty()));
}

#[test]
#[ignore = "it needs the shared cluster alone, and cluster/mirroring.rs kills its brokers too"]
fn the_copy_stays_exact_when_a_source_broker_is_killed_under_load() {
    const TOPIC: &str = "broker-dies";
    let mut kafka = shared::cluster_alone();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let load = Load::start(&java, &source, TOPIC);
    let doppel = Doppel::start();
    // The broker that will die comes first in the mirror's list.
    let last_first: Vec<_> = source.rsplit(',').collect();
    let topics = format!("{TOPIC},{}", fixture::PATTERN);
    doppel.mirror("dr", &last_first.join(","), &topics);
    java.move_leader(&source, (TOPIC, 2), 3);
    wait_for_new_records(&java, &source, &doppel, TOPIC);

    kafka.kill(3).unwrap();
    eventually("another broker leads", || {
        let partition = &java.describe_topic(&source, TOPIC)?.partitions[2];
        ensure!(matches!(partition.leader, Some(1 | 2)), "{partition:?}");
        Ok(())
    });
    wait_for_new_records(&java, &source, &doppel, TOPIC);

    kafka.restart(3).unwrap();
    java.move_leader(&source, (TOPIC, 2), 3);
    wait_for_new_records(&java, &source, &doppel, TOPIC);
    load.stop();

    assert_all_mirrored(&java, &source, &doppel, TOPIC);
    let batches = &java.logs(doppel.address(), TOPIC).partitions[2].batches;
    let elections = batches
        .windows(2)
        .filter(|b| b[0].leader_epoch < b[1].leader_epoch);
    assert!(elections.count() >= 2);
}

#[test]
fn the_copy_stays_exact_when_doppel_is_killed_at_random_moments() {
    const TOPIC: &str = "doppel-dies";
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let load = Load::start(&java, &source, TOPIC);
    let mut doppel = Doppel::start();
    doppel
        .cli(&format!("mirror create dr --source {source}"))
        .succeeds();
    let topics = format!("{TOPIC},{}", fixture::PATTERN);
    doppel
        .cli(&format!("mirror start dr --topics {topics} --no-wait"))
        .succeeds();

    let mut rng = fastrand::Rng::with_seed(3);
    let mut within = |ms: u64| sleep(Duration::from_micros(rng.u64(..ms * 1000)));
    for kill in 0..count(6, 50) {
        match kill % 3 {
            // While it aligns and catches up.
            0 => within(200),
            // At the tail. This also keeps the run from passing with nothing fetched in between.
            1 => {
                wait_for_new_records(&java, &source, &doppel, TOPIC);
                within(1200);
            }
            // During recovery.
            _ => {
                doppel.kill().unwrap();
                doppel.launch().unwrap();
                within(150);
            }
        }
        doppel.kill().unwrap();
        doppel.restart().unwrap();
    }
    eventually("the load has aborted a transaction", || {
        let logs = java.try_logs(&source, TOPIC)?;
        ensure!(logs.batches().any(|b| b.control_type == Batch::ABORT));
        Ok(())
    });
    load.stop();

    assert_all_mirrored(&java, &source, &doppel, TOPIC);
    doppel.cli("mirror verify dr").succeeds();
}
