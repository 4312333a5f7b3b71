//! Which mirror the old source gets, at which address and with which topics; and what `reverse` refuses.

use anyhow::ensure;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ListGroupsResponse};
use serde_json::Value;

use super::{assert_read_only, takes};
use crate::check::edit;
use crate::mirroring::{mirrored_pair, source_with};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, eventually};

#[track_caller]
fn wait_for_values(node: &Doppel, topic: &str, expected: &[&str]) {
    eventually(&format!("{topic} has {expected:?}"), || {
        let found = node.cli(&format!("topic consume {topic} --partition 0"));
        ensure!(found.lines() == expected, "{found:?}");
        Ok(())
    });
}

#[test]
fn the_opposite_mirror_takes_over_the_selection_and_the_settings_and_finds_new_topics() {
    let a = source_with(&["shop-orders", "shop-old", "private"]);
    let b = Doppel::start();
    let create = format!("mirror create dr --source {}", a.address());
    b.cli(&format!(
        "{create} --config groups.exclude=tmp-.* --config client.id=b"
    ))
    .succeeds();
    b.cli("mirror start dr --topics shop-.*").succeeds();
    b.cli("mirror stop dr --topics shop-old").succeeds();
    b.cli("mirror reverse dr --topics shop-old").refuses(&[
        "shop-old",
        "failed over",
        "mirror start",
    ]);
    // Neither has been seen by a refresh.
    a.wire().create_topic("shop-late", 1);
    assert!(takes(&a, "shop-late", "late"));
    a.cli("config set --topic shop-orders max.message.bytes=123456")
        .succeeds();

    let done = b.cli("mirror reverse dr --opposite back").succeeds();
    assert_names(&done.stderr, &["warning", "shop-old"]);
    assert_names(&done.stdout, &["2 topics", "mirror back", b.address()]);
    assert_names(
        &b.cli("config describe --topic shop-orders").stdout,
        &["123456"],
    );
    let settings: Value = a.cli("mirror alter back --json").succeeds().json();
    assert_eq!(settings["config"]["groups.exclude"], "tmp-.*");
    assert_eq!(settings["config"]["client.id"], Value::Null);
    assert!(takes(&b, "shop-late", "later"));
    wait_for_values(&a, "shop-late", &["late", "later"]);
    assert_read_only(&a, "shop-orders");
    assert!(takes(&a, "private", "its own") && takes(&a, "shop-old", "its own"));
    for line in ["mirror reverse dr", "mirror reverse dr --dry-run"] {
        assert_names(&b.cli(line).succeeds().stdout, &["is reversed"]);
    }

    b.wire().create_topic("shop-new", 1);
    assert!(takes(&b, "shop-new", "new"));
    a.cli("mirror start back").succeeds();
    wait_for_values(&a, "shop-new", &["new"]);
}

#[test]
fn one_topic_is_reversed_into_a_mirror_that_the_source_has_already() {
    let (a, b) = mirrored_pair(&["moved", "staying"]);
    b.wire().create_topic("theirs", 1);
    a.mirror("from-b", b.address(), "theirs");
    a.cli("mirror pause from-b").succeeds();
    b.cli("mirror reverse dr --topics moved")
        .refuses(&["from-b", "paused", "resume"]);
    a.cli("mirror resume from-b").succeeds();
    b.cli(&format!(
        "mirror reverse dr --topics moved --address {}",
        a.address()
    ))
    .refuses(&["from-b", "mirror alter"]);

    let answer: Value = b
        .cli("mirror reverse dr --topics moved --json")
        .succeeds()
        .json();
    assert_eq!(answer["opposite"]["name"], "from-b");
    assert_eq!(answer["opposite"]["existed"], true);
    for (from, to, topic) in [(&b, &a, "moved"), (&a, &b, "staying")] {
        assert!(takes(from, topic, "d"));
        wait_for_values(to, topic, &["a", "b", "c", "d"]);
        assert_read_only(to, topic);
    }
}

#[test]
fn a_reverse_that_could_not_finish_is_refused_before_the_source_closes() {
    let (a, b) = mirrored_pair(&["orders"]);
    let c = Doppel::start();
    b.cli("mirror reverse nothing")
        .refuses(&["no mirror named"]);
    b.cli("mirror reverse dr --topics order")
        .refuses(&["no topic named"]);
    b.cli("mirror reverse dr --address nonsense")
        .refuses(&["HOST:PORT"]);
    b.cli("mirror reverse dr --opposite ../x")
        .refuses(&["not a valid mirror name"]);
    b.cli(&format!("mirror reverse dr --address {}", c.address()))
        .refuses(&["at the source", "belongs to cluster", "--address"]);

    a.cli(&format!("mirror create dr --source {}", c.address()))
        .succeeds();
    b.cli("mirror reverse dr")
        .refuses(&["third cluster", "--opposite"]);

    b.cli("mirror pause dr").succeeds();
    b.cli("mirror reverse dr --opposite back")
        .refuses(&["paused", "resume"]);
    b.cli("mirror resume dr").succeeds();

    c.mirror("chain", b.address(), "orders");
    c.cli("mirror reverse chain")
        .refuses(&["orders", "third cluster"]);

    c.cli(&format!("mirror create tail --source {}", a.address()))
        .succeeds();
    a.wire().create_topic("events", 1);
    assert!(takes(&a, "events", "only here"));
    c.cli("mirror start tail --topics events --from latest")
        .succeeds();
    c.cli("mirror reverse tail")
        .refuses(&["events-0", "from offset 1", "delete"]);

    assert!(takes(&a, "orders", "d") && takes(&a, "events", "more"));
    assert_read_only(&b, "orders");
}

#[test]
fn a_sync_that_fails_keeps_reverse_from_closing_the_source_and_promote_from_stopping() {
    let source = ProxiedSource::start();
    let doppel = Doppel::start_with(|node| node.set("mirror.group.offset.sync.interval.ms", 100));
    source.node.wire().create_topic("orders", 1);
    doppel.mirror("dr", &source.address, "orders");
    source.tamper(|passing| {
        if passing.is_response && passing.api_key == ApiKey::ListGroups as i16 {
            edit(passing.bytes, 9, 5, |answer: &mut ListGroupsResponse| {
                answer.error_code = ResponseError::UnknownServerError.code();
            });
        }
        Verdict::Untouched
    });
    doppel
        .cli("mirror reverse dr")
        .refuses(&["has not begun", "ListGroups"]);
    doppel
        .cli("mirror promote dr --quiet-period 0 --force --timeout 1")
        .refuses(&["sync of group offsets failed"]);
    eventually("the periodic sync has failed too", || {
        let found = doppel.check("dr");
        found.the("groups", "problem", "cannot be read");
        ensure!(found.verdicts("groups") == ["problem"; 2], "{found:#?}");
        Ok(())
    });
    assert!(takes(&source.node, "orders", "a"));
    assert_read_only(&doppel, "orders");
}

#[test]
fn an_opposite_mirror_whose_selection_is_full_still_takes_the_topics() {
    let (a, b) = (source_with(&["orders"]), Doppel::start());
    b.wire().create_topic("theirs", 1);
    // Sixteen of these leave no room for another.
    let start = |node: &Doppel, topic: &str, number: usize| {
        let exclude = vec![format!("{number:0>199}"); 320].join(",");
        let line = format!("mirror start dr --topics {topic} --exclude {exclude}");
        node.cli(&line).succeeds();
    };
    for (node, source) in [(&a, &b), (&b, &a)] {
        let create = format!("mirror create dr --source {}", source.address());
        node.cli(&create).succeeds();
    }
    (0..16).for_each(|number| start(&a, "theirs", number));
    a.cli("mirror stop dr").succeeds();
    start(&b, "orders", 0);

    b.cli("mirror reverse dr").succeeds();
    assert!(takes(&b, "orders", "d"));
    wait_for_values(&a, "orders", &["a", "b", "c", "d"]);
    assert_names(&a.log().unwrap(), &["not to discovery"]);
}
