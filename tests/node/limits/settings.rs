//! What a node's settings may name.

use std::process::Command;

use doppel_harness::Voters;
use doppel_harness::security::Listener;
use doppel_runtime::limits::*;

use super::*;
use crate::rig::cluster::Cluster;
use crate::rig::{DOPPEL, batch, run, scratch_dir};

#[track_caller]
fn assert_no_start(key: &str, value: impl ToString, limit: usize) {
    let (dir, mut command) = (scratch_dir(), Command::new(DOPPEL));
    let setting = format!("{key}={}", value.to_string());
    command
        .current_dir(&dir)
        .args(["serve", "--override", &setting]);
    run(&mut command, "").refuses(&[key, &limit.to_string()]);
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(",")
}

/// With a record in each of so many partitions, before and after a crash.
#[track_caller]
fn assert_serves(node: &mut Capped, partitions: usize) {
    let (partitions, batch) = (partitions as i32, batch::plain(&["kept"]));
    node.wire().create_topic("t", partitions);
    node.wire().append_to_all("t", partitions, &batch);
    node.crash_and_restart();
    let mut wire = node.wire();
    (0..partitions).for_each(|it| assert!(wire.log("t", it)[0].is(&batch)));
}

#[test]
#[ignore = "takes 256 threads and their pools"]
fn a_node_runs_with_the_most_shards() {
    assert_no_start("shards", SHARDS + 1, SHARDS);
    let mut node = Capped::with(SHARDS * 32, |node| node.set("shards", SHARDS));
    assert_serves(&mut node, SHARDS);
}

#[test]
#[ignore = "syncs 64 folders"]
fn a_node_runs_with_the_most_folders_and_listeners_and_the_largest_file() {
    let dir = scratch_dir();
    let folders = |count| list(count, |it| format!("{}/{it}", dir.path().display()));
    assert_no_start("log.dirs", folders(DATA_FOLDERS + 1), DATA_FOLDERS);
    let listeners = list(LISTENERS + 1, |it| format!("L{it}://127.0.0.1:0"));
    assert_no_start("listeners", listeners, LISTENERS);

    let file = dir.path().join("node.properties");
    std::fs::write(&file, "#".repeat(SETTINGS_FILE_BYTES + 1)).unwrap();
    let refused = run(
        Command::new(DOPPEL)
            .current_dir(&dir)
            .arg("serve")
            .arg(&file),
        "",
    );
    refused.refuses(&[&SETTINGS_FILE_BYTES.to_string()]);
    std::fs::write(&file, "#".repeat(SETTINGS_FILE_BYTES)).unwrap();

    let names = Vec::from_iter((1..LISTENERS).map(|it| format!("L{it}")));
    let mut node = Capped::with(256, |node| {
        let node = node.file(&file).set("log.dirs", folders(DATA_FOLDERS));
        (names.iter()).fold(node, |node, name| {
            node.listener(Listener::new(name, "PLAINTEXT"))
        })
    });
    assert_serves(&mut node, DATA_FOLDERS);
    for name in &names {
        assert_eq!(Wire::connect(&node.address_of(name)).topic_names(), ["t"]);
    }
}

#[test]
#[ignore = "starts ten nodes"]
fn a_cluster_runs_with_the_most_voters_and_takes_no_more() {
    let too_many = Voters::reserve(VOTERS + 1).unwrap();
    assert_no_start("controller.quorum.voters", too_many.setting(), VOTERS);
    let cluster = Cluster::with_voters(VOTERS, VOTERS + 1, |_, node| small(node));
    cluster.nodes.iter().for_each(|node| cap(node, 256));
    cluster[1].create_topic("t", 1);
    let line = format!("cluster add-voter {}", VOTERS + 1);
    cluster[1]
        .cli(&line)
        .refuses(&[&format!("{VOTERS} voters")]);
}
