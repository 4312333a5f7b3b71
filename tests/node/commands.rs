//! The commands that are not about a mirror, and the demo.

use std::process::Command;

use serde_json::Value;

use crate::rig::{DOPPEL, Doppel, assert_names, run, scratch_dir, segment};

#[test]
fn the_demo_runs_and_leaves_no_file_or_process_behind() {
    let dir = scratch_dir();
    let mut demo = Command::new(DOPPEL);
    demo.args(["demo", "--size", "20"]);
    demo.current_dir(&dir).env("TMPDIR", dir.path());
    let outcome = run(&mut demo, "").succeeds();
    let steps = ["verif", "resumed", "moved 1 record to diverged", "reverse"];
    assert_names(&outcome.stdout, &steps);
    assert!(!format!("{}{}", outcome.stdout, outcome.stderr).contains(['\x1b', '\r']));

    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 0);
    // The nodes inherited the demo's working folder.
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut folders = processes.filter_map(|process| process.path().join("cwd").read_link().ok());
    assert!(!folders.any(|folder| folder == dir.path()));
}

#[test]
fn a_topic_is_created_listed_and_described() {
    let doppel = Doppel::start();
    doppel
        .cli("topic create orders --partitions 3 --config retention.ms=123456")
        .succeeds();
    doppel.cli("topic create refunds").succeeds();
    assert_names(
        &doppel.cli("topic list").succeeds().stdout,
        &["orders", "refunds"],
    );
    let description = doppel.cli("topic describe orders").succeeds();
    assert_names(&description.stdout, &["orders", "retention.ms", "123456"]);
    assert_eq!(doppel.wire().topic("orders").partitions.len(), 3);
    doppel
        .cli("topic create orders")
        .refuses(&["orders", "exists"]);
    doppel.cli("topic describe invoices").refuses(&["invoices"]);
}

#[test]
fn lines_produced_in_every_codec_are_consumed_from_any_offset() {
    let doppel = Doppel::start();
    doppel.create_topic("lines", 1);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let args = [
            "topic",
            "produce",
            "lines",
            "--compression",
            codec,
            "--key-separator",
            "=",
        ];
        doppel.cli_with(&args, &format!("key={codec}\n")).succeeds();
    }
    let log = doppel.wire().log("lines", 0);
    assert_eq!(
        log.iter().map(|batch| batch.codec()).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4]
    );

    let consume = |options| {
        doppel
            .cli(&format!("topic consume lines {options}"))
            .succeeds()
            .lines()
    };
    assert_eq!(consume("--from earliest"), codecs);
    assert_eq!(consume("--isolation read_committed"), codecs);
    assert_eq!(consume("--partition 0 --from 3"), codecs[3..]);
    assert_eq!(consume("--follow --max-records 2"), codecs[..2]);
    assert_eq!(consume("--from latest"), [""; 0]);
    let first: Value = doppel
        .cli("topic consume lines --max-records 1 --json")
        .succeeds()
        .json();
    assert_eq!(
        (&first["key"], &first["value"]),
        (&"key".into(), &"none".into())
    );
}

#[test]
fn log_dump_prints_a_nodes_segment_and_fails_on_damage() {
    let mut doppel = Doppel::start();
    doppel.create_topic("dumped", 1);
    doppel.produce("dumped", 0, &["first"]);
    doppel.produce("dumped", 0, &["second"]);
    doppel.terminate().unwrap();
    let file = &segment::list(doppel.data_dir(), "dumped", 0)[0];
    let dump = || {
        run(
            Command::new(DOPPEL)
                .args(["log", "dump", "--records"])
                .arg(file),
            "",
        )
    };
    assert_names(&dump().succeeds().stdout, &["first", "second"]);
    segment::edit_batch(doppel.data_dir(), "dumped", 1, segment::flip_value_byte);
    dump().exits(1);
}
