//! A mirror removes only what its source has.

use kafka_protocol::ResponseError;

use super::{let_retention_run, segments_before, wait_for_removal};
use crate::protocol::retention::keyed::{
    HOUR_MS, delete_before, keyed, now_ms, range, wait_for_range, wait_for_words,
};
use crate::rig::Doppel;

/// The source's topic `t` has three segments of one record, all past their retention, and the source
/// never checks that.
fn overdue_pair() -> (Doppel, Doppel) {
    let (source, doppel) = (Doppel::start(), Doppel::start_cleaning());
    let config = [("segment.ms", "1000"), ("retention.ms", "1000")];
    source.wire().create_configured("t", 1, &config);
    doppel.mirror("dr", source.address(), "t");
    for (end, hours) in [(1, 9), (2, 8), (3, 7)] {
        let batch = keyed(now_ms() - hours * HOUR_MS, "a=1");
        source.wire().append("t", 0, &batch);
        doppel.wait_for_end("dr", end);
    }
    (source, doppel)
}

#[test]
fn a_mirror_keeps_what_the_source_has_until_the_failover() {
    let (_source, doppel) = overdue_pair();
    let_retention_run(&doppel, "local");
    let refused = (ResponseError::PolicyViolation.code(), -1);
    assert_eq!(delete_before(&mut doppel.wire(), "t", 1), refused);
    wait_for_words(&mut doppel.wire(), "t", "0:a=1 1:a=1 2:a=1");
    doppel.cli("mirror stop dr").succeeds();
    wait_for_words(&mut doppel.wire(), "t", "");
}

#[test]
fn an_idle_mirror_follows_the_sources_start_and_goes_on_from_an_empty_log() {
    let (source, mut doppel) = overdue_pair();
    delete_before(&mut source.wire(), "t", 2);
    wait_for_range(&mut doppel.wire(), "t", (2, 3));
    wait_for_removal(&doppel, 2);

    doppel.kill().unwrap();
    delete_before(&mut source.wire(), "t", 3);
    doppel.restart().unwrap();
    wait_for_removal(&doppel, 3);
    doppel.kill().unwrap();
    source.wire().append("t", 0, &keyed(now_ms(), "b=2"));
    doppel.restart().unwrap();
    wait_for_words(&mut doppel.wire(), "t", "3:b=2");
    assert!(doppel.describe("dr")[0].missed_ranges.is_empty());
    doppel.cli("mirror verify dr").succeeds();
}

#[test]
fn the_delete_delay_holds_back_a_moved_start_and_the_files_of_an_overtaken_log() {
    let (source, mut doppel) = overdue_pair();
    let delay = |doppel: &Doppel, ms: i64| {
        let line = format!("config set --topic t mirror.delete.delay.ms={ms}");
        doppel.cli(&line).succeeds();
    };
    delay(&doppel, HOUR_MS);
    delete_before(&mut source.wire(), "t", 2);
    source.wire().append("t", 0, &keyed(now_ms(), "b=2"));
    doppel.wait_for_end("dr", 4);
    assert_eq!(range(&mut doppel.wire(), "t"), (0, 4));

    doppel.kill().unwrap();
    source.wire().append("t", 0, &keyed(now_ms(), "c=3 d=4"));
    delete_before(&mut source.wire(), "t", 5);
    doppel.restart().unwrap();
    wait_for_range(&mut doppel.wire(), "t", (5, 6));
    let_retention_run(&doppel, "local");
    // The new segment begins with the batch at 4, and gets its file at the next checkpoint.
    assert_eq!(segments_before(&doppel, 4), 4);
    doppel.cli("mirror stop dr").succeeds();
    let_retention_run(&doppel, "after-the-failover");
    assert_eq!(segments_before(&doppel, 4), 4);
    delay(&doppel, 1);
    wait_for_removal(&doppel, 4);
}
