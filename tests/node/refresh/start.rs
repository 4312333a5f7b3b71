//! `start` with `--from`, `--dry-run` and `--truncate`.

use kafka_protocol::messages::ApiKey;
use serde_json::{Value, json};

use super::{let_refresh_pass, refreshing, wait_for_topics};
use crate::mirroring::{assert_same_topic, mirrored_pair, source_with};
use crate::protocol::retention::keyed::{keyed, range, wait_for_words};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, batch};

#[test]
fn from_chooses_where_new_topics_begin_and_a_repeat_skips_no_more() {
    let cases = [
        ("earliest", "earliest", "0:a=1 1:b=2 2:c=3 3:d=4 4:e=5"),
        ("latest", "latest", "4:e=5"),
        ("offset", "1", "1:b=2 2:c=3 3:d=4 4:e=5"),
        ("time", "1970-01-01T00:00:15Z", "2:c=3 3:d=4 4:e=5"),
        ("future", "2999-01-01T00:00:00Z", "4:e=5"),
    ];
    let (source, mut doppel) = (Doppel::start(), Doppel::start_with(refreshing));
    let mut wire = source.wire();
    doppel
        .cli(&format!("mirror create dr --source {}", source.address()))
        .succeeds();
    for (topic, from, _) in cases {
        wire.create_topic(topic, 1);
        wire.append(topic, 0, &keyed(10_000, "a=1 b=2"));
        wire.append(topic, 0, &keyed(20_000, "c=3 d=4"));
        let start = format!("mirror start dr --topics {topic} --from");
        doppel
            .cli(&format!("{start} 5"))
            .refuses(&["past the end", &format!("{topic}-0")]);
        doppel.cli(&format!("{start} {from}")).succeeds();
        wire.append(topic, 0, &keyed(30_000, "e=5"));
    }
    for from in ["latest", "earliest"] {
        let repeated = doppel
            .cli(&format!("mirror start dr --from {from}"))
            .succeeds();
        assert_names(
            &repeated.stderr,
            &["--from changes nothing for topic 'time'"],
        );
    }
    doppel.wait_for_end("dr", 5);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    for (topic, _, words) in cases {
        wait_for_words(&mut doppel.wire(), topic, words);
    }
    let partitions = doppel.wait_for("dr", "all is well", |p| p.lag == Some(0));
    assert!(partitions.iter().all(|p| p.missed_ranges.is_empty()));
    let described = doppel.cli("mirror describe dr");
    assert_names(
        &described.stderr,
        &["topic 'time' before offset 2 in partition 0"],
    );
    doppel.cli("mirror verify dr").succeeds();
    doppel.cli("mirror start dr --from yesterday").exits(2);
}

#[test]
fn from_takes_a_failed_partition_past_records_in_an_old_format() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start());
    let (mut wire, old) = (source.node.wire(), batch::plain(&["old"]));
    wire.create_topic("t", 2);
    wire.append("t", 0, &old);
    wire.append("t", 1, &batch::plain(&["sound"]));
    wire.append_to_all("t", 2, &batch::plain(&["new"]));
    // A batch's magic byte is the one before its CRC.
    source.tamper(move |frame| {
        let crc = frame
            .bytes
            .windows(old.len() - 17)
            .position(|it| it == &old[17..]);
        let is_fetched = frame.api_key == ApiKey::Fetch as i16;
        crc.filter(|_| is_fetched).map_or(Verdict::Untouched, |at| {
            frame.bytes[at - 1] = 1;
            Verdict::Changed
        })
    });
    doppel
        .cli(&format!("mirror create dr --source {}", source.address))
        .succeeds();
    assert_names(
        &doppel.cli("mirror start dr").exits(1).stderr,
        &["FAILED", "--from"],
    );

    doppel.cli("mirror start dr --from 1").succeeds();
    doppel.wait_for_end("dr", 2);
    assert_eq!(doppel.consume("t", 0), ["new"]);
    assert_eq!(doppel.consume("t", 1), ["sound", "new"]);
}

#[test]
fn a_dry_run_and_a_refused_start_change_nothing() {
    let (source, doppel) = (
        source_with(&["empty", "local", "new", "witness"]),
        Doppel::start_with(refreshing),
    );
    doppel.create_topic("empty", 1);
    doppel.create_topic("local", 1);
    doppel.produce("local", 0, &["only here"]);
    doppel.mirror("clock", source.address(), "witness");
    doppel
        .cli(&format!("mirror create dr --source {}", source.address()))
        .succeeds();
    let stored = || std::fs::read(doppel.data_dir().join("metadata/log")).unwrap();
    let before = stored();

    let rehearsed = doppel
        .cli("mirror start dr --from latest --dry-run --json")
        .exits(1);
    assert_eq!(rehearsed.json::<Value>()["topics"], json!(["empty", "new"]));
    assert_names(
        &rehearsed.stderr,
        &[
            "would refuse local",
            "would refuse witness",
            "'new' before offset 3",
        ],
    );
    let rehearsed = doppel
        .cli("mirror start dr --topics new --dry-run")
        .succeeds();
    assert_names(&rehearsed.stdout, &["1 topic", "new"]);
    doppel
        .cli("mirror start dr --topics l.* --truncate")
        .exits(1);
    source.create_topic("later", 1);
    let_refresh_pass(&doppel);
    assert!(stored() == before, "the metadata log has changed");
    assert_eq!(range(&mut doppel.wire(), "local"), (0, 1));
}

#[test]
fn a_stopped_topic_starts_again_with_the_sources_settings_and_local_writes_need_truncate() {
    let (source, doppel) = mirrored_pair(&["untouched", "written"]);
    doppel.cli("mirror stop dr").succeeds();
    doppel.produce("written", 0, &["local"]);
    doppel
        .cli("config set --topic written compression.type=zstd retention.ms=5")
        .succeeds();
    source.cli("topic alter written --partitions 3").succeeds();

    let refused = doppel.cli("mirror start dr --topics written").exits(1);
    assert_names(&refused.stderr, &["written", "--truncate"]);
    let rehearsed = doppel
        .cli("mirror start dr --truncate --dry-run --json")
        .succeeds();
    let cuts = rehearsed.json::<Value>()["cuts"]
        .as_array()
        .unwrap()
        .clone();
    let written = cuts
        .iter()
        .find(|cut| cut["topic"] == "written" && cut["partition"] == 0);
    assert_eq!(written.unwrap()["offsets"], json!({"from": 3, "to": 5}));
    assert!(doppel.describe("dr").iter().all(|p| p.state == "STOPPED"));

    assert_names(
        &doppel.cli("mirror start dr").exits(1).stderr,
        &["refused written"],
    );
    assert_same_topic(&source, &doppel, "untouched");
    assert_eq!(doppel.consume("written", 0), ["a", "b", "c", "local"]);

    doppel.cli("mirror start dr --truncate").succeeds();
    wait_for_topics(&doppel, &["untouched", "written"]);
    assert_same_topic(&source, &doppel, "written");
    for (key, value) in [("compression.type", "producer"), ("retention.ms", "-1")] {
        let shown = doppel.cli(&format!("config describe --topic written {key} --json"));
        assert_eq!(shown.json::<Value>()[0]["value"], value);
    }
}
