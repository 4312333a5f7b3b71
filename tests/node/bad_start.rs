//! A node that cannot start says why, once, and exits.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use crate::rig::{DOPPEL, Doppel, Outcome, assert_names, run, scratch_dir};

fn serve(data_dir: &Path, args: &[&str]) -> Outcome {
    let mut command = Command::new(DOPPEL);
    command.args(["serve", "--override", "shards.pin=false"]);
    command.args(["--override", &format!("log.dirs={}", data_dir.display())]);
    if !args.iter().any(|arg| arg.starts_with("listeners=")) {
        command.args(["--override", "listeners=PLAINTEXT://127.0.0.1:0"]);
    }
    run(command.args(args), "")
}

/// Checks that one line, the last, names all of `parts`.
#[track_caller]
fn assert_one_message(outcome: Outcome, parts: &[&str]) {
    let log = outcome.refuses(parts).stderr;
    assert_names(log.lines().last().unwrap(), parts);
    let repeats = log
        .lines()
        .filter(|line| parts.iter().all(|part| line.contains(part)));
    assert!(repeats.count() <= 1 && !log.contains("ready on"), "{log}");
}

fn serve_on_taken(address: &str) {
    let listeners = format!("listeners=PLAINTEXT://{address}");
    let outcome = serve(scratch_dir().path(), &["--override", &listeners]);
    assert_one_message(outcome, &[address, "listeners"]);
}

#[test]
fn a_port_that_another_program_holds_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    serve_on_taken(&holder.local_addr().unwrap().to_string());
}

/// With SO_REUSEPORT a second bind would succeed, and the two nodes would split the clients.
#[test]
fn a_port_that_another_node_holds_is_named() {
    let holder = Doppel::start();
    serve_on_taken(holder.address());
    holder.create_topic("unharmed", 1);
}

#[test]
fn a_data_folder_that_another_node_holds_is_named() {
    let holder = Doppel::start();
    let path = holder.data_dir();
    assert_one_message(serve(path, &[]), &[path.to_str().unwrap(), "locked"]);
    holder.create_topic("unharmed", 1);
}

#[test]
fn a_data_folder_of_a_newer_format_or_another_node_is_refused_and_left_intact() {
    let mut doppel = Doppel::start();
    doppel.create_topic("kept", 1);
    doppel.produce("kept", 0, &["value"]);
    doppel.terminate().unwrap();
    assert_one_message(
        serve(doppel.data_dir(), &["--override", "node.id=7"]),
        &["node.id"],
    );

    let path = doppel.data_dir().join("meta.properties");
    let original = std::fs::read_to_string(&path).unwrap();
    assert_names(&original, &["format.version=6", "cluster.id=", "node.id=1"]);
    let newer = original.replace("format.version=6", "format.version=42");
    std::fs::write(&path, &newer).unwrap();
    assert_one_message(serve(doppel.data_dir(), &[]), &["format", "42", "newer"]);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), newer);

    std::fs::write(&path, original).unwrap();
    doppel.restart().unwrap();
    assert_eq!(doppel.consume("kept", 0), ["value"]);
}

#[test]
fn a_data_folder_that_is_a_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_one_message(
        serve(file.path(), &[]),
        &[file.path().to_str().unwrap(), "log.dirs"],
    );
}

#[test]
fn a_bad_setting_is_named_with_its_place_or_its_nearest_key() {
    let dir = scratch_dir();
    let data = dir.path().join("data");
    let cases: [(&str, &[&str]); 4] = [
        ("shards=many", &["shards", "many"]),
        (
            "shard.memory.bites=1",
            &["shard.memory.bites", "shard.memory.bytes"],
        ),
        ("listeners=nowhere", &["listeners", "nowhere"]),
        ("listeners=SSL://127.0.0.1:0", &["SSL"]),
    ];
    for (setting, parts) in cases {
        assert_one_message(serve(&data, &["--override", setting]), parts);
    }

    let path = dir.path().join("server.properties");
    let file = path.to_str().unwrap();
    assert_one_message(serve(&data, &[file]), &[file]);
    assert_one_message(serve(&data, &["shards=2"]), &["write --override"]);
    std::fs::write(
        file,
        format!("{}shards = 0\r\n", "# comment\r\n".repeat(76)),
    )
    .unwrap();
    assert_one_message(serve(&data, &[file]), &[file, "77", "shards"]);
    assert!(!data.exists());
}

#[test]
fn a_folder_of_format_1_opens_and_is_marked_as_format_2() {
    let mut doppel = Doppel::start();
    doppel.create_topic("t", 1);
    doppel.produce("t", 0, &["kept"]);
    doppel.kill().unwrap();
    let path = doppel.data_dir().join("meta.properties");
    let current = std::fs::read_to_string(&path).unwrap();
    std::fs::write(
        &path,
        current.replace("format.version=6", "format.version=1"),
    )
    .unwrap();
    doppel.restart().unwrap();
    assert_eq!(doppel.consume("t", 0), ["kept"]);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), current);
}
