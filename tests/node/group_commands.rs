//! `doppel group`, and `topic consume --group`.

use std::time::Duration;

use anyhow::ensure;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::rig::{Doppel, assert_names, batch, eventually};

/// `orders` has five records in partition 0 and two in partition 1, a millisecond apart.
fn with_orders() -> Doppel {
    let doppel = Doppel::start();
    let mut wire = doppel.wire();
    wire.create_topic("orders", 2);
    wire.append("orders", 0, &batch::plain(&["a", "b", "c", "d", "e"]));
    wire.append("orders", 1, &batch::plain(&["f", "g"]));
    doppel
}

pub fn describe(doppel: &Doppel, group: &str) -> Value {
    let args = ["group", "describe", group, "--json"];
    doppel.cli_with(&args, "").succeeds().json()
}

pub fn column(rows: &Value, field: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

pub fn offsets(doppel: &Doppel, group: &str) -> Value {
    column(&describe(doppel, group)["partitions"], "offset")
}

#[test]
fn offsets_are_reset_to_either_end_an_offset_or_a_time_or_shifted() {
    let doppel = with_orders();
    doppel
        .cli("group reset g --to latest")
        .refuses(&["group g", "does not exist"]);
    for (flags, expected) in [
        ("--to latest --topics ord.*", [5, 2]),
        ("--shift -1", [4, 1]),
        ("--to earliest --dry-run", [4, 1]),
        ("--to earliest --partition 1", [4, 0]),
        ("--to 3", [3, 2]),
        ("--shift -9223372036854775808", [0, 0]),
        ("--to 2023-11-14T22:13:20.001Z", [1, 1]),
        ("--to 2023-11-14T23:13:20.004+01:00", [4, 2]),
    ] {
        doppel.cli(&format!("group reset g {flags}")).succeeds();
        assert_eq!(offsets(&doppel, "g"), json!(expected), "{flags}");
    }

    for (year, warns) in [(2000, false), (2100, true)] {
        let line = format!("group reset g --to {year}-01-01T00:00:00Z --dry-run");
        let said = doppel.cli(&line).succeeds().stderr;
        assert_eq!(said.contains("forward in 1 partition"), warns, "{said}");
    }

    let planned = doppel
        .cli("group reset g --shift 7 --partition 0 --dry-run --json")
        .succeeds();
    let change = json!({ "topic": "orders", "partition": 0, "previousOffset": 4, "offset": 5 });
    assert_eq!(planned.json::<Value>(), json!([change]));
    assert_names(
        &planned.stderr,
        &["orders-0", "5 stands in for 11", "nothing was changed"],
    );

    doppel
        .cli("group reset g --to 0 --topics orders,ordres")
        .refuses(&["ordres"]);
    doppel
        .cli("group reset g --to 0 --partition 0,2")
        .refuses(&["no partition 2"]);
    doppel
        .cli("group reset g --to 2023-11-14")
        .exits(2)
        .refuses(&["zone"]);
    doppel.cli("group reset g --to 0 --shift 1").exits(2);
    doppel.cli("group reset g").exits(2);
    assert_eq!(offsets(&doppel, "g"), json!([4, 2]));
}

#[test]
fn a_live_group_of_either_type_shows_its_members_and_lag_and_is_not_changed() {
    let doppel = with_orders();
    doppel.create_topic("idle", 1);
    for kind in ["classic", "consumer"] {
        doppel
            .cli(&format!("group reset {kind} --to 1 --topics orders,idle"))
            .succeeds();
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", doppel.address())
            .set("client.id", "till")
            .set("group.id", kind)
            .set("group.protocol", kind)
            .set("enable.auto.commit", "false")
            .create()
            .unwrap();
        consumer.subscribe(&["orders"]).unwrap();
        let group = eventually("the consumer has both partitions", || {
            consumer.poll(Duration::from_millis(50));
            let group = describe(&doppel, kind);
            ensure!(group["state"] == "Stable", "{group}");
            ensure!(group["partitions"][2]["memberId"].is_string(), "{group}");
            Ok(group)
        });
        let member = &group["members"][0];
        assert_eq!((&group["type"], &group["lag"]), (&json!(kind), &json!(5)));
        assert_eq!(
            (&member["clientId"], &member["host"]),
            (&json!("till"), &json!("127.0.0.1"))
        );
        assert_eq!(column(&member["assignment"], "partition"), json!([0, 1]));
        assert_eq!(column(&group["partitions"], "lag"), json!([0, 4, 1]));
        let id = &member["memberId"];
        assert_eq!(
            column(&group["partitions"], "memberId"),
            json!([null, id, id])
        );
        let text = doppel
            .cli(&format!("group describe {kind}"))
            .succeeds()
            .stdout;
        assert_names(&text, &["Stable", "till", "LOG-END", id.as_str().unwrap()]);
        let listed =
            json!({ "name": kind, "type": kind, "state": "Stable", "members": 1, "lag": 5 });
        assert_eq!(
            doppel.cli("group list --json").json::<Value>(),
            json!([listed])
        );

        for line in [
            "group reset {} --to 0",
            "group delete {}",
            "topic consume orders --group {}",
        ] {
            doppel
                .cli(&line.replace("{}", kind))
                .refuses(&["has members", "stop"]);
        }
        let planned = doppel.cli(&format!("group reset {kind} --to 0 --dry-run"));
        assert_names(&planned.succeeds().stderr, &["has members"]);
        doppel
            .cli(&format!("group delete {kind} --topic orders"))
            .refuses(&["subscribe"]);
        doppel
            .cli(&format!("group delete {kind} --topic idle"))
            .succeeds();
        doppel
            .cli(&format!("group delete {kind} --topic idle"))
            .refuses(&["no offsets"]);
        assert_eq!(offsets(&doppel, kind), json!([1, 1]));

        drop(consumer);
        let deleted = eventually("the consumer has left", || {
            let outcome = doppel.cli(&format!("group delete {kind} --json"));
            ensure!(outcome.status == Some(0), "{outcome:?}");
            Ok(outcome.json::<Value>())
        });
        assert_eq!(
            deleted,
            json!({ "name": kind, "topic": null, "offsets": 2 })
        );
        for verb in ["describe", "delete"] {
            doppel
                .cli(&format!("group {verb} {kind}"))
                .refuses(&["does not exist"]);
        }
    }
}

#[test]
fn consume_in_a_groups_name_goes_on_where_it_stopped() {
    let doppel = with_orders();
    let consume = |more: &str| {
        let line = format!("topic consume orders --group audit{more}");
        doppel.cli(&line).succeeds().lines()
    };
    assert_eq!(consume(" --max-records 2"), ["a", "b"]);
    assert_eq!(offsets(&doppel, "audit"), json!([2]));
    assert_eq!(consume(""), ["c", "d", "e", "f", "g"]);
    assert_eq!(consume(""), [""; 0]);
    doppel.produce("orders", 1, &["h"]);
    assert_eq!(describe(&doppel, "audit")["lag"], 1);
    assert_eq!(consume(" --from latest"), ["h"]);
}

#[test]
fn a_groups_name_stays_text() {
    const NAME: &str = "a b\n\x1b[2J../ü";
    let doppel = with_orders();
    for line in [
        "group reset {} --to 1 --topics orders",
        "group list",
        "group describe {}",
        "config set --group {} consumer.heartbeat.interval.ms=6000",
        "config set --client {} consumer_byte_rate=1000",
        "config quotas",
        "group delete {}",
    ] {
        let args = Vec::from_iter(line.split(' ').map(|it| if it == "{}" { NAME } else { it }));
        let outcome = doppel.cli_with(&args, "").succeeds();
        let printed = outcome.stdout + &outcome.stderr;
        assert!(printed.contains(r"a b\n\u{1b}[2J../ü"), "{line}: {printed}");
        assert!(!printed.contains('\x1b'), "{line}: {printed}");
    }
    doppel.cli_with(&["group", "describe", ""], "").exits(2);
}
