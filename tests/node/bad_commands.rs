//! Mistakes on the command line.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use doppel_harness::Port;

use crate::mirroring::{mirrored_pair, source_with};
use crate::rig::{DOPPEL, Doppel, assert_names, run};

/// Starts a server that answers whatever it hears with `greeting`, and hangs up.
fn impostor(greeting: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The client may hang up first.
            let _ = stream
                .read(&mut [0; 4096])
                .and_then(|_| stream.write_all(greeting));
        }
    });
    address
}

/// Gives `address` to the command line as its node, and to a node as a mirror's source.
#[track_caller]
fn assert_refused_everywhere(doppel: &Doppel, address: &str, cause: &str) {
    let list = ["topic", "list", "--bootstrap-server", address];
    let create = ["mirror", "create", "dr", "--source", address];
    for outcome in [
        run(Command::new(DOPPEL).args(list), ""),
        doppel.cli_with(&create, ""),
    ] {
        let outcome = outcome.refuses(&[address, cause]);
        assert!(
            outcome.status == Some(2) || outcome.stderr.lines().count() == 1,
            "{outcome:#?}"
        );
    }
    assert_eq!(
        doppel.cli("mirror list --json").succeeds().stdout.trim(),
        "[]"
    );
}

/// Fails if anything but the data folder has appeared in the two folders above it.
#[track_caller]
pub fn assert_nothing_escaped(doppel: &Doppel) {
    let names = |dir: &Path| -> Vec<_> {
        std::fs::read_dir(dir)
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect()
    };
    assert_eq!(names(doppel.surroundings()), ["outer"]);
    assert_eq!(names(&doppel.surroundings().join("outer")), ["data"]);
}

#[test]
fn a_wrong_address_is_named() {
    let doppel = Doppel::start();
    let unused = Port::reserve().unwrap();
    assert_refused_everywhere(&doppel, &unused.address(), "refused");
    assert_refused_everywhere(&doppel, "127.0.0.1:99999", "port");
    assert_refused_everywhere(&doppel, "127.0.0.1:kafka", "port");
}

#[test]
fn a_port_that_does_not_speak_kafka_is_named() {
    let doppel = Doppel::start();
    let greetings: [&[u8]; 3] = [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"",
    ];
    for greeting in greetings {
        assert_refused_everywhere(&doppel, &impostor(greeting), "does not speak Kafka");
    }
    let alert = b"\x15\x03\x03\x00\x02\x02\x46";
    assert_refused_everywhere(&doppel, &impostor(alert), "speaks TLS");
}

#[test]
fn a_cluster_cannot_mirror_itself() {
    let doppel = Doppel::start();
    doppel
        .cli(&format!("mirror create dr --source {}", doppel.address()))
        .refuses(&["itself"]);
}

#[test]
fn a_bad_pattern_setting_or_mirror_name_is_named_and_changes_nothing() {
    let (source, doppel) = (source_with(&["orders"]), Doppel::start());
    let create = format!("mirror create dr --source {}", source.address());
    let settings: [(&str, &[&str]); 4] = [
        ("fetch.max.bytes=lots", &["fetch.max.bytes", "lots"]),
        ("topics.exlude=x", &["topics.exlude", "topics.exclude"]),
        ("topics.include=a(", &["a("]),
        ("security.protocol=SASL_SSL", &["sasl.mechanism"]),
    ];
    for (setting, parts) in settings {
        doppel
            .cli(&format!("{create} --config {setting}"))
            .refuses(parts);
    }
    for command in ["start", "stop", "describe", "verify"] {
        doppel.cli(&format!("mirror {command} dr")).refuses(&[
            "no mirror",
            "dr",
            doppel.address(),
            "has none",
        ]);
    }

    doppel.cli(&create).succeeds();
    doppel
        .cli("mirror stop rd")
        .refuses(&["'rd'", "has 'dr'", "--bootstrap-server"]);
    for (pattern, is_hinted) in [("ord*", true), ("pay.*", false)] {
        let line = format!("mirror start dr --topics {pattern} --dry-run");
        let warned = doppel.cli(&line).succeeds().stderr;
        assert!(warned.contains("matches no topic"), "{warned}");
        assert_eq!(warned.contains("write .*"), is_hinted, "{warned}");
    }
    doppel
        .cli("mirror start dr --topics orders,pay[")
        .refuses(&["pay["]);
    doppel.cli("mirror start dr --exclude (x").refuses(&["(x"]);
    doppel
        .cli("topic create t --config retention.ms=soon")
        .refuses(&["retention.ms", "soon"]);
    doppel.cli("mirror start dr --no-such-flag").exits(2);
    assert_eq!(doppel.wire().topic_names(), [""; 0]);
}

#[test]
fn excluding_a_topic_that_is_mirrored_already_warns_that_it_goes_on() {
    let (_source, doppel) = mirrored_pair(&["orders"]);
    let exclude = |list: &str| {
        let line = format!("mirror alter dr --config topics.exclude={list}");
        doppel.cli(&line).succeeds().stderr
    };
    assert_eq!(exclude("other"), "");
    assert_names(&exclude("ord.*"), &["mirror stop dr --topics orders"]);
    assert_eq!(doppel.describe("dr")[0].state, "MIRRORING");
    doppel.cli("mirror stop dr --topics orders").succeeds();
    assert_eq!(exclude("orders"), "");
}

#[test]
fn names_cannot_reach_outside_the_data_folder() {
    let (source, mut doppel) = (Doppel::start(), Doppel::start());
    let absolute = doppel.surroundings().join("x");
    for name in [
        "../x",
        "../../x",
        "..",
        ".",
        "a/b",
        absolute.to_str().unwrap(),
        "\x1b[2J",
    ] {
        let topic = ["topic", "create", name];
        let mirror = ["mirror", "create", name, "--source", source.address()];
        for args in [&topic[..], &mirror] {
            let outcome = doppel.cli_with(args, "").refuses(&["name"]);
            assert!(!outcome.stderr.contains('\x1b'), "{outcome:#?}");
        }
    }
    assert_eq!(doppel.wire().topic_names(), [""; 0]);
    doppel.terminate().unwrap();
    assert!(!doppel.log().unwrap().contains('\x1b'));
    assert_nothing_escaped(&doppel);
}
