use std::process::Command;

use serde_json::Value;

use crate::rig::{DOPPEL, Doppel, assert_names, run};

fn lines_of(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
    log.lines().map(parse).collect()
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let mut doppel =
        Doppel::start_with(|it| (it.env("DOPPEL_LOG_FORMAT", "json")).set("num.io.threads", 8));
    doppel.terminate().unwrap();
    let lines = lines_of(&doppel.log().unwrap());
    let has = |level: &str, part: &str| {
        (lines.iter())
            .any(|it| it["level"] == level && it["message"].as_str().unwrap().contains(part))
    };
    assert!(
        has("WARN", "num.io.threads") && has("INFO", "ready on"),
        "{lines:#?}"
    );
    assert!(lines.iter().all(|it| it["timestamp"].is_string()));
}

#[test]
fn the_error_that_ends_a_node_is_json_too() {
    let mut serve = Command::new(DOPPEL);
    serve.args([
        "serve",
        "--log-format",
        "json",
        "--override",
        "shards=\"\n2",
    ]);
    let lines = lines_of(&run(&mut serve, "").exits(1).stderr);
    assert_eq!((lines.len(), &lines[0]["level"]), (1, &"ERROR".into()));
    assert_names(
        lines[0]["message"].as_str().unwrap(),
        &["shards", "whole number"],
    );
}

#[test]
fn a_misspelt_level_does_not_silence_the_log() {
    let doppel = Doppel::start_with(|it| it.env("RUST_LOG", "warning"));
    assert_names(&doppel.log().unwrap(), &["RUST_LOG=\"warning\" is ignored"]);
}
