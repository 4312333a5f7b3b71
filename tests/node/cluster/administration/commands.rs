//! `doppel cluster`, and the other commands while nodes come and go.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::ensure;
use doppel_harness::Voters;
use serde_json::{Value, json};

use super::steady;
use crate::rig::cluster::Cluster;
use crate::rig::{DOPPEL, Doppel, Outcome, assert_names, eventually, run, scratch_dir};

/// Runs a command with all the nodes as its bootstrap servers, the first of them first.
#[track_caller]
fn through_any(cluster: &Cluster, line: &str) -> Outcome {
    let mut command = Command::new(DOPPEL);
    command.args(line.split(' '));
    run(
        command.args(["--bootstrap-server", &cluster.bootstrap()]),
        "",
    )
}

#[track_caller]
fn state(node: &Doppel) -> Value {
    node.cli("cluster describe --all --json").succeeds().json()
}

/// One field of each of the nodes or the partitions.
fn each(state: &Value, list: &str, field: &str) -> Value {
    let entries = state[list].as_array().unwrap().iter();
    entries.map(|it| it[field].clone()).collect()
}

#[test]
fn a_lone_node_grows_into_a_cluster_and_one_of_its_nodes_is_replaced() {
    let mut first = Doppel::start_with(|node| steady(node).set("offsets.topic.num.partitions", 3));
    first.create_topic("orders", 6);
    first.produce("orders", 4, &["a", "b"]);
    let alone = first.cli("cluster describe").succeeds();
    assert_names(
        &alone.stdout,
        &["Controller:  1", "6 partitions: 0 offline"],
    );
    (first.cli("cluster reassign --replication-factor 3")).refuses(&["orders needs 3 nodes"]);
    first.cli("topic consume orders --group billing").succeeds();

    first.terminate().unwrap();
    let voters = Voters::reserve(3).unwrap();
    first.set("controller.quorum.voters", voters.setting());
    first.restart().unwrap();
    let mut cluster = Cluster {
        nodes: vec![first],
        voters,
    };
    for _ in 2..=3 {
        let id = cluster.launch_next(steady);
        cluster[id].wait_until_ready().unwrap();
    }
    cluster[1].cli("cluster describe --wait").succeeds();
    let grow = "cluster reassign --spread --replication-factor 3 --json";
    let planned: Value = cluster[2]
        .cli(&format!("{grow} --dry-run"))
        .succeeds()
        .json();
    assert_eq!(
        planned.as_array().unwrap().last().unwrap()["from"],
        json!([1])
    );
    assert_eq!(state(&cluster[3])["partitions"][8]["replicas"], json!([1]));
    cluster[2].cli(grow).succeeds();
    assert_eq!(cluster[3].cli(grow).succeeds().json::<Value>(), json!([]));
    let grown = state(&cluster[1]);
    assert_eq!(each(&grown, "nodes", "replicas"), json!([9, 9, 9]));
    assert_eq!(each(&grown, "nodes", "leaders"), json!([3, 3, 3]));
    assert_eq!(grown["voters"], json!([1, 2, 3]));

    // The first node dies for good, and the commands go on without a pause of their own.
    cluster[1].kill().unwrap();
    through_any(&cluster, "topic create later --replication-factor 2").succeeds();
    let groups = through_any(&cluster, "group list").succeeds();
    assert_names(&groups.stdout, &["billing"]);
    cluster.await_nodes([2, 3]);
    through_any(&cluster, "config set --broker 1 log.retention.ms=5").succeeds();
    through_any(&cluster, "config describe --broker 1").refuses(&["node 1 is down"]);
    let sick = through_any(&cluster, "cluster describe --wait --timeout 0").exits(1);
    assert_names(&sick.stdout, &["FENCED", "under-replicated"]);
    through_any(&cluster, "cluster elect").refuses(&["node 1, is down"]);
    through_any(&cluster, "cluster unregister 1").refuses(&["--drain 1"]);
    through_any(&cluster, "cluster reassign --drain 1").refuses(&["needs 3 nodes"]);

    let fourth = cluster.launch_next(steady);
    cluster[fourth].wait_until_ready().unwrap();
    through_any(&cluster, "cluster reassign --drain 1").succeeds();
    through_any(&cluster, "cluster unregister 1").refuses(&["remove-voter 1"]);
    through_any(&cluster, "cluster add-voter 9").refuses(&["no node 9"]);
    for line in [
        "remove-voter 1",
        "add-voter 4",
        "unregister 1",
        "unregister 1",
    ] {
        through_any(&cluster, &format!("cluster {line}")).succeeds();
    }
    through_any(&cluster, "cluster describe --wait").succeeds();
    let replaced = state(&cluster[4]);
    assert_eq!(each(&replaced, "nodes", "id"), json!([2, 3, 4]));
    assert_eq!(replaced["voters"], json!([2, 3, 4]));
    cluster[2]
        .cli("cluster reassign orders-4 --to 4")
        .succeeds();
    assert_eq!(cluster[3].consume("orders", 4), ["a", "b"]);
    let placed: Value = cluster[2]
        .cli("placement show --node 4 --json")
        .succeeds()
        .json();
    let held = placed["partitions"].as_array().unwrap().iter();
    assert_eq!(held.filter(|it| it["topic"] == "orders").count(), 6);
}

#[test]
fn a_throttled_move_is_shown_cancelled_and_finished_and_leaders_are_elected() {
    let mut cluster = Cluster::start_with(3, |_, node| steady(node));
    cluster[1].create_topic("orders", 1);
    cluster[2]
        .cli("cluster reassign orders-0 --to 1")
        .succeeds();
    let value = "x".repeat(500_000);
    for _ in 0..8 {
        cluster[3].produce("orders", 0, &[&value]);
    }
    let throttles = |cluster: &Cluster| {
        let lines = ["--topic orders", "--broker 2"].map(|of| {
            let described = cluster[1].cli(&format!("config describe {of} --json"));
            described.succeeds().json::<Vec<Value>>()
        });
        let set = lines
            .iter()
            .flatten()
            .filter(|it| it["source"] != "default");
        set.filter(|it| it["name"].as_str().unwrap().contains("throttled"))
            .count()
    };

    let slow = "cluster reassign --topics orders --to 2,1 --throttle 1";
    cluster[2]
        .cli(&format!("{slow} --timeout 0"))
        .refuses(&["still moving", "--cancel"]);
    let moving = &state(&cluster[3])["partitions"][0];
    assert_eq!(moving["moving"], json!({ "from": [1], "to": [2, 1] }));
    assert_eq!(
        (&moving["underReplicated"], throttles(&cluster)),
        (&json!(false), 4)
    );
    cluster[3].cli("cluster reassign --cancel").succeeds();
    assert_eq!(
        each(&state(&cluster[1]), "partitions", "replicas"),
        json!([[1]])
    );
    assert_eq!(throttles(&cluster), 0);
    cluster[2].cli(&format!("{slow} --no-wait")).succeeds();
    (cluster[3].cli("cluster reassign --wait --throttle 1000000000")).succeeds();
    assert_eq!(
        each(&state(&cluster[1]), "partitions", "leader"),
        json!([2])
    );
    assert_eq!(throttles(&cluster), 0);

    cluster[2].terminate().unwrap();
    cluster[2].restart().unwrap();
    cluster[3].cli("cluster describe --wait").succeeds();
    for flag in [" --dry-run", ""] {
        let elected = cluster[3].cli(&format!("cluster elect --json{flag}"));
        let expected =
            json!({ "topic": "orders", "partition": 0, "from": 1, "to": 2, "error": null });
        assert_eq!(elected.succeeds().json::<Value>(), json!([expected]));
    }
    assert_names(
        &cluster[1].cli("cluster elect").succeeds().stdout,
        &["already"],
    );

    // The only replica is on a dead node, so only an unclean election ends the move.
    cluster[1]
        .cli("cluster reassign orders-0 --to 2")
        .succeeds();
    cluster[2].kill().unwrap();
    cluster.await_nodes([1, 3]);
    let drained = cluster[1]
        .cli("cluster reassign --drain 2 --no-wait")
        .succeeds();
    assert_names(&drained.stderr, &["orders-0 is offline", "--unclean"]);
    cluster[3].cli("cluster elect --unclean").exits(2);
    cluster[3]
        .cli("cluster elect orders-0")
        .refuses(&["offline", "--unclean"]);
    cluster[3]
        .cli("cluster elect orders-0 --unclean")
        .succeeds();
    cluster[1].cli("cluster reassign --wait").succeeds();
    cluster[1].produce("orders", 0, &["anew"]);
    assert_eq!(cluster[3].consume("orders", 0), ["anew"]);

    cluster[3].kill().unwrap();
    let last = eventually("the last node has no controller", || {
        let described = cluster[1].cli("cluster describe").succeeds();
        ensure!(described.stdout.contains("Controller:  -"));
        Ok(described)
    });
    assert_names(
        &last.stderr,
        &["majority of the voters (1,2,3)", "no answer from node 2,3"],
    );
}

#[test]
fn feature_levels_rise_once_the_node_supports_them() {
    let mut node = Doppel::start();
    let upgrade = |node: &Doppel, flags: &str| node.cli(&format!("cluster upgrade{flags}"));
    assert_eq!(
        upgrade(&node, " --json").succeeds().json::<Value>(),
        json!([])
    );
    upgrade(&node, " --feature mirror.version=3").refuses(&["node 1", "up to level 2"]);
    node.set("unstable.feature.versions.enable", true);
    node.restart().unwrap();
    upgrade(&node, " --dry-run").succeeds();
    assert_eq!(state(&node)["features"]["mirror.version"], 2);
    let raised: Vec<Value> = upgrade(&node, " --json").succeeds().json();
    let names = BTreeSet::from_iter(raised.iter().map(|it| it["feature"].as_str().unwrap()));
    assert_eq!(names, ["cluster.version", "mirror.version"].into());
    assert_eq!(state(&node)["features"]["mirror.version"], 3);
}

#[test]
fn wrong_uses_of_reassign_change_nothing() {
    let node = Doppel::start();
    node.create_topic("orders", 1);
    for usage in [
        "",
        " --to 1",
        " --spread --cancel",
        " --wait --drain 1",
        " orders-0 --topics orders --spread",
        " --drain x",
        " --replication-factor 0",
    ] {
        node.cli(&format!("cluster reassign{usage}")).exits(2);
    }
    for (flags, cause) in [
        ("orders-1 --spread", "no partition orders-1"),
        ("--topics order --spread", "order does not exist"),
        ("--topics ( --spread", "--topics"),
        ("orders-0 --to 1,1", "twice"),
        ("orders-0 --to 2", "no node 2"),
        ("--drain 2", "no node 2"),
        ("--drain 1", "needs 1 node"),
    ] {
        node.cli(&format!("cluster reassign {flags}"))
            .refuses(&[cause]);
    }
    assert_eq!(each(&state(&node), "partitions", "replicas"), json!([[1]]));
}

#[test]
#[ignore = "six nodes"]
fn the_demo_runs_on_two_clusters_of_three_nodes() {
    let dir = scratch_dir();
    let mut demo = Command::new(DOPPEL);
    demo.args(["demo", "--nodes", "3", "--size", "8"]);
    let outcome = run(demo.env("TMPDIR", dir.path()), "").succeeds();
    let parts = [
        "of the standby, which leads",
        "in sync after",
        "intact",
        "All nodes",
    ];
    assert_names(&outcome.stdout, &parts);
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
}
