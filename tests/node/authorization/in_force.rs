//! ACLs, users and quotas hold on open connections, across a crash, and on every node.

use anyhow::ensure;
use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, FetchRequest};

use super::site::{Site, can_log_in, cli_as, guarded, guest};
use crate::rig::calls::{FETCH_VERSION, PRODUCE_VERSION, fetch_request, produce_request};
use crate::rig::cluster::Cluster;
use crate::rig::{batch, eventually};

#[test]
fn an_idle_fetch_session_notices_that_its_right_has_gone_and_come_back() {
    let site = Site::start();
    site.create_topic("t", 1);
    let flags = "--allow alice --topic t --operation read";
    site.cli(&format!("acl add {flags}")).succeeds();
    let mut wire = guest(&site, "alice");
    let session = wire
        .call(
            FETCH_VERSION,
            &fetch_request("t", [(0, 0)]).with_session_epoch(0),
        )
        .session_id;
    let mut epochs = 1..;
    let mut news = || {
        let request = FetchRequest::default()
            .with_session_id(session)
            .with_session_epoch(epochs.next().unwrap());
        let response = wire.call(FETCH_VERSION, &request);
        assert_eq!(response.error_code, 0);
        let partitions = response.responses.into_iter().flat_map(|it| it.partitions);
        Vec::from_iter(
            partitions.map(|it| (it.error_code, it.records.is_some_and(|it| !it.is_empty()))),
        )
    };
    assert_eq!(news(), []);
    site.cli(&format!("acl remove {flags}")).succeeds();
    assert_eq!(news(), [(TopicAuthorizationFailed.code(), false)]);
    site.produce("t", 0, &["secret"]);
    assert_eq!(news(), [(TopicAuthorizationFailed.code(), false)]);
    site.cli(&format!("acl add {flags}")).succeeds();
    assert_eq!(news(), [(0, true)]);
}

#[test]
fn a_quota_binds_its_user_alone() {
    let site = Site::start();
    site.create_topic("t", 1);
    site.cli("acl add --allow * --producer --topic t")
        .succeeds();
    site.cli("config set --user alice producer_byte_rate=100")
        .succeeds();
    let request = produce_request("t", [(0, batch::plain(&[[b'x'; 5000]]))]);
    let is_throttled = |user| {
        guest(&site, user)
            .call(PRODUCE_VERSION, &request)
            .throttle_time_ms
            > 0
    };
    assert_eq!(
        ["bob", "alice", "bob"].map(is_throttled),
        [false, true, false]
    );
}

#[test]
fn a_request_for_nodes_is_free_of_quotas_only_with_cluster_action() {
    let site = Site::start();
    site.cli("acl add --allow bob --cluster --operation cluster-action")
        .succeeds();
    for user in ["alice", "bob"] {
        let line = format!("config set --user {user} request_percentage=0.0001");
        site.cli(&line).succeeds();
    }
    let (mut alice, mut bob) = (guest(&site, "alice"), guest(&site, "bob"));
    let request = AddPartitionsToTxnRequest::default();
    eventually("alice is throttled", || {
        assert_eq!(bob.call(4, &request).throttle_time_ms, 0);
        ensure!(alice.call(4, &request).throttle_time_ms > 0);
        Ok(())
    });
    assert_eq!(bob.call(4, &request).throttle_time_ms, 0);
}

#[test]
fn acls_and_users_survive_kill_9_in_the_log_and_in_a_snapshot() {
    for is_in_snapshot in [false, true] {
        let bytes = if is_in_snapshot { 1 } else { 1 << 30 };
        let mut site = Site::start_with(|node| {
            node.set("metadata.log.max.record.bytes.between.snapshots", bytes)
        });
        site.cli_with(&["user", "set", "ann"], "secret").succeeds();
        site.cli("acl add --allow alice --allow bob --operation all --topic t --prefixed")
            .succeeds();
        site.cli("acl remove --allow bob").succeeds();
        site.cli("acl add --deny alice --operation all --topic the-last")
            .succeeds();
        let (snapshot, mut fillers) = (site.data_dir().join("metadata/snapshot"), 0..);
        if is_in_snapshot {
            eventually("a snapshot has the last binding", || {
                site.create_topic(&format!("filler-{}", fillers.next().unwrap()), 1);
                ensure!(String::from_utf8_lossy(&std::fs::read(&snapshot)?).contains("the-last"));
                Ok(())
            });
        }
        site.restart().unwrap();
        assert!(site.can_log_in(("ann", 512, "secret")));
        let is_refused = |(user, topic)| {
            guest(&site, user).topic(topic).error_code == TopicAuthorizationFailed.code()
        };
        assert_eq!(
            [("alice", "t1"), ("alice", "the-last"), ("bob", "t1")].map(is_refused),
            [false, true, true]
        );
    }
}

#[test]
fn a_cluster_replicates_under_its_authorizer_and_every_node_has_its_acls_and_seed() {
    let seed = "SCRAM-SHA-256=[name=admin,password=secret]";
    let cluster = Cluster::start_with(3, |_, node| {
        guarded(node).set("sasl.scram.seed.users", seed)
    });
    cluster.create_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    cluster[2]
        .cli("acl add --allow alice --producer --topic t")
        .succeeds();
    for node in &cluster.nodes {
        assert!(can_log_in(node, ("admin", 256, "secret")));
        eventually("the node has the bindings", || {
            ensure!(guest(node, "alice").topic("t").error_code == 0);
            Ok(())
        });
    }
    cli_as(&cluster[3], "alice", "topic produce t", "kept\n").succeeds();
    cli_as(&cluster[3], "bob", "topic produce t", "refused\n").refuses(&["authoriz"]);
    assert_eq!(cluster[1].consume("t", 0), ["kept"]);
}
