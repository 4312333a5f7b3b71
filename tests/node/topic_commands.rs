//! The commands that change topics, and `config` for groups and quotas.

use serde_json::{Value, json};

use crate::rig::{Doppel, assert_names, batch};

#[test]
fn a_topic_gains_partitions_and_is_deleted() {
    let doppel = Doppel::start();
    doppel.create_topic("orders", 2);
    for added in [3, 0] {
        let altered: Value = doppel
            .cli("topic alter orders --partitions 5 --json")
            .succeeds()
            .json();
        assert_eq!(
            altered,
            json!({ "name": "orders", "partitions": 5, "added": added })
        );
    }
    doppel.produce("orders", 4, &["a"]);
    doppel
        .cli("topic alter orders --partitions 4")
        .refuses(&["orders", "5 partitions"]);

    doppel.cli("topic delete orders").succeeds();
    assert_eq!(doppel.wire().topic_names(), [""; 0]);
    doppel
        .cli("topic delete orders")
        .refuses(&["orders", "does not exist"]);
    doppel.create_topic("orders", 5);
    assert_eq!(doppel.consume("orders", 4), [""; 0]);
}

#[test]
fn records_are_deleted_before_an_offset_a_time_or_the_end() {
    let doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_topic("orders", 2);
    wire.append("orders", 0, &batch::plain(&["a", "b", "c", "d"]));
    wire.append("orders", 1, &batch::plain(&["e"]));
    let delete = |flags: &str| doppel.cli(&format!("topic delete-records orders {flags}"));
    let left = || {
        doppel
            .cli("topic consume orders")
            .succeeds()
            .lines()
            .concat()
    };

    delete("--before 2").refuses(&["orders-1", "nothing was deleted"]);
    delete("--before latest --dry-run").succeeds();
    assert_eq!(left(), "abcde");
    let cut = json!({ "partition": 0, "previousLogStartOffset": 0, "logStartOffset": 1 });
    assert_eq!(
        delete("--before 1 --partition 0 --json").json::<Value>(),
        json!([cut])
    );
    assert_eq!(left(), "bcde");
    delete("--before 2023-11-14T22:13:20.003Z").succeeds();
    assert_eq!(left(), "d");
    delete("--before latest").succeeds();
    assert_eq!(left(), "");

    wire.create_configured("keys", 1, &[("cleanup.policy", "compact")]);
    let args = ["topic", "produce", "keys", "--key-separator", "="];
    doppel.cli_with(&args, "k=v\n").succeeds();
    doppel
        .cli("topic delete-records keys --before latest")
        .refuses(&["keys-0", "cleanup.policy"]);
}

#[test]
fn quotas_are_set_for_clients_users_and_their_defaults() {
    let doppel = Doppel::start();
    for line in [
        "config set --client reports consumer_byte_rate=1000 producer_byte_rate=2e6",
        "config set --client-defaults producer_byte_rate=3000000",
        "config set --user ann --client reports consumer_byte_rate=4000",
        "config unset --client reports consumer_byte_rate",
    ] {
        doppel.cli(line).succeeds();
    }
    doppel
        .cli("config set --client a producer_byte_rate=1MB")
        .refuses(&["1MB", "number"]);
    doppel
        .cli("config set --client a byte_rate=1")
        .refuses(&["byte_rate"]);
    doppel.cli("config describe --client a --topic b").exits(2);
    doppel
        .cli("config describe --client a --client-defaults")
        .exits(2);

    let all = json!([
        { "entity": { "client-id": null }, "quotas": { "producer_byte_rate": 3e6 } },
        { "entity": { "client-id": "reports" }, "quotas": { "producer_byte_rate": 2e6 } },
        {
            "entity": { "client-id": "reports", "user": "ann" },
            "quotas": { "consumer_byte_rate": 4e3 },
        },
    ]);
    assert_eq!(doppel.cli("config quotas --json").json::<Value>(), all);
    let one = json!({ "name": "producer_byte_rate", "value": "2000000", "source": "quota", "readOnly": false });
    assert_eq!(
        doppel
            .cli("config describe --client reports --json")
            .json::<Value>(),
        json!([one])
    );
}

#[test]
fn a_groups_setting_is_set_and_unset() {
    const KEY: &str = "consumer.session.timeout.ms";
    let doppel = Doppel::start();
    let read = || {
        let settings: Value = doppel
            .cli(&format!("config describe --group g {KEY} --json"))
            .json();
        json!([settings[0]["value"], settings[0]["source"]])
    };
    doppel
        .cli(&format!("config set --group g {KEY}=50000"))
        .succeeds();
    assert_eq!(read(), json!(["50000", "group"]));
    doppel
        .cli(&format!("config set --group g {KEY}=1"))
        .refuses(&["group g", KEY]);
    doppel
        .cli(&format!("config unset --group g {KEY}"))
        .succeeds();
    assert_eq!(read(), json!(["45000", "default"]));
    let misspelt = doppel.cli("config unset --group g session.ms").succeeds();
    assert_names(&misspelt.stderr, &["warning", "session.ms"]);
}

#[test]
fn ordinary_mistakes_are_named_with_their_remedy() {
    let doppel = Doppel::start();
    doppel.create_topic("orders", 1);
    let altered = doppel.cli("topic alter orders --config retention.ms=1");
    assert_names(&altered.stderr, &["doppel config set --topic"]);
    doppel
        .cli("config set producer_byte_rate=5")
        .refuses(&["is a quota", "--client"]);
    doppel
        .cli("config set log.retention.ms=0")
        .refuses(&["log.retention.ms", "-1 to keep records for ever"]);
    let described = doppel.cli("config describe log.retention.ms").succeeds();
    assert_names(&described.stderr, &["log.retention.ms", "--broker"]);

    doppel.produce("orders", 0, &["a", "b"]);
    doppel.cli("topic consume orders --group g").succeeds();
    doppel
        .cli("topic delete-records __consumer_offsets --before latest --dry-run")
        .refuses(&["the cluster's own state"]);
}

#[test]
fn consume_says_when_a_quota_slows_it_down() {
    let doppel = Doppel::start();
    doppel.create_topic("orders", 1);
    let value = "v".repeat(10_000);
    (0..2).for_each(|_| _ = doppel.wire().append("orders", 0, &batch::plain(&[&value])));
    doppel
        .cli("config set --client-defaults consumer_byte_rate=1")
        .succeeds();
    let consumed = doppel
        .cli("topic consume orders --max-records 1")
        .succeeds();
    assert_eq!(consumed.lines(), [value]);
    assert_names(&consumed.stderr, &["quota"]);
}
