//! `mirror verify`.

use serde_json::{Value, json};

use crate::mirroring::mirrored_pair;
use crate::rig::{Doppel, assert_names, batch, segment};

/// A caught-up pair whose partition 0 has a batch of one record at offset 4321, and more after it.
fn pair_with_a_lone_record() -> (Doppel, Doppel) {
    let (source, doppel) = mirrored_pair(&["orders"]);
    for records in [4318, 1, 10] {
        source
            .wire()
            .append_to_all("orders", 2, &batch::plain(&vec!["value"; records]));
    }
    doppel.wait_for_end("dr", 4332);
    (source, doppel)
}

fn edit_lone_record(node: &mut Doppel, edit: impl FnOnce(&mut [u8])) {
    node.terminate().unwrap();
    segment::edit_batch(node.data_dir(), "orders", 4321, edit);
    node.restart().unwrap();
}

#[track_caller]
fn assert_names_the_lone_record(doppel: &Doppel) {
    assert_names(
        &doppel.cli("mirror verify dr").exits(1).stdout,
        &["orders", "4321"],
    );
    let report: Value = doppel.cli("mirror verify dr --json").exits(1).json();
    assert_eq!(report[0]["difference"]["offset"], 4321, "{report:#}");
    assert_eq!(report[1]["difference"], Value::Null, "{report:#}");
}

#[test]
fn verify_counts_what_it_compared() {
    let (source, doppel) = pair_with_a_lone_record();
    let bytes: usize = source
        .wire()
        .log("orders", 0)
        .iter()
        .map(|batch| batch.0.len())
        .sum();
    let report: Vec<Value> = doppel.cli("mirror verify dr --json").succeeds().json();
    assert_eq!(report.len(), 2);
    for partition in report {
        assert_eq!(partition["compared"], json!({"from": 0, "to": 4332}));
        assert_eq!(
            (&partition["batches"], &partition["bytes"]),
            (&4.into(), &bytes.into())
        );
    }
}

#[test]
fn verify_names_the_offset_of_one_changed_byte() {
    let (_source, mut doppel) = pair_with_a_lone_record();
    edit_lone_record(&mut doppel, segment::flip_value_byte);
    assert_names_the_lone_record(&doppel);
}

#[test]
fn verify_names_a_change_at_the_source_that_the_crc_agrees_with() {
    let (mut source, doppel) = pair_with_a_lone_record();
    edit_lone_record(&mut source, |batch| {
        segment::flip_value_byte(batch);
        segment::seal(batch);
    });
    assert_names_the_lone_record(&doppel);
}

#[test]
fn verify_shows_no_byte_of_a_record() {
    let (_source, mut doppel) = pair_with_a_lone_record();
    edit_lone_record(&mut doppel, segment::flip_value_byte);
    let outcome = doppel.cli("mirror verify dr").exits(1);
    let shown = outcome.stdout + &outcome.stderr;
    assert_names(&shown, &["differs: byte"]);
    assert!(!shown.contains(" 0x"), "{shown}");
}

#[test]
fn verify_fails_when_it_cannot_read_the_source() {
    let (mut source, doppel) = mirrored_pair(&["orders"]);
    source.kill().unwrap();
    let outcome = doppel.cli("mirror verify dr").exits(1);
    assert_names(&(outcome.stdout + &outcome.stderr), &[source.address()]);
}
