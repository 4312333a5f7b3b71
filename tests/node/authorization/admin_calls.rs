//! The rules of doppel's own calls, and what the log says of them.

use std::collections::BTreeSet;

use doppel_runtime::TopicId;
use kafka_protocol::ResponseError::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
use kafka_protocol::messages::ApiVersionsRequest;
use serde_json::{Value, json};

use super::site::{Site, cli_as, guest, stranger};
use crate::rig::calls::metadata_request;
use crate::rig::wire::{framed, header};
use crate::rig::{Doppel, Wire, assert_names};

const CHANGES_MIRRORS: &[i16] = &[
    32000, 32001, 32002, 32007, 32008, 32013, 32014, 32015, 32016, 32017, 32019, 32020, 32021,
    32030, 32031,
];
const CHANGES_THE_CLUSTER: &[i16] = &[32011, 32012, 32040, 32041, 32050];
const LOOKS: &[i16] = &[32003, 32004, 32005, 32006, 32010, 32022, 32042];
const HISTORY: i16 = 32018;
const HAND_OVER: i16 = 32021;
const CATCH_UP: i16 = 32043;

fn send(wire: &mut Wire, key: i16, body: &Value) {
    wire.send_bytes(&framed(
        &[header(key, 0, 1), body.to_string().into_bytes()].concat(),
    ));
}

fn call(wire: &mut Wire, key: i16, body: &Value) -> Value {
    send(wire, key, body);
    serde_json::from_slice(&wire.receive_frame().unwrap()[8..]).unwrap()
}

#[test]
fn each_call_needs_a_login_and_its_one_right() {
    let site = Site::start();
    let advertised = site.wire().call(0, &ApiVersionsRequest::default()).api_keys;
    let keys = BTreeSet::from_iter(
        advertised
            .iter()
            .map(|it| it.api_key)
            .filter(|&it| it >= 32000),
    );
    let ruled = [
        CHANGES_MIRRORS,
        CHANGES_THE_CLUSTER,
        LOOKS,
        &[HISTORY, CATCH_UP],
    ]
    .concat();
    assert_eq!(keys, BTreeSet::from_iter(ruled), "a call has no row");
    // Only HandOver makes sense of it. The others that are allowed find it malformed, or have no fields.
    let body = json!({ "to": "other", "topics": [], "action": "close" });
    for &key in &keys {
        let mut wire = stranger(&site);
        send(&mut wire, key, &body);
        assert!(wire.is_closed(), "{key}");
    }

    let mut wire = guest(&site, "alice");
    let is_refused = |answer: Value| answer["error"]["code"] == ClusterAuthorizationFailed.code();
    for (operation, allowed, may_look) in [
        ("alter-configs", Vec::new(), false),
        ("describe", LOOKS.to_vec(), true),
        ("cluster-action", CHANGES_MIRRORS.to_vec(), true),
        ("alter", [CHANGES_THE_CLUSTER, LOOKS].concat(), true),
    ] {
        site.cli(&format!(
            "acl add --allow alice --cluster --operation {operation}"
        ))
        .succeeds();
        let passed = keys
            .iter()
            .filter(|&&key| !is_refused(call(&mut wire, key, &body)));
        let expected = allowed.iter().chain(&[HISTORY, CATCH_UP]);
        assert_eq!(
            BTreeSet::from_iter(passed),
            BTreeSet::from_iter(expected),
            "{operation}"
        );
        let look = json!({ "to": "other", "topics": [], "action": "look" });
        assert_eq!(is_refused(call(&mut wire, HAND_OVER, &look)), !may_look);
        // With no ID of a cluster, a plan that is allowed ends before it connects.
        let wish = json!({ "name": "back", "insistsOnName": false,
            "address": site.address(), "insistsOnAddress": false });
        let plan = json!({ "to": "", "topics": [], "action": { "plan": wish } });
        assert_eq!(
            is_refused(call(&mut wire, HAND_OVER, &plan)),
            operation != "cluster-action"
        );
        site.cli("acl remove --allow alice").succeeds();
    }

    site.create_topic("open", 1);
    site.create_topic("closed", 1);
    site.cli("acl add --allow alice --topic open --operation read")
        .succeeds();
    let history = call(&mut wire, HISTORY, &json!({ "topics": ["open", "closed"] }));
    let topics = history["ok"]["topics"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(topics.iter().map(|it| &it["name"])),
        ["open"]
    );
}

#[test]
fn a_look_needs_describe_on_each_topic_or_cluster_action() {
    let site = Site::start();
    let [open, closed] = ["open", "closed"].map(|topic| {
        site.create_topic(topic, 1);
        TopicId::from(site.wire().topic(topic).topic_id.into_bytes())
    });
    for flags in ["--cluster", "--topic open"] {
        let line = format!("acl add --allow alice {flags} --operation describe");
        site.cli(&line).succeeds();
    }
    let mut wire = guest(&site, "alice");
    let mut look = |topics: &[TopicId]| {
        let body = json!({ "to": "other", "topics": topics, "action": "look" });
        call(&mut wire, HAND_OVER, &body)
    };
    assert!(look(&[open])["ok"]["roles"][0].is_object());
    assert_eq!(
        look(&[open, closed])["error"]["code"],
        TopicAuthorizationFailed.code()
    );
    assert_eq!(
        look(&[TopicId::random()])["error"]["code"],
        ClusterAuthorizationFailed.code()
    );
    site.cli("acl add --allow alice --cluster --operation cluster-action")
        .succeeds();
    assert!(look(&[open, closed])["ok"]["roles"][1].is_object());
}

#[test]
fn an_operator_changes_a_mirror_a_viewer_cannot_even_by_its_rate_and_the_log_names_both() {
    let (source, site) = (Doppel::start(), Site::start());
    source.create_topic("t", 1);
    site.cli("acl add --allow alice --cluster --operation cluster-action,describe,alter-configs")
        .succeeds();
    site.cli("acl add --allow bob --cluster --operation alter-configs")
        .succeeds();
    let run = |user, line: &str| cli_as(&site, user, line, "");
    run(
        "alice",
        &format!(
            "mirror create dr --source {} --config client.id=not-for-the-log",
            source.address()
        ),
    )
    .succeeds();
    run("alice", "mirror start dr --topics t").succeeds();
    let rate = "mirror.name.dr.throttled.rate";
    run("alice", &format!("config set {rate}=7654321")).succeeds();

    run("bob", "mirror describe dr").refuses(&["User:bob", "lacks Describe"]);
    assert!(
        !run("bob", "config describe")
            .succeeds()
            .stdout
            .contains(rate)
    );
    site.cli("acl add --allow bob --cluster --operation describe")
        .succeeds();
    assert_names(
        &run("bob", "mirror describe dr").succeeds().stdout,
        &["MIRRORING"],
    );
    for line in [
        "mirror stop dr",
        &format!("config set {rate}=1"),
        &format!("config unset {rate}"),
    ] {
        run("bob", line).refuses(&["lacks ClusterAction"]);
    }
    assert_names(
        &run("bob", "config describe").succeeds().stdout,
        &[rate, "7654321"],
    );

    let log = site.log().unwrap();
    assert_names(
        &log,
        &[
            "User:alice at 127.0.0.1 asks to create mirror 'dr'",
            "User:alice at 127.0.0.1 asks to start mirror 'dr' for the topics 't'",
            "User:alice at 127.0.0.1 has set the rate of mirror 'dr'",
            "refused StopMirror from User:bob at 127.0.0.1, who lacks ClusterAction on Cluster",
        ],
    );
    assert!(
        !log.contains("not-for-the-log") && !log.contains("7654321"),
        "{log}"
    );
}

#[test]
fn a_flood_of_refusals_gets_few_lines_and_a_name_cannot_forge_one() {
    let site = Site::start();
    let mut request = metadata_request("x\nforged");
    let topics = request.topics.as_mut().unwrap();
    topics.extend((0..5000).flat_map(|it| metadata_request(&format!("t{it}")).topics.unwrap()));
    let answers = guest(&site, "alice").call(12, &request).topics;
    assert!(
        answers.len() == 5001
            && answers
                .iter()
                .all(|it| it.error_code == TopicAuthorizationFailed.code())
    );
    guest(&site, "bob").topic("t");
    let log = site.log().unwrap();
    assert_names(
        &log,
        &[r"Topic 'x\nforged'", "too many refusals", "from User:bob"],
    );
    assert!(log.lines().count() < 100, "{log}");
}
