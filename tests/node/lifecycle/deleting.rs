//! `delete`, and a topic's way from one mirror to the next.

use serde_json::{Value, json};

use super::{assert_read_only, described};
use crate::mirroring::{assert_same_topic, mirrored_pair};
use crate::rig::{assert_names, batch};

#[test]
fn a_mirror_is_deleted_only_when_all_is_stopped_and_its_topics_stay() {
    let (_source, mut doppel) = mirrored_pair(&["a", "b"]);
    doppel.cli("mirror stop dr --topics a").succeeds();
    doppel.cli("mirror pause dr").succeeds();
    let parts = ["b-", "PAUSED", "mirror stop dr"];
    doppel.cli("mirror delete dr").refuses(&parts);
    doppel.cli("mirror stop dr").succeeds();
    let deleted: Value = doppel.cli("mirror delete dr --json").succeeds().json();
    assert_eq!(deleted, json!({"deleted": true, "topics": ["a", "b"]}));
    let repeated = doppel.cli("mirror delete dr").succeeds();
    assert_names(&repeated.stderr, &["no mirror named 'dr'"]);

    for shard in [0, 1] {
        let line = format!("placement move b-0 --shard {shard}");
        doppel.cli(&line).succeeds();
        doppel.produce("b", 0, &["local"]);
        doppel.restart().unwrap();
    }
    assert_eq!(doppel.consume("b", 0), ["a", "b", "c", "local", "local"]);
    assert_eq!(doppel.cli("mirror list --json").json::<Value>(), json!([]));
}

#[test]
fn a_stopped_topic_goes_to_another_mirror_and_keeps_each_failover_offset() {
    let (source, mut doppel) = mirrored_pair(&["t"]);
    let mut before = "dr";
    // From a mirror that lives on, from one that is gone, and to a name that has been used.
    for (end, next, deletes) in [(4, "other", false), (5, "other", true), (6, "dr", true)] {
        doppel.cli(&format!("mirror stop {before}")).succeeds();
        if deletes {
            doppel.cli(&format!("mirror delete {before}")).succeeds();
        }
        source
            .wire()
            .append_to_all("t", 2, &batch::plain(&["more"]));
        doppel.mirror(next, source.address(), "t");
        doppel.wait_for_end(next, end);
        assert_same_topic(&source, &doppel, "t");
        assert_read_only(&doppel, "t");
        before = next;
    }
    doppel.restart().unwrap();
    assert_eq!(described(&doppel, "dr")["failoverOffset"], Value::Null);
    doppel.cli("mirror stop dr").succeeds();
    let status = described(&doppel, "dr");
    let failovers = status["failovers"].as_array().unwrap().iter();
    let offsets = Vec::from_iter(failovers.map(|it| it["offset"].as_i64().unwrap()));
    assert_eq!(
        (offsets, &status["failoverOffset"]),
        (vec![3, 4, 5, 6], &json!(6))
    );
}
