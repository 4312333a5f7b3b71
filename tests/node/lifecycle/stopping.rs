//! What `stop` says and does, and the epochs around it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    OffsetFetchRequest, OffsetForLeaderEpochRequest, WriteTxnMarkersRequest,
};
use serde_json::{Value, json};

use super::{assert_read_only, described, leader_epoch, set_position};
use crate::groups::calls::group_id;
use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::rig::calls::name;
use crate::rig::{Doppel, assert_names, batch};

#[test]
fn a_dry_run_names_what_stop_then_aborts_and_changes_nothing() {
    let (mut source, doppel) = mirrored_pair(&["t"]);
    let mut producer = source.wire().transactional("id");
    (0..2).for_each(|partition| producer.write(12, "t", partition, 0).unwrap());
    doppel.wait_for_end("dr", 4);
    doppel.wait_for("dr", "the lag is known", |p| p.lag.is_some());
    let needless = doppel.cli("mirror stop dr --dry-run").succeeds();
    assert_names(&needless.stderr, &["source still answers", "promote"]);
    source.kill().unwrap();
    doppel.wait_for("dr", "the source is missed", |p| p.lag.is_none());
    let (id, epoch) = (producer.producer_id, producer.epoch);
    let open = json!([{"producerId": id, "producerEpoch": epoch, "firstOffset": 3}]);
    assert_eq!(described(&doppel, "dr")["openTransactions"], open);

    let topic = WritableTxnMarkerTopic::default()
        .with_name(name("t"))
        .with_partition_indexes(vec![0]);
    let by_hand = WritableTxnMarker::default()
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
        .with_topics(vec![topic]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![by_hand]);
    let answer = doppel.wire().call(1, &request).markers.remove(0);
    assert_eq!(
        answer.topics[0].partitions[0].error_code,
        PolicyViolation.code()
    );

    let at_risk = format!("another partition: {id}");
    let rehearsed = doppel.cli("mirror stop dr --dry-run").succeeds();
    let parts = [
        "nothing was changed",
        "would abort 2 open",
        "last known lag: 0",
        &at_risk,
    ];
    assert_names(&rehearsed.stdout, &parts);
    assert!(!rehearsed.stderr.contains("promote"), "{rehearsed:#?}");
    let line = "mirror stop dr --topics t --dry-run --json";
    let rehearsed: Value = doppel.cli(line).succeeds().json();
    assert_eq!(rehearsed["producersAtRisk"], json!([id]));
    assert_eq!([&rehearsed["refused"], &rehearsed["cuts"]], [&json!([]); 2]);
    assert_read_only(&doppel, "t");
    assert_eq!(described(&doppel, "dr")["state"], "MIRRORING");

    let stopped = doppel.cli("mirror stop dr").succeeds();
    assert_names(
        &stopped.stdout,
        &["aborted 2 open", "last known lag: 0", " ago", &at_risk],
    );
    let status = described(&doppel, "dr");
    assert_eq!(status["abortedTransactions"], open);
    assert_eq!(status["openTransactions"], json!([]));
}

fn epoch_end(doppel: &Doppel, epoch: i32) -> (i32, i64) {
    let partition = OffsetForLeaderPartition::default()
        .with_current_leader_epoch(-1)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(name("t"))
        .with_partitions(vec![partition]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    let answer = doppel.wire().call(4, &request).topics.remove(0);
    (
        answer.partitions[0].leader_epoch,
        answer.partitions[0].end_offset,
    )
}

#[test]
fn epochs_stay_above_the_sources_along_a_chain_and_a_pulled_back_position_takes_its_batchs() {
    let (_origin, middle) = mirrored_pair(&["t"]);
    let last = Doppel::start();
    last.mirror("dr", middle.address(), "t");
    last.wait_for_end("dr", 3);
    assert_eq!([&middle, &last].map(|it| leader_epoch(it, "t")), [10, 20]);
    // No batch has these epochs, so they are answered with the last one's.
    assert_eq!([0, 7, 20].map(|epoch| epoch_end(&last, epoch)), [(0, 3); 3]);

    middle.cli("mirror stop dr").succeeds();
    middle.wire().append_to_all("t", 2, &batch::plain(&["d"]));
    last.wait_for_end("dr", 5);
    assert_eq!(
        [&middle, &last].map(|it| leader_epoch(it, "t")),
        [1010, 1020]
    );
    assert_eq!(
        [20, 1020].map(|epoch| epoch_end(&last, epoch)),
        [(0, 3), (1010, 5)]
    );

    set_position(&last, "t", 70);
    last.cli("mirror stop dr").succeeds();
    assert_eq!(leader_epoch(&last, "t"), 2020);
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id("g"))
        .with_topics(None);
    let found = last.wire().call(7, &request).topics.remove(0).partitions;
    assert_eq!(
        (found[0].committed_offset, found[0].committed_leader_epoch),
        (5, 1010)
    );
}

#[test]
fn commands_and_moves_between_shards_do_not_get_in_each_others_way() {
    let (source, doppel) = mirrored_pair(&["t"]);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for shard in (0..3).cycle().take_while(|_| !is_over.load(SeqCst)) {
                let line = format!("placement move t-0 --shard {shard}");
                doppel.cli(&line).succeeds();
            }
        });
        let commands = scope.spawn(|| {
            for end in 4..7 {
                for command in ["pause", "resume", "resync"] {
                    doppel.cli(&format!("mirror {command} dr")).succeeds();
                }
                doppel.wait_for_end("dr", end - 1);
                doppel.cli("mirror stop dr").succeeds();
                doppel.cli("mirror delete dr").succeeds();
                source
                    .wire()
                    .append_to_all("t", 2, &batch::plain(&["more"]));
                doppel.mirror("dr", source.address(), "t");
                doppel.wait_for_end("dr", end);
            }
        });
        let outcome = commands.join();
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    assert_same_topic(&source, &doppel, "t");
}

#[test]
fn a_mirrored_reset_record_makes_the_next_cluster_forget_the_producers_too() {
    let (origin, middle) = mirrored_pair(&["t"]);
    let mut last = Doppel::start();
    last.mirror("dr", middle.address(), "t");
    let mut wire = origin.wire();
    let stamp = wire.new_producer();
    wire.append_to_all("t", 2, &batch::stamped(stamp, &["d"]));
    last.wait_for_end("dr", 4);
    let known = |node: &Doppel| node.wire().producers("t", 0).active_producers.len();
    assert_eq!(known(&last), 1);
    middle.cli("mirror stop dr").succeeds();
    last.wait_for_end("dr", 5);
    assert_eq!(known(&last), 0);
    last.restart().unwrap();
    last.wait_for_end("dr", 5);
    assert_eq!(known(&last), 0);
}
