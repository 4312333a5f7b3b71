//! A mirrored topic's settings follow the source's.

use anyhow::ensure;
use kafka_protocol::messages::ApiKey;
use serde_json::Value;

use super::{
    commit_offset, let_refresh_pass, refreshing, replace, wait_for_offset, wait_for_sync,
    wait_for_topics,
};
use crate::mirroring::source_with;
use crate::protocol::retention::keyed::{
    HOUR_MS, delete_before, keyed, now_ms, range, wait_for_range, wait_for_words,
};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, batch, eventually};

#[track_caller]
fn setting(doppel: &Doppel, topic: &str, key: &str) -> String {
    let shown = doppel.cli(&format!("config describe --topic {topic} {key} --json"));
    let value = &shown.succeeds().json::<Value>()[0]["value"];
    value.as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_for_setting(doppel: &Doppel, topic: &str, key: &str, value: &str) {
    eventually(&format!("{topic} has {key}={value}"), || {
        let found = setting(doppel, topic, key);
        ensure!(found == value, "{found}");
        Ok(())
    });
}

/// A node that also runs retention and compaction at once.
fn cleaning() -> Doppel {
    Doppel::start_with(|node| {
        refreshing(node)
            .set("log.initial.task.delay.ms", 0)
            .set("log.retention.check.interval.ms", 50)
            .set("log.cleaner.backoff.ms", 50)
    })
}

#[test]
fn overrides_and_broker_defaults_are_followed_and_the_topics_own_settings_stay() {
    let (source, doppel) = (
        source_with(&["paused", "stopped", "t"]),
        Doppel::start_with(refreshing),
    );
    doppel.mirror("dr", source.address(), ".*");
    doppel.cli("mirror pause dr --topics paused").succeeds();
    doppel.cli("mirror stop dr --topics stopped").succeeds();
    doppel
        .cli("mirror alter dr --config topic.properties.exclude=segment.ms")
        .succeeds();
    doppel
        .cli("config set --topic t segment.ms=777 mirror.unclean.leader.election.enable=false")
        .succeeds();

    for change in [
        "--topic t compression.type=zstd retention.bytes=5000 segment.ms=111",
        "--topic t min.insync.replicas=2 mirror.delete.delay.ms=9 leader.replication.throttled.replicas=*",
        "message.max.bytes=1234 log.message.timestamp.type=LogAppendTime log.flush.interval.ms=7",
    ] {
        source.cli(&format!("config set {change}")).succeeds();
    }
    let_refresh_pass(&doppel);
    for (topic, key, value) in [
        ("t", "compression.type", "zstd"),
        ("t", "retention.bytes", "5000"),
        ("t", "max.message.bytes", "1234"),
        ("t", "message.timestamp.type", "LogAppendTime"),
        ("t", "flush.ms", "9223372036854775807"),
        ("t", "segment.ms", "777"),
        ("t", "min.insync.replicas", "1"),
        ("t", "mirror.delete.delay.ms", "0"),
        ("t", "mirror.unclean.leader.election.enable", "false"),
        ("t", "leader.replication.throttled.replicas", ""),
        ("paused", "max.message.bytes", "1048588"),
        ("stopped", "max.message.bytes", "1048588"),
    ] {
        assert_eq!(setting(&doppel, topic, key), value, "{key} of {topic}");
    }

    source
        .cli("config unset --topic t compression.type retention.bytes")
        .succeeds();
    wait_for_setting(&doppel, "t", "compression.type", "producer");
    assert_eq!(setting(&doppel, "t", "retention.bytes"), "-1");
    doppel.cli("mirror resume dr --topics paused").succeeds();
    wait_for_setting(&doppel, "paused", "max.message.bytes", "1234");
}

#[test]
fn start_refreshes_at_once_and_mirrored_batches_pass_the_copied_limits() {
    let (source, doppel) = (source_with(&["t"]), Doppel::start());
    source
        .wire()
        .append_to_all("t", 2, &batch::plain(&[[0; 5000]]));
    let limits = "max.message.bytes=100 message.timestamp.before.max.ms=1";
    source
        .cli(&format!("config set --topic t {limits}"))
        .succeeds();
    doppel.mirror("dr", source.address(), "t");
    assert_eq!(setting(&doppel, "t", "max.message.bytes"), "100");
    doppel.wait_for_end("dr", 4);

    source
        .cli("config set --topic t max.message.bytes=200")
        .succeeds();
    source.cli("topic alter t --partitions 3").succeeds();
    doppel.cli("mirror start dr").succeeds();
    assert_eq!(setting(&doppel, "t", "max.message.bytes"), "200");
    assert_eq!(doppel.describe("dr").len(), 3);
}

#[test]
fn a_topic_that_stops_being_compacted_at_the_source_stops_here() {
    let (source, doppel) = (
        Doppel::start_with(|node| node.set("log.cleaner.enable", false)),
        cleaning(),
    );
    let config = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    for topic in ["t", "witness"] {
        source.wire().create_configured(topic, 1, &config);
    }
    doppel.mirror("dr", source.address(), "t,witness");
    // With the two on one shard, the witness shows that the cleaner has had its turns.
    for topic in ["t", "witness"] {
        doppel
            .cli(&format!("placement move {topic}-0 --shard 0"))
            .succeeds();
    }
    source
        .cli("config set --topic t cleanup.policy=delete")
        .succeeds();
    wait_for_setting(&doppel, "t", "cleanup.policy", "delete");

    for end in 1..=4 {
        let batch = keyed(now_ms() - (9 - end) * HOUR_MS, &format!("a={end}"));
        for topic in ["t", "witness"] {
            source.wire().append(topic, 0, &batch);
        }
        doppel.wait_for_end("dr", end);
        if end > 1 {
            let last = end - 1;
            let words = format!("{}:a={last} {last}:a={end}", last - 1);
            wait_for_words(&mut doppel.wire(), "witness", &words);
        }
    }
    wait_for_words(&mut doppel.wire(), "t", "0:a=1 1:a=2 2:a=3 3:a=4");
}

#[test]
fn a_mirrors_delete_delay_holds_back_a_shortened_retention_and_a_moved_start() {
    let (source, doppel) = (Doppel::start(), cleaning());
    for topic in ["later", "saved"] {
        source
            .wire()
            .create_configured(topic, 1, &[("retention.ms", "-1")]);
        source
            .wire()
            .append(topic, 0, &keyed(now_ms() - HOUR_MS, "a=1 a=2"));
    }
    doppel.mirror("dr", source.address(), "later,saved");
    let delay = |ms: i64| {
        let line = format!("mirror alter dr --config mirror.delete.delay.ms={ms}");
        doppel.cli(&line).succeeds();
    };
    delay(HOUR_MS);
    assert_eq!(
        setting(&doppel, "saved", "mirror.delete.delay.ms"),
        "3600000"
    );
    for topic in ["later", "saved"] {
        delete_before(&mut source.wire(), topic, 1);
        source
            .wire()
            .append(topic, 0, &keyed(now_ms() - HOUR_MS, "b=3"));
        let mistake = "retention.ms=1000 cleanup.policy=compact,delete max.message.bytes=999";
        source
            .cli(&format!("config set --topic {topic} {mistake}"))
            .succeeds();
        wait_for_setting(&doppel, topic, "max.message.bytes", "999");
        assert_eq!(setting(&doppel, topic, "retention.ms"), "-1");
        assert_eq!(setting(&doppel, topic, "cleanup.policy"), "delete");
    }
    doppel.wait_for_end("dr", 3);
    let_refresh_pass(&doppel);
    assert_eq!(range(&mut doppel.wire(), "later"), (0, 3));

    let stopped = doppel.cli("mirror stop dr --topics saved").succeeds();
    assert_names(
        &stopped.stderr,
        &["'saved' has retention.ms=1000", "mirror.delete.delay.ms"],
    );
    delay(200);
    wait_for_setting(&doppel, "later", "retention.ms", "1000");
    wait_for_setting(&doppel, "later", "cleanup.policy", "compact,delete");
    wait_for_range(&mut doppel.wire(), "later", (1, 3));
    assert_eq!(setting(&doppel, "saved", "retention.ms"), "-1");
    assert_eq!(range(&mut doppel.wire(), "saved").0, 0);
}

#[test]
fn a_failing_sync_is_counted_and_shown_and_stops_nothing_else() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start_with(refreshing));
    let mut wire = source.node.wire();
    wire.create_topic("t", 1);
    doppel.mirror("dr", &source.address, "t.*");
    source.tamper(|frame| {
        if !frame.is_response || frame.api_key != ApiKey::DescribeConfigs as i16 {
            return Verdict::Untouched;
        }
        frame.bytes.clear();
        Verdict::Last
    });
    let failed = wait_for_sync(&doppel, "configs", |sync| {
        sync["failures"].as_u64() > Some(1)
    });
    assert_eq!(failed["failing"], true);
    assert_names(
        &doppel.cli("mirror list").stdout,
        &["configs", "lost the connection"],
    );
    source.node.cli("topic alter t --partitions 2").succeeds();
    wire.append_to_all("t", 2, &batch::plain(&["a"]));
    doppel.wait_for_end("dr", 1);
    eventually("the new partition is there", || {
        ensure!(doppel.describe("dr").len() == 2);
        Ok(())
    });
    wait_for_sync(&doppel, "topics", |sync| sync["failing"] == false);
    commit_offset(&source.node, 1);
    wait_for_offset(&doppel, 1);

    // A topic is not mirrored before its settings are known.
    wire.create_configured(
        "t2",
        1,
        &[("compression.type", "zstd"), ("segment.ms", "5000")],
    );
    wait_for_sync(&doppel, "topics", |sync| sync["failing"] == true);
    assert_eq!(doppel.wire().topic_names(), ["t"]);

    let key = ApiKey::DescribeConfigs as i16;
    source.tamper(move |mut frame| {
        replace(&mut frame, key, b"compression.type", b"compression.kind")
    });
    wait_for_topics(&doppel, &["t", "t2"]);
    assert_eq!(setting(&doppel, "t2", "segment.ms"), "5000");
    let mended = wait_for_sync(&doppel, "configs", |sync| {
        sync["failing"] == false && sync["skipped"][0].is_string()
    });
    assert!(mended["lastSuccessAt"].as_i64() > failed["lastSuccessAt"].as_i64());
    assert!(mended["lastError"].is_string(), "{mended}");
    let skip = ["topic 't2'", "'compression.kind' is not a setting here"];
    assert_names(&doppel.cli("mirror describe dr").stderr, &skip);
    assert_names(&doppel.log().unwrap(), &skip);
}

#[test]
fn a_failing_sync_of_groups_stops_neither_the_refresh_nor_the_records() {
    let (source, doppel) = (ProxiedSource::start(), Doppel::start_with(refreshing));
    source.node.wire().create_topic("t", 1);
    source.tamper(|frame| match frame.api_key == ApiKey::ListGroups as i16 {
        true => Verdict::Last,
        false => Verdict::Untouched,
    });
    doppel.mirror("dr", &source.address, "t.*");
    wait_for_sync(&doppel, "groupOffsets", |sync| {
        sync["failing"] == true && sync["failures"].as_u64() > Some(1)
    });
    source.node.wire().create_topic("t2", 1);
    let change = "config set --topic t max.message.bytes=999";
    source.node.cli(change).succeeds();
    for topic in ["t", "t2"] {
        source.node.wire().append(topic, 0, &batch::plain(&["a"]));
    }
    wait_for_topics(&doppel, &["t", "t2"]);
    wait_for_setting(&doppel, "t", "max.message.bytes", "999");
    doppel.wait_for_end("dr", 1);
}
