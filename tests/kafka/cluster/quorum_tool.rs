//! Kafka's `kafka-metadata-quorum` against a cluster of doppel nodes.

use doppel_harness::kafka::Driver;

use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, PATIENCE, assert_names};

#[test]
fn kafka_metadata_quorum_describes_a_cluster_and_a_lone_node() {
    let mut cluster = Cluster::start();
    let observer = cluster.launch_next(|node| node);
    cluster[observer].wait_until_ready().unwrap();
    let mut driver = Driver::start_for_tools().unwrap();
    let mut describe = |node: &Doppel, flags: &[&str]| {
        let class = "org.apache.kafka.tools.MetadataQuorumCommand";
        let args = [&["--bootstrap-server", node.address(), "describe"], flags].concat();
        let outcome = driver.run_tool(class, &args, "", PATIENCE).unwrap();
        assert_eq!(outcome.status, 0, "{outcome:?}");
        outcome.stdout
    };

    let status = describe(&cluster[observer], &["--status"]);
    let line = |name| status.lines().find(|it| it.starts_with(name)).unwrap();
    assert_names(
        line("ClusterId"),
        &[&cluster.metadata(1).cluster_id.unwrap()],
    );
    for voter in cluster.voters.setting().split(',') {
        let (id, address) = voter.split_once('@').unwrap();
        assert_names(line("CurrentVoters"), &[&format!("\"id\": {id}"), address]);
    }
    assert_names(line("CurrentObservers"), &["\"id\": 4"]);

    let table = describe(&cluster[1], &["--replication", "--human-readable"]);
    let roles = table
        .lines()
        .skip(1)
        .filter_map(|it| it.split_whitespace().last());
    assert!(
        roles.eq(["Leader", "Follower", "Follower", "Observer"]),
        "{table}"
    );
    assert_names(&describe(&Doppel::start(), &["--status"]), &["\"id\": 1"]);
}
