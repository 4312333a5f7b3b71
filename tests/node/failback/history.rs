//! The DescribeHistory call, as another client sees it.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::*;
use crate::proxy::ProxiedSource;
use crate::rig::PATIENCE;
use crate::rig::wire::{framed, header, read_frame};

fn describe_history(doppel: &Doppel, request: Value) -> Value {
    let mut stream = TcpStream::connect(doppel.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let body = [header(32018, 0, 1), request.to_string().into_bytes()].concat();
    stream.write_all(&framed(&body)).unwrap();
    serde_json::from_slice(&read_frame(&mut stream).unwrap()[8..]).unwrap()
}

#[test]
fn the_history_names_the_source_until_the_failover_and_the_failover_from_then_on() {
    let source = origin();
    let doppel = mirror_of(&source);
    let mirrors: Value = doppel.cli("mirror list --json").succeeds().json();
    let names = json!({"topics": [TOPIC, "../unknown", TOPIC]});
    let topic =
        json!({"name": TOPIC, "mirroredFrom": mirrors[0]["sourceClusterId"], "partitions": []});
    assert_eq!(
        describe_history(&doppel, names),
        json!({"ok": {"topics": [topic]}})
    );

    doppel.cli("mirror stop dr").succeeds();
    doppel.cli("mirror delete dr").succeeds();
    let epoch = doppel.wire().log(TOPIC, 0)[3].leader_epoch();
    let failover = json!({"offset": 3, "mirroredEpoch": 0, "writableEpoch": epoch});
    let partition = json!({"partition": 0, "failover": failover, "mirrorFrom": null});
    let topic = json!({"name": TOPIC, "mirroredFrom": null, "partitions": [partition]});
    let told = describe_history(&doppel, json!({"topics": [TOPIC], "failovers": true}));
    assert_eq!(told, json!({"ok": {"topics": [topic]}}));

    let refused = describe_history(&doppel, json!({"topics": vec![TOPIC; 1001]}));
    assert_names(
        refused["error"]["message"].as_str().unwrap(),
        &["at most 1000"],
    );

    // The failover is in the log, so the way back needs no mirror on the other side.
    write(&source, "lost");
    source.mirror("back", doppel.address(), TOPIC);
    await_same_log(&doppel, &source);
    assert_eq!(source.diverged(TOPIC, 0), [["lost"]]);
}

#[test]
fn a_source_that_tells_no_history_is_judged_by_its_batches() {
    let (old, new) = (origin(), ProxiedSource::start_with(brisk));
    new.pose_as_doppel_without_history();
    new.node.mirror("dr", old.address(), TOPIC);
    await_same_log(&old, &new.node);
    new.node.cli("mirror pause dr").succeeds();
    write(&old, "lost too");
    let by_batches = ["comes from this cluster", "mirrored back"];
    assert_refused(&old, &new.address, "--truncate", &by_batches);

    new.node.cli("mirror stop dr").succeeds();
    write(&new.node, "new");
    old.cli("mirror start back").succeeds();
    await_same_log(&new.node, &old);
    assert_eq!(old.diverged(TOPIC, 0), [["lost", "too"]]);
}
