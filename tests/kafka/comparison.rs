//! `doppel-perf compare`, with so little data that only its machinery shows, and no speed.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Parser;
use doppel_perf::compare::clients::{self, ClientsArgs};
use doppel_perf::compare::{self, CompareArgs};
use serde_json::Value;

use crate::rig::{DOPPEL, assert_names, scratch_dir};

const PEERS: [&str; 4] = ["doppel", "mirrormaker2", "kafka-follower", "ceiling"];

fn args(flags: &str, more: &[&Path]) -> CompareArgs {
    let words = ["compare"].into_iter().chain(flags.split(' '));
    CompareArgs::parse_from(words.map(Path::new).chain(more.iter().copied()))
}

/// The rows as JSON, and the failures.
fn measure(flags: &str, more: &[&Path]) -> (Vec<Value>, Vec<String>) {
    let args = args(&format!("--size 16 --runs 1 --warm-ups 0 {flags}"), more);
    let comparison = compare::measure(&args, Path::new(DOPPEL)).unwrap();
    let json = |row| serde_json::to_value(row).unwrap();
    let rows = comparison.rows.iter().map(json).collect();
    (rows, comparison.failures)
}

fn systems_in<'a>(rows: &'a [Value], scenario: &str) -> Vec<&'a str> {
    let rows = rows.iter().filter(|row| row["scenario"] == scenario);
    rows.map(|row| row["system"].as_str().unwrap()).collect()
}

/// Saves the rows in `folder`, and has the charts drawn there from that file.
fn redraw(rows: Vec<Value>, folder: &Path) {
    let saved = folder.join("rows.json");
    std::fs::write(&saved, Value::from(rows).to_string()).unwrap();
    let args = args("--from", &[&saved, Path::new("--charts"), folder]);
    compare::run(args, Path::new("unused"), false).unwrap();
}

#[test]
#[ignore = "it starts a JVM for each system; .ci/full runs it"]
fn every_system_takes_its_turn_and_leaves_nothing_behind() {
    let (disk, output) = (scratch_dir(), scratch_dir());

    let (rows, failures) = measure("--scenarios bulk,tail,replay --dir", &[disk.path()]);

    assert_eq!(failures, [""; 0]);
    assert_eq!(systems_in(&rows, "bulk"), PEERS);
    assert_eq!(systems_in(&rows, "tail"), PEERS[..3]);
    assert_eq!(systems_in(&rows, "replay"), ["doppel", "ceiling"]);
    for row in &rows {
        for (field, applies) in [
            ("mbPerSec", true),
            ("cpuSecPerGb", true),
            ("peakRssMb", row["system"] != "ceiling"),
            ("lagP50Ms", row["scenario"] == "tail"),
            ("lagP99Ms", row["scenario"] == "tail"),
        ] {
            assert_eq!(
                row.get(field).unwrap().is_f64(),
                applies,
                "{field} of {row}"
            );
        }
    }
    assert_eq!(std::fs::read_dir(disk.path()).unwrap().count(), 0);

    redraw(rows, output.path());
    let chart = std::fs::read_to_string(output.path().join("throughput.svg")).unwrap();
    assert_names(&chart, &PEERS);
    assert!(!output.path().join("wan.svg").exists());
}

/// A system that took the plain listener would get no row.
#[test]
#[ignore = "it starts six JVMs; .ci/full runs it"]
fn every_system_reads_the_source_over_tls() {
    let (disk, output) = (scratch_dir(), scratch_dir());

    let (rows, failures) = measure("--scenarios tls --dir", &[disk.path()]);

    assert_eq!(failures, [""; 0]);
    assert_eq!(systems_in(&rows, "tls"), PEERS[..3]);
    for row in &rows {
        assert!(row["cpuSecPerGb"].is_f64(), "{row}");
        assert_eq!(row["tls"]["protocol"], "TLSv1.3");
        assert!(row["tls"]["kernelOffersTls"].is_boolean(), "{row}");
    }
    redraw(rows, output.path());
    let chart = std::fs::read_to_string(output.path().join("tls.svg")).unwrap();
    assert_names(&chart, &["at most 0.2", "below 1"]);
    assert!(!chart.contains("not measured"));
}

#[test]
#[ignore = "it starts four JVMs; .ci/full runs it"]
fn a_copy_that_differs_gets_no_row_and_the_others_go_on() {
    // MirrorMaker's broker then stamps the records anew. A follower never does.
    let restamping = "--kafka-config log.message.timestamp.type=LogAppendTime";
    let disk = scratch_dir();

    let flags = format!("--scenarios small {restamping} --dir");
    let (rows, failures) = measure(&flags, &[disk.path()]);

    assert_eq!(
        systems_in(&rows, "small"),
        ["doppel", "kafka-follower", "ceiling"]
    );
    assert_eq!(failures.len(), 1);
    assert_names(&failures[0], &["mirrormaker2", "is not the source's"]);
}

#[test]
#[ignore = "it needs root, for its namespaces and its disk, and minutes; .ci/full runs it"]
fn the_wide_and_wan_scenarios_run() {
    let (rows, failures) = measure("--scenarios wide-1000,wan,wan-1,wan-default-buffer", &[]);

    assert_eq!(failures, [""; 0]);
    assert_eq!(systems_in(&rows, "wide-1000"), PEERS[..3]);
    for scenario in ["wan", "wan-1", "wan-default-buffer"] {
        assert_eq!(systems_in(&rows, scenario), PEERS);
    }
    // A busy host can lengthen the round trip, but never shorten it.
    let link = &rows.last().unwrap()["link"];
    assert!(link["roundTripMs"].as_f64().unwrap() >= 100.0, "{link}");
}

/// Runs `doppel-perf clients`, checks what any run must show, and gives its figures by name.
fn measure_clients(flags: &str, consumers: &[&str]) -> BTreeMap<String, [f64; 2]> {
    let disk = scratch_dir();
    let words = format!("clients --size 20 --runs 1 --warm-ups 0 {flags}");
    let args = ClientsArgs::parse_from(words.split(' ').map(Path::new).chain([disk.path()]));

    let figures = clients::measure(&args, Path::new(DOPPEL)).unwrap();

    let figures = serde_json::to_value(figures).unwrap();
    let figures = BTreeMap::from_iter(figures.as_array().unwrap().iter().map(|it| {
        let medians = ["baseline", "value"].map(|side| it[side]["median"].as_f64().unwrap());
        (it["measure"].as_str().unwrap().to_owned(), medians)
    }));
    for tool in ["producer"].iter().chain(consumers) {
        for what in ["MB a second", "CPU seconds a GB"] {
            let medians = figures[&format!("{tool}, {what}")];
            assert!(medians.iter().all(|&it| it > 0.0), "{figures:?}");
        }
    }
    assert_eq!(disk.path().read_dir().unwrap().count(), 0);
    figures
}

#[test]
#[ignore = "it starts two more JVMs; .ci/full runs it"]
fn kafkas_perf_tests_take_their_turns_on_both_brokers() {
    let figures = measure_clients("--dir", &["consumer"]);

    assert!(!figures.keys().any(|it| it.starts_with("SIG")));
}

#[test]
#[ignore = "it starts two more JVMs; .ci/full runs it"]
fn kafkas_share_consumer_perf_test_takes_its_turns_on_both_brokers() {
    let teams = ["one share consumer", "four share consumers"];

    let figures = measure_clients("--share --dir", &teams);

    assert!(!figures.keys().any(|it| it.starts_with("consumer")));
}

#[test]
#[ignore = "it starts four JVMs, and outwaits Kafka's sessions for minutes; .ci/full runs it"]
fn kafkas_perf_tests_and_failed_leaders_take_their_turns_on_both_clusters() {
    let figures = measure_clients("--cluster --dir", &["consumer"]);

    for signal in ["SIGKILL", "SIGSTOP"] {
        for victim in ["not the controller", "the controller"] {
            let case = format!("{signal} of a leader that is {victim}, seconds");
            assert!(figures.contains_key(&case), "{figures:?}");
        }
    }
    // Kafka's defaults and doppel's, where other tests and measurements change Kafka's.
    for (key, defaults) in [
        ("broker.heartbeat.interval.ms", [2000.0, 500.0]),
        ("broker.session.timeout.ms", [9000.0, 6000.0]),
        ("controller.quorum.fetch.timeout.ms", [2000.0; 2]),
        ("controller.quorum.election.timeout.ms", [1000.0; 2]),
    ] {
        assert_eq!(figures[key], defaults, "{key}");
    }
}
