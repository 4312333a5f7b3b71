use std::fs;

use doppel_harness::kafka::mirror_maker_command;
use serde_json::{Value, json};

use super::page::{MIGRATION, Page};
use super::site::{Site, node};
use crate::peer::shared::LoneBroker;
use crate::peer::{Java, Record, assert_mirrored};
use crate::rig::assert_names;

#[test]
fn topics_move_to_doppel_and_mirror_maker_brings_back_only_what_was_written_there() {
    let (java, node) = (Java::start(), node());
    let kafka = Site::at(LoneBroker::start().address());
    let doppel = Site::at(node.address());
    let places = [("kafka-1:9092", &*kafka.0), ("doppel-1:9092", &doppel.0)];
    let mut page = Page::open(MIGRATION, &places);
    page.install("connect-mirror-maker.sh", &mirror_maker_command().unwrap());
    kafka.create("invoices", 2);
    kafka.create("refunds", 1);
    kafka.write("invoices", 0, "a1 a2 a3");
    kafka.write("invoices", 1, "b1");

    page.run("1. Copy");
    doppel.wait_for_records("invoices", "a1 a2 a3 b1");
    page.run("2. Check");
    assert_eq!(kafka.read_as("accounting", "invoices"), "a1 a2 a3 b1");
    kafka.write("invoices", 1, "b2");
    page.run("3. Switch");
    page.run("4. Look for stragglers");

    doppel.write("invoices", 0, "a4");
    doppel.write("refunds", 0, "r1");
    let producer = java.producer(&doppel.0, json!({"transactional.id": "clerk"}));
    for (value, end) in [("aborted", "abort"), ("b3", "commit")] {
        let records = [Record::new(1, value)];
        producer.transact("invoices", &records, end).unwrap();
    }
    assert_eq!(doppel.read_as("accounting", "invoices"), "a4 b2 b3");
    kafka.write("invoices", 0, "stray1 stray2");
    let check = node.cli("mirror check move").exits(1);
    assert_names(&check.stdout, &["invoices"]);

    let parting = page.run("1. Note where the logs part").lines();
    assert_eq!(
        parting,
        ["invoices 0 3 5", "invoices 1 2 2", "refunds 0 0 0"]
    );
    page.run("1. Note where the logs part");
    let tail = fs::read_to_string(page.file("tail-invoices-0.json")).unwrap();
    let value = |line| serde_json::from_str::<Value>(line).unwrap()["value"].take();
    assert_eq!(
        Vec::from_iter(tail.lines().map(value)),
        ["stray1", "stray2"]
    );
    page.run("2. Tell MirrorMaker where to start");

    let mut mirror_maker = page.spawn("3. Copy back");
    doppel.write("invoices", 0, "a5");
    assert_eq!(doppel.read_as("accounting", "invoices"), "a5");
    page.repeat("4. Drain", |verdicts| {
        mirror_maker.assert_running();
        verdicts.lines() == ["invoices-0 same", "invoices-1 same", "refunds-0 same"]
    });
    drop(mirror_maker);
    page.run("4. Drain");
    let copied_back = "a1 a2 a3 stray1 stray2 a4 a5 b1 b2 b3";
    assert_eq!(kafka.read("invoices"), copied_back);
    assert_eq!(kafka.read("refunds"), "r1");

    page.run("5. Move the applications");
    kafka.write("invoices", 1, "b4");
    assert_eq!(kafka.read_as("accounting", "invoices"), "b4");

    let rehearsed = page.run("6. Protect Kafka again").stdout;
    for line in &parting {
        let words = Vec::from_iter(line.split(' '));
        let cut = format!("{} {} {}", words[0], words[1], words[2]);
        let mut rows = rehearsed.lines().map(|row| {
            let cells = row.split([' ', '-']).filter(|cell| !cell.is_empty());
            Vec::from_iter(cells.take(3)).join(" ")
        });
        assert!(rows.any(|row| row == cut), "{cut}: {rehearsed}");
    }
    page.run("6. Protect Kafka again");
    page.finish();
    kafka.write("refunds", 0, "r2");
    for topic in ["invoices", "refunds"] {
        assert_mirrored(&java, &kafka.0, &node, topic);
    }
    assert_eq!(doppel.read("invoices"), format!("{copied_back} b4"));
    doppel.wait_for_positions("accounting", &[7, 4, 1]);
}
