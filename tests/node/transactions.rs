//! Transactions and idempotent producers across kills, moves, mirrors and time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use anyhow::ensure;
use doppel_storage::batch::Codec;
use kafka_protocol::ResponseError::*;

use crate::rig::batch::{self, edited};
use crate::rig::calls::text;
use crate::rig::segment::edit_batch;
use crate::rig::{Doppel, count, eventually};

const PARTITIONS: i32 = 6;
/// Produce and EndTxn, without and with an epoch bump for each transaction.
const PROTOCOLS: [(i16, i16); 2] = [(9, 3), (12, 5)];

fn start(settings: &[(&str, &str)]) -> Doppel {
    let doppel = Doppel::start_with(|builder| {
        let builder = builder.set("transaction.state.log.num.partitions", 1);
        settings
            .iter()
            .fold(builder, |builder, (key, value)| builder.set(key, value))
    });
    doppel.wire().create_topic("t", PARTITIONS);
    doppel
}

fn kill_and_restart(doppel: &mut Doppel) {
    doppel.kill().unwrap();
    doppel.restart().unwrap();
}

#[test]
fn a_transaction_goes_on_after_a_kill_at_each_stage() {
    for (produce, end) in PROTOCOLS {
        let mut doppel = start(&[]);
        let mut client = doppel.wire().transactional("id");
        for stage in 0..6 {
            match stage {
                0 => assert_eq!(client.add(3, "t", &[0, 1]), [Ok(()); 2]),
                1 | 2 => client.write(produce, "t", 0, 0).unwrap(),
                3 => client.write(produce, "t", 1, 0).unwrap(),
                _ => {
                    assert_eq!(client.wire.stable("t", 0).0, if stage == 4 { 0 } else { 2 });
                    client.epoch = 0;
                    client.end(end, true).unwrap();
                }
            }
            kill_and_restart(&mut doppel);
            client.wire = doppel.wire();
        }
        assert_eq!(
            [0, 1].map(|it| client.wire.stable("t", it)),
            [(2, vec![]), (2, vec![])]
        );
        assert_eq!(
            client.wire.producers("t", 0).active_producers[0].coordinator_epoch,
            0
        );
    }
}

#[test]
fn a_decided_transaction_waits_for_an_offline_partition_and_is_finished_after_a_kill() {
    let mut doppel = start(&[]);
    let mut client = doppel.wire().transactional("id");
    (0..2).for_each(|it| client.write(12, "t", it, 0).unwrap());
    let damage_or_mend =
        |doppel: &Doppel| edit_batch(doppel.data_dir(), "t", 0, |batch| batch[16] ^= 4);
    doppel.terminate().unwrap();
    damage_or_mend(&doppel);
    doppel.restart().unwrap();
    client.wire = doppel.wire();
    let commit = client.end_request(true);
    assert_eq!(client.wire.call(5, &commit).error_code, 0);
    client.wait_for("PrepareCommit");
    client.epoch += 1;
    assert_eq!(client.write(12, "t", 2, 0), Err(ConcurrentTransactions));

    doppel.kill().unwrap();
    damage_or_mend(&doppel);
    doppel.restart().unwrap();
    client.wire = doppel.wire();
    client.wait_for("CompleteCommit");
    assert_eq!(client.wire.stable("t", 0), (2, vec![]));
    assert_eq!(client.wire.markers("t", 1).last(), Some(&(1, true)));
}

#[test]
fn offsets_stay_pending_across_a_kill_and_a_move() {
    let mut doppel = start(&[("offsets.topic.num.partitions", "1")]);
    let mut client = doppel.wire().transactional("id");
    assert_eq!(client.committed("g", "t"), Ok(-1));
    for (shard, commit) in [(0, true), (1, false)] {
        assert_eq!(client.commit(5, "g", "t", &[0], 7 + shard), [Ok(())]);
        kill_and_restart(&mut doppel);
        doppel
            .cli(&format!(
                "placement move __consumer_offsets-0 --shard {shard}"
            ))
            .succeeds();
        client.wire = doppel.wire();
        assert_eq!(client.committed("g", "t"), Err(UnstableOffsetCommit));
        client.end(5, commit).unwrap();
        kill_and_restart(&mut doppel);
        client.wire = doppel.wire();
        assert_eq!(client.committed("g", "t"), Ok(7));
    }
}

#[test]
fn a_commit_that_is_killed_on_its_way_reaches_every_partition_or_none() {
    let mut doppel = start(&[]);
    for round in 0..count(8, 200) {
        let mut client = doppel.wire().transactional("id");
        let first = client.wire.stable("t", 0).0;
        let firsts = Vec::from_iter((0..PARTITIONS).map(|it| client.wire.stable("t", it).0));
        (0..PARTITIONS).for_each(|it| client.write(12, "t", it, 0).unwrap());
        let (request, mut watcher) = (client.end_request(true), doppel.wire());
        client.wire.send(5, &request);
        // Each look lets the commit get a little further.
        let is_seen = (0..round % 8).any(|_| watcher.stable("t", 0).0 > first);
        kill_and_restart(&mut doppel);

        let mut wire = doppel.wire().transactional("id").wire;
        let committed = Vec::from_iter((0..).zip(firsts).map(|(partition, first)| {
            let (stable, aborted) = wire.stable("t", partition);
            assert_eq!(stable, wire.fetch("t", partition, 0).high_watermark);
            !aborted.contains(&first)
        }));
        assert_eq!(
            committed,
            [is_seen || committed[0]; PARTITIONS as usize],
            "round {round}"
        );
    }
}

#[test]
fn transactions_see_no_error_while_their_coordinator_and_partitions_move() {
    let (doppel, done) = (start(&[]), AtomicBool::new(false));
    let run = |partitions: [i32; 3], (produce, end)| {
        let mut client = doppel.wire().transactional(&format!("id-{end}"));
        let (mut aborted, mut firsts) = (Vec::new(), Vec::new());
        for round in 0.. {
            if end < 5 {
                eventually("the last has ended", || {
                    Ok(client.add(3, "t", &partitions)[0]?)
                });
            }
            for partition in partitions {
                client
                    .write(produce, "t", partition, if end < 5 { round } else { 0 })
                    .unwrap();
            }
            // The coordinator's successor may write the markers again, but never after this.
            let open = client
                .wire
                .producers("t", partitions[0])
                .active_producers
                .remove(0);
            firsts.push(open.current_txn_start_offset);
            client.end(end, round % 2 == 0).unwrap();
            aborted.extend(firsts.last().filter(|_| round % 2 == 1));
            if done.load(SeqCst) {
                break;
            }
        }
        let high_watermark = client.wire.fetch("t", partitions[0], 0).high_watermark;
        assert_eq!(
            client.wire.stable("t", partitions[0]),
            (high_watermark, aborted)
        );
    };
    doppel.wire().transactional("first");
    thread::scope(|scope| {
        scope.spawn(|| run([0, 1, 2], PROTOCOLS[0]));
        scope.spawn(|| run([3, 4, 5], PROTOCOLS[1]));
        let mover = scope.spawn(|| {
            for round in 0..count(30, 600) {
                let moved = [
                    "__transaction_state-0",
                    "t-0 t-3 __transaction_state-0",
                    "t-1 t-3 t-4",
                ][round % 3];
                doppel
                    .cli(&format!("placement move {moved} --shard {}", round / 2 % 3))
                    .succeeds();
            }
        });
        let moved = mover.join();
        done.store(true, SeqCst);
        moved.unwrap();
    });
}

#[test]
fn a_mirrored_topic_gets_no_marker_and_a_failover_ends_the_sources_transaction() {
    let (source, doppel) = (start(&[]), Doppel::start());
    let mut theirs = source.wire().transactional("id");
    (0..PARTITIONS).for_each(|it| theirs.write(12, "t", it, 0).unwrap());
    doppel.mirror("m", source.address(), "t");
    doppel.wait_for_end("m", 1);

    let mut ours = doppel.wire().transactional("id");
    assert_eq!(ours.add(3, "t", &[0]), [Ok(())]);
    assert_eq!(ours.write(9, "t", 0, 0), Err(PolicyViolation));
    ours.end(3, false).unwrap();
    assert_eq!(ours.wire.log("t", 0).len(), 1);

    doppel.cli("mirror stop m").succeeds();
    theirs.wire = doppel.wire();
    assert_eq!(theirs.write(12, "t", 0, 1), Err(InvalidProducerIdMapping));
    ours.write(12, "t", 0, 0).unwrap();
    ours.end(5, true).unwrap();
    assert_eq!(ours.wire.stable("t", 0), (5, vec![0]));
}

#[test]
fn idle_ids_and_producers_expire_but_not_with_a_transaction_open() {
    let mut doppel = start(&[]);
    let [mut idle, mut open] = ["idle", "open"].map(|id| doppel.wire().transactional(id));
    open.write(12, "t", 0, 0).unwrap();
    let stamp = idle.wire.new_producer();
    idle.wire.append("t", 0, &batch::stamped(stamp, &["old"]));
    doppel.set("transactional.id.expiration.ms", 1);
    doppel.set(
        "transaction.remove.expired.transaction.cleanup.interval.ms",
        1,
    );
    doppel.set("producer.id.expiration.check.interval.ms", 1);
    kill_and_restart(&mut doppel);
    (idle.wire, open.wire) = (doppel.wire(), doppel.wire());
    eventually("both have expired", || {
        ensure!(idle.describe().error_code == TransactionalIdNotFound.code());
        ensure!(idle.wire.producers("t", 0).active_producers.len() == 1);
        Ok(())
    });
    open.wait_for("Ongoing");
    assert_eq!(open.wire.stable("t", 0).0, 0);
    assert_eq!(
        idle.wire.append("t", 0, &batch::stamped(stamp, &["old"])),
        2
    );
}

#[test]
fn without_verification_an_older_client_can_leave_a_transaction_hanging() {
    let doppel = start(&[("transaction.partition.verification.enable", "false")]);
    let mut client = doppel.wire().transactional("id");
    client.write(9, "t", 0, 0).unwrap();
    client.wait_for("Empty");
    assert_eq!(client.wire.stable("t", 0).0, 0);
}

#[test]
fn a_batch_that_decompresses_past_the_limit_is_refused() {
    let mut doppel = start(&[]);
    let frame = Codec::Zstd.compress_at(vec![0; 1 << 20], None);
    let bomb = edited(batch::plain(&["a"]), |batch| {
        batch.splice(61.., frame.repeat(257));
        batch[22] |= Codec::Zstd as u8;
    });
    let refused = doppel.wire().offer("t", 0, &bomb);
    assert_eq!(refused.error_code, MessageTooLarge.code());
    assert!(refused.error_message.unwrap().contains("decompresses"));
    doppel.check_running().unwrap();
}

#[test]
fn a_node_full_of_transactional_ids_still_runs_their_transactions() {
    let doppel = start(&[
        ("transaction.state.log.num.partitions", "5"),
        ("transaction.coordinator.memory.bytes", "1048576"),
    ]);
    let [mut running, mut flood] = ["running", "flood"].map(|id| doppel.wire().transactional(id));
    let mut offer = |number: usize| {
        flood.id = text(&format!("{number:030000}")).into();
        flood.init(2)
    };
    // Each counts 30,256 bytes, so thirty fit in seven eighths.
    assert!((0..30).all(|number| offer(number).is_ok()));
    assert_eq!(offer(30), Err(PolicyViolation));
    (0..PARTITIONS).for_each(|it| running.write(12, "t", it, 0).unwrap());
    running.end(5, true).unwrap();
}
