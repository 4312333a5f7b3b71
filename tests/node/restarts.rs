//! What a node keeps across kill -9, a clean shutdown, and a change in its number of shards.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;

use crate::rig::batch::{self, Stamp};
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::{Doppel, Wire, count, eventually, segment};

const SMALL_SEGMENTS: [(&str, &str); 1] = [("segment.bytes", "1048576")];

/// A batch of random bytes, small enough for the journal or large enough to pass it by.
fn random_batch(rng: &mut fastrand::Rng) -> Vec<u8> {
    let most = [20, 500, 5000, 200_000][rng.usize(..4)];
    let mut value = vec![0; rng.usize(..most)];
    rng.fill(&mut value);
    batch::plain(&[value])
}

/// Produces until the connection breaks. Returns what was acknowledged, with its offsets.
fn produce_until_cut_off(
    mut wire: Wire,
    partition: i32,
    seed: u64,
    progress: &AtomicUsize,
) -> Vec<(i64, Vec<u8>)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut acknowledged = Vec::new();
    loop {
        let batch = random_batch(&mut rng);
        let request = produce_request("ledger", [(partition, batch.clone())]);
        let Ok(response) = wire.try_call(PRODUCE_VERSION, &request) else {
            return acknowledged;
        };
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(answer.error_code, 0, "{answer:?}");
        acknowledged.push((answer.base_offset, batch));
        progress.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn acknowledged_records_survive_kill_9() {
    const PARTITIONS: i32 = 4;
    let mut doppel = Doppel::start();
    doppel
        .wire()
        .create_configured("ledger", PARTITIONS, &SMALL_SEGMENTS);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut acknowledged = vec![Vec::new(); PARTITIONS as usize];
    for round in 0..count(6, 30) {
        static PROGRESS: AtomicUsize = AtomicUsize::new(0);
        let goal = PROGRESS.load(Ordering::Relaxed) + rng.usize(20..150);
        // Two producers for each partition, so that their appends meet in one commit.
        let producers: Vec<_> = (0..2 * PARTITIONS)
            .map(|n| {
                let (wire, partition, seed) = (doppel.wire(), n % PARTITIONS, rng.u64(..));
                let producer = move || produce_until_cut_off(wire, partition, seed, &PROGRESS);
                (partition, thread::spawn(producer))
            })
            .collect();
        eventually("enough is acknowledged", || {
            ensure!(PROGRESS.load(Ordering::Relaxed) >= goal);
            Ok(())
        });
        doppel.kill().unwrap();
        for (partition, producer) in producers {
            acknowledged[partition as usize].extend(producer.join().unwrap());
        }

        doppel.restart().unwrap();
        for (partition, acknowledged) in (0..).zip(&acknowledged) {
            let log = doppel.wire().log("ledger", partition);
            for (offset, sent) in acknowledged {
                let kept = log
                    .get(*offset as usize)
                    .is_some_and(|stored| stored.is(sent));
                assert!(
                    kept,
                    "round {round} lost offset {offset} of partition {partition}"
                );
            }
        }
    }
}

#[test]
fn a_repeated_batch_is_recognised_after_kill_9_and_after_a_clean_shutdown() {
    let mut doppel = Doppel::start();
    doppel.wire().create_topic("once", 1);
    let stamp = doppel.wire().new_producer();
    let nth = |sequence| batch::stamped(Stamp { sequence, ..stamp }, &["value"]);
    let mut ids = vec![stamp.producer_id];
    for sequence in 0..4 {
        assert_eq!(
            doppel.wire().append("once", 0, &nth(sequence)),
            i64::from(sequence)
        );
        match sequence % 2 {
            0 => doppel.kill().unwrap(),
            _ => doppel.terminate().unwrap(),
        }
        doppel.restart().unwrap();

        let mut wire = doppel.wire();
        for earlier in 0..=sequence {
            assert_eq!(wire.append("once", 0, &nth(earlier)), i64::from(earlier));
        }
        let gap = wire.offer("once", 0, &nth(sequence + 2));
        assert_eq!(
            gap.error_code,
            ResponseError::OutOfOrderSequenceNumber.code()
        );
        let id = wire.new_producer().producer_id;
        assert!(!ids.contains(&id), "producer ID {id} was granted twice");
        ids.push(id);
    }
    assert_eq!(doppel.wire().log("once", 0).len(), 4);
}

#[test]
fn a_node_restarts_with_another_number_of_shards() {
    const PARTITIONS: i32 = 12;
    let mut doppel = Doppel::start();
    doppel.wire().create_topic("moved", PARTITIONS);
    let mut rng = fastrand::Rng::with_seed(2);
    let mut sent = Vec::new();
    for shards in [1, 4, 2] {
        for _ in 0..4 {
            sent.push(random_batch(&mut rng));
            doppel
                .wire()
                .append_to_all("moved", PARTITIONS, sent.last().unwrap());
        }
        // After a kill, the last small append is only in the journals of the old shards.
        sent.push(batch::plain(&["small"]));
        doppel
            .wire()
            .append_to_all("moved", PARTITIONS, sent.last().unwrap());
        doppel.kill().unwrap();
        doppel.set("shards", shards);
        doppel.restart().unwrap();
        for partition in 0..PARTITIONS {
            let log = doppel.wire().log("moved", partition);
            assert_eq!(
                log.len(),
                sent.len(),
                "partition {partition} on {shards} shards"
            );
            assert!(log.iter().zip(&sent).all(|(stored, sent)| stored.is(sent)));
        }
    }
}

#[test]
fn sigterm_and_sigint_leave_the_ids_and_every_batch_in_place() {
    let mut doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_configured("kept", 1, &SMALL_SEGMENTS);
    for _ in 0..12 {
        wire.append("kept", 0, &batch::plain(&[vec![7; 300_000]]));
        wire.append("kept", 0, &batch::plain(&["small"]));
    }
    let state = |mut wire: Wire| {
        let cluster_id = wire.call(12, &MetadataRequest::default()).cluster_id;
        (cluster_id, wire.topic("kept").topic_id, wire.log("kept", 0))
    };
    let before = state(doppel.wire());

    // `wire` is still open: an idle client must not hold the shutdown up.
    doppel.terminate().unwrap();
    let mut files = segment::list(doppel.data_dir(), "kept", 0);
    let active = std::fs::read(files.pop().unwrap()).unwrap();
    assert!(files.len() >= 3, "{files:?}");
    let mut on_disk: Vec<u8> = files
        .iter()
        .flat_map(|f| std::fs::read(f).unwrap())
        .collect();
    on_disk.extend(active);
    let fetched: Vec<u8> = before.2.iter().flat_map(|batch| batch.0.to_vec()).collect();
    assert!(
        on_disk.starts_with(&fetched),
        "the segments are not the batches end to end"
    );

    doppel.restart().unwrap();
    assert_eq!(state(doppel.wire()), before);
    doppel.interrupt().unwrap();
    doppel.restart().unwrap();
    assert_eq!(state(doppel.wire()), before);
}
