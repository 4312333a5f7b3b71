//! `doppel bench`, on data so small that its figures mean nothing. Only their presence, their sums
//! and what the command leaves behind are checked.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::snapshot::{assert_kept, keys_of};
use crate::rig::{DOPPEL, Doppel, Outcome, assert_names, eventually, run, scratch_dir};

fn command(dir: &Path, line: &str) -> Command {
    let mut command = Command::new(DOPPEL);
    command.args(["bench", "--dir"]).arg(dir);
    command.args(line.split(' '));
    command
}

/// Runs it to its end, and checks that it has left nothing.
#[track_caller]
fn bench(line: &str) -> Outcome {
    let dir = scratch_dir();
    let outcome = run(&mut command(dir.path(), line), "");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0, "{outcome:#?}");
    outcome
}

#[track_caller]
fn number(report: &Value, path: &str) -> f64 {
    let found = report.pointer(path).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("{path} is not a number in {report:#}"))
}

fn source_with_records() -> Doppel {
    let source = Doppel::start();
    source.create_topic("orders", 2);
    source.create_topic("empty", 1);
    source.produce("orders", 1, &vec!["x".repeat(1000); 500]);
    source
}

/// The processes whose command line names `dir`.
fn processes_in(dir: &Path) -> usize {
    let lines = std::fs::read_dir("/proc").unwrap().flatten();
    let lines = lines.filter_map(|it| std::fs::read_to_string(it.path().join("cmdline")).ok());
    lines
        .filter(|it| it.contains(dir.to_str().unwrap()))
        .count()
}

#[test]
fn made_up_data_is_measured_beside_the_ceiling_and_shard_by_shard() {
    let line = "--size 20 --shards 2 --batch-size 50000 --duration 0.2 --json";
    let report: Value = bench(line).succeeds().json();

    for path in [
        "/doppel/gbPerSecond/median",
        "/doppel/cpuSecondsPerGb/median",
        "/ceiling/gbPerSecond/median",
        "/ratio/median",
        "/peakResidentMb/max",
        "/lag/p50Ms",
        "/shardLoad/0/busy",
        "/shardLoad/1/busy",
    ] {
        assert!(number(&report, path) > 0.0, "{path} in {report:#}");
    }
    assert!(number(&report, "/seconds") >= 0.2);
    assert_kept("json-bench", &keys_of("bench", &report));
    assert_eq!(report["lag"]["samples"], 200);
    let shards =
        number(&report, "/shardLoad/0/mbPerSec") + number(&report, "/shardLoad/1/mbPerSec");
    assert!((shards / 1e3 - number(&report, "/doppel/gbPerSecond/median")).abs() < 1e-6);
}

#[test]
fn a_rate_cap_holds_the_mirror_back() {
    let line = "--size 100 --batch-size 10000 --max-rate 1MB --duration 0.5 --json";
    let report: Value = bench(line).succeeds().json();

    // The slack is for a throttle's first burst.
    let allowed = (number(&report, "/seconds") + 2.0) * 1e6;
    assert!(number(&report, "/bytes") <= allowed, "{report:#}");
    assert_eq!(report["ceiling"], Value::Null);
}

#[test]
fn a_sweep_ends_in_settings_that_start_a_node() {
    let outcome = bench("--size 2 --partitions 2 --fetchers 2,3 --duration 0.1").succeeds();

    assert_names(&outcome.stdout, &["MB a second", "p99", "Limited by"]);
    let lines = outcome.lines();
    let settings = Vec::from_iter(lines.iter().filter_map(|line| line.split_once('=')));
    assert!(
        matches!(settings[..], [("shards", "1"), (_, "2" | "3")]),
        "{outcome:#?}"
    );
    let node = Doppel::start_with(|it| settings.iter().fold(it, |it, (k, v)| it.set(k, v)));
    assert!(!node.log().unwrap().contains("WARN"), "{:?}", node.log());
}

#[test]
fn a_cluster_is_only_read_and_has_a_lag_only_while_others_write_to_it() {
    let source = source_with_records();
    let line = format!(
        "--source {} --topics .*,nope.* --size 20 --json",
        source.address()
    );
    let topics = source.wire().topic_names();

    let quiet: Value = bench(&line).succeeds().json();

    let stored: usize = source
        .wire()
        .log("orders", 1)
        .iter()
        .map(|it| it.0.len())
        .sum();
    assert_eq!(
        (&quiet["bytes"], &quiet["partitions"]),
        (&stored.into(), &3.into())
    );
    assert_eq!(
        (&quiet["lag"], &quiet["ceiling"]),
        (&Value::Null, &Value::Null)
    );
    assert_names(quiet["lagNote"].as_str().unwrap(), &["nothing was written"]);
    assert_names(&quiet["notes"].to_string(), &["nope.*"]);
    assert_eq!(source.wire().topic_names(), topics);
    assert_eq!(source.consume("orders", 1).len(), 500);
    assert!(source.consume("orders", 0).is_empty() && source.consume("empty", 0).is_empty());

    let busy = std::thread::scope(|scope| {
        let measuring = scope.spawn(|| bench(&line));
        while !measuring.is_finished() {
            source.produce("orders", 0, &["live"]);
        }
        measuring.join().unwrap()
    });
    assert!(number(&busy.succeeds().json(), "/lag/samples") > 0.0);
}

#[test]
fn bad_input_names_its_remedy() {
    let source = source_with_records();
    let at = format!("--size 20 --source {}", source.address());
    bench(&at).refuses(&["--topics"]);
    bench(&format!("{at} --topics nope")).refuses(&["nope"]);
    bench(&format!("{at} --topics nope.*")).refuses(&["nope.*", "--topics"]);
    bench(&format!("{at} --topics empty")).refuses(&["empty", "--topics"]);
    bench(&format!("{at} --topics orders --partitions 3")).refuses(&["--partitions"]);
    bench(&format!("{at} --topics orders --config fetch.max.byte=1")).refuses(&["fetch.max.bytes"]);
    bench("--config throttled.rate=5").refuses(&["--max-rate"]);
    bench("--max-rate 50").refuses(&["50MB"]);
    bench("--size 4000000000").refuses(&["MB free", "--size"]);
}

/// A benchmark that would go on for an hour, once its node is mirroring.
fn under_way(dir: &Path) -> Child {
    let mut command = command(dir, "--size 50 --max-rate 100kB --duration 3600");
    let child = command.stderr(Stdio::null()).spawn().unwrap();
    eventually("the node has a partition", || {
        let mut folders = dir.read_dir()?.flatten();
        ensure!(folders.any(|it| it.path().join("node/bench-0").exists()));
        Ok(())
    });
    child
}

#[test]
fn nothing_outlives_a_benchmark_that_is_interrupted_or_killed() {
    for (signal, status) in [(Signal::INT, Some(1)), (Signal::KILL, None)] {
        let dir = scratch_dir();
        let mut child = under_way(dir.path());

        kill_process(Pid::from_child(&child), signal).unwrap();

        assert_eq!(child.wait().unwrap().code(), status);
        eventually("its node and its files are gone", || {
            ensure!(processes_in(dir.path()) == 0 && dir.path().read_dir()?.count() == 0);
            Ok(())
        });
    }
}
