use std::collections::BTreeMap;

use anyhow::ensure;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, InitProducerIdRequest, OffsetCommitRequest, OffsetFetchRequest,
};

use super::cleaning;
use crate::protocol::retention::keyed::{HOUR_MS, keyed, now_ms, wait_for_words, words};
use crate::rig::calls::{name, text};
use crate::rig::{Doppel, count, eventually, segment};

const EAGER: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "2000"),
    ("min.cleanable.dirty.ratio", "0"),
];

/// Each key's last word.
fn last_words(words: &[String]) -> BTreeMap<&str, &str> {
    let key_of = |word| str::split(word, [':', '=']).nth(1).unwrap();
    words.iter().map(|word| (key_of(word), &**word)).collect()
}

#[test]
fn both_sides_of_a_mirror_keep_each_last_value_through_kills_and_moves() {
    // The keys take several passes.
    let start =
        || Doppel::start_with(|node| cleaning(node).set("log.cleaner.dedupe.buffer.size", 0));
    let (mut source, mut doppel) = (start(), start());
    source.wire().create_configured("t", 1, &EAGER);
    doppel.mirror("dr", source.address(), "t");
    let (mut rng, mut given) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..count(6, 24) {
        let mut wire = source.wire();
        for _ in 0..30 {
            let batch =
                Vec::from_iter((0..20).map(|_| format!("k{}={}", rng.u8(..100), rng.u32(..))));
            let base = wire.append("t", 0, &keyed(now_ms(), &batch.join(" ")));
            given.extend(
                (base..)
                    .zip(batch)
                    .map(|(offset, word)| format!("{offset}:{word}")),
            );
        }
        let node = [&mut source, &mut doppel]
            .into_iter()
            .nth(round % 2)
            .unwrap();
        node.cli(&format!("placement move t-0 --shard {}", round % 3))
            .succeeds();
        node.kill().unwrap();
        node.restart().unwrap();
        // A pass takes about 50 records, so a longer backlog would outlast the wait.
        if round % 6 < 5 {
            continue;
        }
        doppel.wait_for_end("dr", given.len() as i64);
        for node in [&source, &doppel] {
            let found = eventually("it is compacted", || {
                let found = words(&mut node.wire(), "t")?;
                ensure!(found.len() < 300, "{} records", found.len());
                Ok(found)
            });
            assert_eq!(last_words(&found), last_words(&given));
        }
    }
    doppel.cli("mirror verify dr").succeeds();
    let segments = segment::list(doppel.data_dir(), "t", 0);
    assert!(segments.len() < 30, "{segments:?}");
}

#[test]
fn a_mirror_compacts_ahead_of_its_source_and_still_verifies_and_resumes() {
    let source = Doppel::start_with(|node| node.set("log.cleaner.enable", false));
    let mut doppel = Doppel::start_cleaning();
    let config = [&EAGER[..], &[("segment.ms", "1000")]].concat();
    source.wire().create_configured("t", 1, &config);
    doppel.mirror("dr", source.address(), "t");
    source
        .wire()
        .append("t", 0, &keyed(now_ms() - HOUR_MS, "a=1 b=1 a=2 b"));
    doppel.wait_for_end("dr", 4);
    source.wire().append("t", 0, &keyed(now_ms(), "c=1"));
    wait_for_words(&mut doppel.wire(), "t", "2:a=2 3:b 4:c=1");
    doppel.cli("mirror verify dr").succeeds();
    doppel.kill().unwrap();
    source.wire().append("t", 0, &keyed(now_ms(), "d=1"));
    doppel.restart().unwrap();
    doppel.wait_for_end("dr", 6);
    assert_eq!(words(&mut source.wire(), "t").unwrap().len(), 6);
}

#[test]
fn a_throttled_pass_gives_way_to_a_move_and_to_a_shutdown() {
    let throttled = |node| cleaning(node).set("log.cleaner.io.max.bytes.per.second", 1);
    let mut doppel = Doppel::start_with(throttled);
    let mut wire = doppel.wire();
    wire.create_configured("t", 1, &[&EAGER[..], &[("segment.ms", "1000")]].concat());
    wire.append("t", 0, &keyed(now_ms() - HOUR_MS, "a=1 a=2"));
    wire.append("t", 0, &keyed(now_ms(), "b=1"));
    for shard in 0..3 {
        super::let_retention_run(&doppel, &format!("clock-{shard}"));
        doppel
            .cli(&format!("placement move t-0 --shard {shard}"))
            .succeeds();
    }
    wait_for_words(&mut wire, "t", "0:a=1 1:a=2 2:b=1");
    doppel.terminate().unwrap();
    doppel.set("log.cleaner.io.max.bytes.per.second", "1e9");
    doppel.restart().unwrap();
    wait_for_words(&mut doppel.wire(), "t", "1:a=2 2:b=1");
}

#[test]
fn mirror_states_are_read_back_from_a_compacted_log() {
    let source = crate::mirroring::source_with(&["t"]);
    let mut doppel = Doppel::start_with(|node| {
        let node = cleaning(node).set("mirror.state.topic.num.partitions", 1);
        node.set("log.segment.bytes", 100)
            .set("log.cleaner.min.cleanable.ratio", 0)
    });
    doppel.mirror("dr", source.address(), "t");
    doppel.wait_for_end("dr", 3);
    doppel.cli("mirror stop dr").succeeds();
    eventually("the states are compacted", || {
        let found = words(&mut doppel.wire(), "__mirror_state")?;
        ensure!(found.len() <= 4, "{found:?}");
        Ok(())
    });
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    doppel.wait_for("dr", "it is still stopped", |status| {
        status.state == "STOPPED" && status.failover_offset == Some(3)
    });
}

#[test]
fn a_mirror_that_was_away_for_too_long_reports_what_was_compacted_meanwhile() {
    let (source, mut doppel) = (Doppel::start_cleaning(), Doppel::start());
    let config = [("segment.ms", "1000"), ("delete.retention.ms", "0")];
    source
        .wire()
        .create_configured("t", 1, &[&EAGER[..], &config].concat());
    let write = |hours: i64, words| {
        source
            .wire()
            .append("t", 0, &keyed(now_ms() - hours * HOUR_MS, words))
    };
    doppel.mirror("dr", source.address(), "t");
    write(9, "a=1");
    doppel.wait_for_end("dr", 1);
    doppel.terminate().unwrap();
    write(8, "a b=1");
    write(7, "c=1");
    wait_for_words(&mut source.wire(), "t", "1:a 2:b=1 3:c=1");
    write(6, "d=1");
    wait_for_words(&mut source.wire(), "t", "2:b=1 3:c=1 4:d=1");

    doppel.restart().unwrap();
    let status = doppel.wait_for_end("dr", 5).remove(0);
    assert_eq!(
        status.missed_ranges,
        [serde_json::json!({"from": 1, "to": 5})]
    );
    assert!(doppel.log().unwrap().contains("may have missed tombstones"));
    doppel.cli("mirror verify dr").exits(1);
}

#[test]
fn a_long_absence_is_remembered_across_a_move_and_a_restart_during_the_catch_up() {
    let (source, mut doppel) = (Doppel::start_cleaning(), Doppel::start());
    let config = [("segment.ms", "1000"), ("delete.retention.ms", "3600000")];
    let config = [&[EAGER[0], EAGER[2]][..], &config].concat();
    source.wire().create_configured("t", 1, &config);
    let write = |hours: i64, words: &str| {
        let batch = keyed(now_ms() - hours * HOUR_MS, words);
        source.wire().append("t", 0, &batch)
    };
    doppel.mirror("dr", source.address(), "t");
    write(9, "a=1");
    doppel.wait_for_end("dr", 1);
    // A new run has been away since its last record.
    doppel.cli("mirror stop dr").succeeds();
    for key in 0..8 {
        write(8, &format!("whole{key}={}", "x".repeat(70_000)));
    }
    for (hours, word) in [(8, "b=1"), (8, "b=2"), (7, "c=1")] {
        write(hours, word);
    }
    eventually("the source has dropped offset 9", || {
        ensure!(words(&mut source.wire(), "t")?.len() == 11);
        Ok(())
    });

    let throttle = "mirror alter dr --config throttled.rate=1";
    doppel.cli(throttle).succeeds();
    doppel.cli("mirror start dr").succeeds();
    for shard in [0, 1] {
        let line = format!("placement move t-0 --shard {shard}");
        doppel.cli(&line).succeeds();
    }
    doppel.cli("mirror pause dr").succeeds();
    let status = doppel.describe("dr").remove(0);
    assert!(status.destination_offset < Some(9), "{status:?}");
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let lift = "mirror alter dr --delete-config throttled.rate";
    doppel.cli(lift).succeeds();
    doppel.cli("mirror resume dr").succeeds();
    let status = doppel.wait_for_end("dr", 12).remove(0);
    let missed = serde_json::json!({"from": 9, "to": 12});
    assert_eq!(status.missed_ranges, [missed]);
}

#[test]
fn the_coordinators_are_read_back_from_compacted_logs() {
    let mut doppel = Doppel::start_with(|node| {
        cleaning(node)
            .set("log.cleaner.min.cleanable.ratio", 0)
            .set("offsets.topic.num.partitions", 1)
            .set("offsets.topic.segment.bytes", 1024)
            .set("transaction.state.log.num.partitions", 1)
            .set("transaction.state.log.segment.bytes", 1024)
    });
    doppel.wire().create_topic("t", 1);
    let commit = |group: &str, offset| {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![partition]);
        OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_topics(vec![topic])
    };
    let init = |id: &str| {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id).into()))
            .with_transaction_timeout_ms(60_000)
    };
    let mut wire = doppel.wire();
    for key_type in [0, 1] {
        let request = FindCoordinatorRequest::default().with_key(text("any"));
        assert_eq!(wire.call(3, &request.with_key_type(key_type)).error_code, 0);
    }
    for (id, number) in std::iter::once(("once", 0)).chain((0..100).map(|n| ("often", n))) {
        let committed = wire.call(8, &commit(id, number));
        assert_eq!(committed.topics[0].partitions[0].error_code, 0);
        assert_eq!(i64::from(wire.call(4, &init(id)).producer_epoch), number);
    }
    for topic in ["__consumer_offsets", "__transaction_state"] {
        eventually(&format!("{topic} is compacted"), || {
            let count = words(&mut wire, topic)?.len();
            ensure!(count < 20, "{count} records");
            Ok(())
        });
    }
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let mut wire = doppel.wire();
    for (id, last) in [("once", 0), ("often", 99)] {
        let request = OffsetFetchRequest::default().with_group_id(text(id).into());
        let offsets = wire.call(7, &request.with_topics(None));
        assert_eq!(offsets.topics[0].partitions[0].committed_offset, last);
        assert_eq!(i64::from(wire.call(4, &init(id)).producer_epoch), last + 1);
    }
}
