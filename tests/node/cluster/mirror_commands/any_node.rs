use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::Value;

use super::{append, await_records, leaders, quick, statuses};
use crate::groups::calls::{commit, commit_request, coordinating};
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, assert_names, batch, eventually};

#[track_caller]
fn await_printed(node: &Doppel, line: &str, text: &str) {
    eventually(&format!("`{line}` prints {text}"), || {
        let outcome = node.cli(line);
        ensure!(outcome.stdout.contains(text), "{outcome:#?}");
        Ok(())
    });
}

#[test]
fn each_command_works_through_any_node_and_the_refresh_outlives_a_frozen_one() {
    let source = Doppel::start_with(|node| node.set("offsets.topic.num.partitions", 1));
    let mut cluster = Cluster::start_with(3, |id, node| {
        let node = quick(node).set("broker.rack", ["a", "a", "b"][id as usize - 1]);
        node.set("mirror.group.offset.sync.interval.ms", 200)
    });
    for topic in ["shop-orders", "shop-empty", "shop-used", "shop-gone"] {
        source.wire().create_topic(topic, 3);
        source
            .wire()
            .append_to_all(topic, 3, &batch::plain(&["one"]));
    }
    for topic in ["shop-empty", "shop-used"] {
        cluster[1].create_topic(topic, 3);
    }
    let on_third = leaders(&cluster, 1, "shop-used")
        .iter()
        .position(|&it| it == 3);
    append(&cluster, 1, "shop-used", on_third.unwrap() as i32, "local");

    let create = format!("mirror create dr --source {} --config", source.address());
    (cluster[2].cli(&format!("{create} replication.factor=4")))
        .refuses(&["replication.factor", "the cluster has 3"]);
    cluster[2]
        .cli(&format!("{create} replication.factor=3"))
        .succeeds();
    (cluster[3].cli("mirror alter dr --config replication.factor=4"))
        .refuses(&["the cluster has 3"]);
    let started = cluster[2].cli("mirror start dr --topics shop-.*").exits(1);
    assert_names(
        &started.stderr,
        &["refused shop-used", "records of its own"],
    );
    for topic in ["shop-orders", "shop-empty", "__mirror_state"] {
        let partitions = cluster.await_partitions(2, topic, |it| it.isr_nodes.len() == 3);
        let preferred = BTreeSet::from_iter(partitions.iter().map(|it| it.replica_nodes[0]));
        assert_eq!(preferred.len(), 3, "{partitions:?}");
    }
    cluster[3].wait_for_end("dr", 1);
    assert_names(
        &cluster[3].cli("mirror describe dr").stderr,
        &["'shop-used' is selected"],
    );
    assert_names(
        &cluster[2].cli("mirror verify dr").succeeds().stdout,
        &["9 of 9"],
    );
    assert_eq!(cluster[3].check("dr").verdicts("disk"), ["ok"; 3]);
    cluster[2].cli("mirror pause dr").succeeds();
    cluster[3].cli("mirror resume dr").succeeds();
    cluster[2]
        .cli("mirror resync dr --topics shop-empty")
        .succeeds();

    // Only the refresh can tell a deleted topic from one that a broker has not heard of.
    source.cli("topic delete shop-gone").succeeds();
    cluster[2].wait_for("dr", "every leader has heard", |it| {
        (it.topic == "shop-gone") == (it.state == "FAILED")
    });
    let recovered = cluster[3].cli("mirror recover dr --topics shop-gone --no-wait");
    assert_names(&recovered.succeeds().stdout, &["1 topic"]);

    cluster[3]
        .cli("mirror alter dr --config replication.factor=2")
        .succeeds();
    source.wire().create_topic("shop-pairs", 3);
    let pairs = cluster.await_partitions(3, "shop-pairs", |it| it.replica_nodes.len() == 2);
    assert!(
        pairs.iter().all(|it| it.replica_nodes.contains(&3.into())),
        "{pairs:?}"
    );
    cluster[3]
        .cli("mirror alter dr --delete-config replication.factor")
        .succeeds();
    source.wire().create_topic("shop-single", 3);
    cluster.await_partitions(3, "shop-single", |it| it.replica_nodes.len() == 1);
    let refreshes = |node: &Doppel| node.log().unwrap().contains("has discovered topic");
    assert_eq!(
        [1, 2, 3].map(|id| refreshes(&cluster[id])),
        [true, false, false]
    );

    cluster[1].freeze().unwrap();
    assert_eq!(statuses(&cluster[3], "dr").len(), 15);
    source.wire().create_topic("shop-later", 1);
    source
        .cli("topic alter shop-orders --partitions 4")
        .succeeds();
    source
        .cli("config set --topic shop-orders retention.bytes=123456789")
        .succeeds();
    let request = commit_request("billing", "shop-orders", &[(0, 1)]);
    commit(&mut coordinating(source.wire()), 8, &request);
    cluster.await_nodes([2, 3]);
    await_printed(&cluster[3], "mirror describe dr", "shop-later");
    await_printed(
        &cluster[3],
        "config describe --topic shop-orders",
        "123456789",
    );
    await_printed(&cluster[3], "group describe billing", "shop-orders");
    let grown = cluster.await_partitions(3, "shop-orders", |_| true);
    assert_eq!(
        Vec::from_iter(grown.iter().map(|it| it.replica_nodes.len())),
        [3; 4]
    );

    let stop = cluster[3].cli("mirror stop dr --topics shop-single --timeout 1");
    assert_names(&stop.exits(1).stderr, &["timed out"]);
    let mut single = statuses(&cluster[2], "dr --topics shop-single");
    single.retain(|it| it["leader"] == Value::Null);
    assert_eq!((single.len(), &single[0]["state"]), (1, &"STOPPING".into()));
    assert_names(
        &single[0]["errorMessage"].to_string(),
        &["no leader", "start node 1"],
    );
    cluster[3]
        .cli("mirror stop dr --topics shop-orders")
        .succeeds();
    append(&cluster, 3, "shop-orders", 0, "two");
    cluster[3]
        .check("dr")
        .the("protection", "problem", "no working leader");
    assert_names(
        &cluster[3].cli("mirror list").succeeds().stdout,
        &["STOPPING:1"],
    );
    cluster[2].cli("mirror delete dr").exits(1);

    cluster[1].thaw().unwrap();
    cluster[2].cli("mirror stop dr").succeeds();
    cluster[3].cli("mirror delete dr").succeeds();
    await_records(&cluster[2], "shop-orders", 0, &["one", "two"]);
}
