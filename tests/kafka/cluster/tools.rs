//! Kafka's tools for reassignments, elections and the cluster, against three nodes.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::peer::Java;
use crate::rig::cluster::Cluster;
use crate::rig::{assert_names, eventually, scratch_dir};

const REASSIGN: &str = "reassign.ReassignPartitionsCommand";
const ELECT: &str = "LeaderElectionCommand";

#[test]
fn partitions_are_reassigned_and_leaders_elected_with_kafkas_tools() {
    let (java, dir) = (Java::start_for_tools(), scratch_dir());
    let mut cluster = Cluster::start_with(3, |id, node| {
        node.set("shards", 1)
            .set("broker.rack", format!("rack-{id}"))
            .set("auto.leader.rebalance.enable", false)
    });
    let address = cluster[3].address().to_owned();
    let tool = |class: &str, line: &str| {
        let mut args = Vec::from_iter(line.split(' '));
        let place = usize::from(!line.starts_with('-'));
        args.splice(place..place, ["--bootstrap-server", &address]);
        let outcome = java.run_tool(&format!("org.apache.kafka.tools.{class}"), &args, "");
        assert_eq!(outcome.status, 0, "{line}: {outcome:#?}");
        outcome.stdout
    };
    let file = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).display().to_string()
    };
    let describe = |flag: &str| tool("TopicCommand", &format!("--describe {flag}"));
    tool(
        "TopicCommand",
        "--create --topic orders --replica-assignment 1,1",
    );
    let value = "x".repeat(500_000);
    for _ in 0..8 {
        cluster[1].produce("orders", 0, &[&value]);
    }

    let topics = file(
        "topics",
        r#"{"version": 1, "topics": [{"topic": "orders"}]}"#,
    );
    let line = format!("--generate --topics-to-move-json-file {topics} --broker-list 2,3");
    let generated = tool(REASSIGN, &line);
    let proposal = generated.lines().rfind(|it| it.starts_with('{')).unwrap();
    let target =
        serde_json::from_str::<Value>(proposal).unwrap()["partitions"][0]["replicas"][0].clone();
    let plan = format!("--reassignment-json-file {}", file("plan", proposal));
    let reassign = |flags: &str| tool(REASSIGN, &format!("{flags} {plan}"));
    assert_names(
        &reassign("--execute --throttle 1"),
        &["Successfully started"],
    );
    let moving = format!("orders-0: replicas: {target},1. adding: {target}. removing: 1.");
    assert_names(&tool(REASSIGN, "--list"), &[&moving]);
    assert_names(&reassign("--verify"), &["orders-0 is still in progress"]);
    assert_names(
        &describe("--topic orders"),
        &["Adding Replicas", "throttled.replicas"],
    );
    assert_eq!(describe("--under-replicated-partitions"), "");
    assert_names(
        &reassign("--cancel"),
        &["Successfully cancelled", "orders-0"],
    );
    assert_names(&tool(REASSIGN, "--list"), &["No partition reassignments"]);
    cluster.await_partitions(3, "orders", |it| {
        it.partition_index > 0 || it.replica_nodes == [1]
    });

    let entry = |index| json!({ "topic": "orders", "partition": index, "replicas": [2, 1] });
    let both = json!({ "version": 1, "partitions": [entry(0), entry(1)] });
    file("plan", &both.to_string());
    reassign("--execute --throttle 1");
    reassign("--execute --additional --throttle 1000000000");
    eventually("the moves end", || {
        let verified = reassign("--verify");
        ensure!(verified.contains("Clearing topic-level"), "{verified}");
        assert_eq!(verified.matches("is completed").count(), 2, "{verified}");
        Ok(())
    });
    assert!(!describe("--topic orders").contains("throttled"));
    let sizes = tool("LogDirsCommand", "--describe --topic-list orders");
    assert_eq!(sizes.matches("orders-0").count(), 2, "{sizes}");

    let elect = |flags: &str| tool(ELECT, &format!("--election-type {flags}"));
    let elected = elect("preferred --all-topic-partitions");
    assert_names(&elected, &["Successfully completed", "orders-0"]);
    cluster.await_partitions(3, "orders", |it| it.leader_id == 2);
    let again = elect("preferred --topic orders --partition 0");
    assert_names(&again, &["Valid replica already elected"]);
    assert_names(
        &tool("ClusterTool", "list-endpoints"),
        &["rack-1", "rack-3"],
    );

    // Node 1 falls out of sync, and is then the only replica left.
    cluster[1].kill().unwrap();
    cluster.await_nodes([2, 3]);
    assert_names(&describe("--under-replicated-partitions"), &["Isr: 2"]);
    cluster[2].kill().unwrap();
    cluster[1].restart().unwrap();
    cluster.await_partitions(3, "orders", |it| it.leader_id == -1);
    cluster.await_nodes([1, 3]);
    assert_names(&describe("--unavailable-partitions"), &["Leader: none"]);
    assert_names(
        &elect("unclean --all-topic-partitions"),
        &["Successfully completed"],
    );
    assert_eq!(cluster[3].consume("orders", 0).len(), 8);
}
