//! `doppel acl`.

use serde_json::{Value, json};

use super::site::{Site, cli_as};
use crate::rig::Doppel;

/// The rows of a command's table, without their padding.
#[track_caller]
fn rows(node: &Doppel, line: &str) -> Vec<String> {
    let lines = node
        .cli(line)
        .succeeds()
        .lines()
        .into_iter()
        .filter(|it| it.contains("User:"));
    lines
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn bindings_are_added_found_and_removed() {
    let site = Site::start();
    site.cli("acl add --allow alice --consumer --topic logs- --group audit --prefixed")
        .succeeds();
    site.cli("acl add --deny User:* --operation write --topic * --host ::1")
        .succeeds();
    let added = site.cli("acl add --allow CN=b:c,O=d --operation CLUSTER_ACTION --cluster --json");
    assert_eq!(
        added.succeeds().json::<Value>(),
        json!([{ "resourceType": "Cluster", "patternType": "Literal", "name": "kafka-cluster",
            "principal": "User:CN=b:c,O=d", "host": "*", "operation": "ClusterAction", "permission": "Allow" }])
    );
    let covering = [
        "Topic Literal * User:* 0:0:0:0:0:0:0:1 Write Deny",
        "Topic Prefixed logs- User:alice * Read Allow",
        "Topic Prefixed logs- User:alice * Describe Allow",
    ];
    assert_eq!(rows(&site, "acl list --topic logs-1"), covering);
    assert_eq!(
        rows(&site, "acl list --topic logs- --prefixed"),
        covering[1..]
    );
    assert_eq!(rows(&site, "acl remove --topic logs-1"), [""; 0]);
    assert_eq!(
        rows(&site, "acl remove --principal alice --dry-run").len(),
        3
    );
    assert_eq!(rows(&site, "acl list").len(), 5);
    assert_eq!(rows(&site, "acl remove --deny * --host ::1"), covering[..1]);
    assert_eq!(
        rows(&site, "acl remove --allow alice --topic logs- --prefixed"),
        covering[1..]
    );
    assert_eq!(rows(&site, "acl list").len(), 2);
    cli_as(&site, "alice", "acl list", "")
        .refuses(&["User:alice", "lacks Describe on the cluster"]);
}

#[test]
fn a_binding_that_could_match_nothing_is_refused() {
    let site = Site::start();
    for (flags, cause) in [
        ("add --allow a --topic t", "--operation"),
        ("add --topic t --operation read", "--allow"),
        ("add --allow a --operation read", "--topic"),
        (
            "add --allow a --principal b --operation read --topic t",
            "--principal",
        ),
        ("add --allow a --consumer --topic t", "--group"),
        ("add --allow a --producer --topic t --group g", "Group g"),
        ("add --allow a --operation reed --topic t", "Read"),
        (
            "add --allow a --operation write --group g",
            "no operation on a Group",
        ),
        (
            "add --allow a --operation read --topic logs-*",
            "--prefixed",
        ),
        (
            "add --allow a --operation read --topic * --prefixed",
            "alone",
        ),
        (
            "add --allow a --operation read --topic t,u",
            "once for each",
        ),
        (
            "add --deny a --operation read --topic t --host 10.0.0.0/8",
            "IP address",
        ),
        ("add --allow User: --operation read --topic t", "User:NAME"),
        ("remove --operation read", "--topic"),
    ] {
        site.cli(&format!("acl {flags}")).refuses(&[cause]);
    }
    let long = format!(
        "acl add --allow a --operation read --group {}",
        "g".repeat(5000)
    );
    site.cli(&long).refuses(&["4096 bytes"]);
    assert_eq!(rows(&site, "acl list"), [""; 0]);
    Doppel::start()
        .cli("acl list")
        .refuses(&["authorizer.class.name"]);
}
