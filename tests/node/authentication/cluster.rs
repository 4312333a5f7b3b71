//! Replication and Raft over secured listeners. The first listener is plain, for the test's own calls.

use std::time::Duration;

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use doppel_harness::security::{Authority, Listener, Subject, TokenEndpoint};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Site, await_log, through};
use crate::rig::cluster::Cluster;
use crate::rig::{PATIENCE, Wire, eventually};

const JAAS: &str = "listener.name.inner.scram-sha-512.sasl.jaas.config";

fn inner(node: NodeBuilder, listener: Listener, principal: &str) -> NodeBuilder {
    (node
        .listener(listener)
        .set("inter.broker.listener.name", "INNER"))
    .set(
        "authorizer.class.name",
        "kafka.security.authorizer.AclAuthorizer",
    )
    .set("super.users", format!("User:ANONYMOUS;User:{principal}"))
}

fn scram_login(user: &str, password: &str) -> String {
    format!("a.ScramLoginModule required username={user} password={password};")
}

/// A transaction over partitions on every node, whose markers and records travel between them.
fn replicate(cluster: &Cluster, topic: &str) {
    cluster.create_on(
        topic,
        &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]],
        &[("min.insync.replicas", "3")],
    );
    cluster.await_in_sync(&[topic]);
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("transactional.id", topic);
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    for partition in 0..3 {
        producer
            .send(
                BaseRecord::<(), _>::to(topic)
                    .partition(partition)
                    .payload("whole"),
            )
            .unwrap();
    }
    producer.commit_transaction(PATIENCE).unwrap();
    for (id, partition) in (1..=3).zip(0..) {
        eventually("the marker has reached every replica", || {
            ensure!(
                cluster[id]
                    .wire()
                    .fetch(topic, partition, 0)
                    .last_stable_offset
                    == 2
            );
            Ok(())
        });
    }
}

#[test]
fn nodes_log_in_to_each_other_with_a_seeded_user_and_nobody_else_gets_a_seat() {
    let site = Site::new();
    let secure = |node| {
        let listener = Listener::new("INNER", "SASL_SSL")
            .presenting(&site.server)
            .trusting(site.authority.certificate());
        inner(
            node,
            listener.scram().set("connections.max.reauth.ms", 4000),
            "node",
        )
        .set("sasl.mechanism.inter.broker.protocol", "SCRAM-SHA-512")
        .set(JAAS, scram_login("node", "right"))
        .set(
            "sasl.scram.seed.users",
            "SCRAM-SHA-512=[name=node,password=right];SCRAM-SHA-512=[name=app,password=apps]",
        )
    };
    let mut cluster = Cluster::start_with(3, |_, node| secure(node));
    replicate(&cluster, "first");

    // The commands go to each node's address on the listener that they came through.
    let lines = [
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-512",
        "sasl.username=node",
        "sasl.password=right",
    ];
    let (file, address) = (site.file(&lines), cluster[1].address_of("INNER"));
    let seen = through(&address, &file, "cluster describe")
        .succeeds()
        .stdout;
    let plain = cluster[1].cli("cluster describe").succeeds().stdout;
    for node in &cluster.nodes {
        assert!(
            seen.contains(&node.address_of("INNER")) && !seen.contains(node.address()),
            "{seen}"
        );
        assert!(
            plain.contains(node.address()) && !plain.contains(&node.address_of("INNER")),
            "{plain}"
        );
    }

    let mut wire = Wire::connect(&cluster.voters.address(1));
    wire.send_bytes(b"DPQ\x01\x01\0\0\0\0\0\0\0\0\0\0\0\x04null");
    await_log(&cluster[1], "it does not speak TLS");
    for (user, password, told) in [
        ("node", "wrong", "Invalid username or password"),
        ("app", "apps", "User:app may not use the peer port"),
    ] {
        let id = cluster.launch_next(|node| secure(node).set(JAAS, scram_login(user, password)));
        await_log(&cluster[id], told);
        cluster.nodes.pop();
    }

    // No node has anyone's metadata to check a login against until it has started.
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.kill().unwrap());
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.launch().unwrap());
    cluster.await_start();
    replicate(&cluster, "second");
}

#[test]
fn nodes_know_each_other_by_their_certificates() {
    let site = Site::new();
    let secure = |node, identity| {
        let listener = Listener::new("INNER", "SSL")
            .presenting(identity)
            .mutual(site.authority.certificate());
        inner(node, listener, "CN=server")
    };
    let mut cluster = Cluster::start_with(3, |_, node| secure(node, &site.server));
    replicate(&cluster, "t");
    let other = Authority::new().unwrap();
    let stranger = other.issue(&Subject::server()).unwrap();
    cluster.launch_next(|node| secure(node, &stranger));
    await_log(&cluster[1], "its certificate is from an unknown CA");
    cluster.await_nodes(1..=3);
}

#[test]
fn the_quorum_keeps_its_leader_while_the_nodes_tokens_expire() {
    let tokens = TokenEndpoint::start().unwrap();
    tokens.admit("node", "secret", Duration::from_secs(5), None);
    let cluster = Cluster::start_with(3, |_, node| {
        let jaas = "a.OAuthBearerLoginModule required clientId=node clientSecret=secret;";
        let listener = Listener::new("INNER", "SASL_PLAINTEXT")
            .oauth(&tokens)
            .set("oauthbearer.sasl.jaas.config", jaas);
        inner(node, listener, "node")
            .set("sasl.mechanism.inter.broker.protocol", "OAUTHBEARER")
            .set("sasl.oauthbearer.token.endpoint.url", tokens.token_url())
            // So that only a closed or refused connection can cause an election.
            .set("controller.quorum.fetch.timeout.ms", 8000)
    });
    let epoch = || {
        let response = cluster[1]
            .wire()
            .call(2, &crate::rig::calls::describe_quorum_request());
        response.topics[0].partitions[0].leader_epoch
    };
    replicate(&cluster, "first");
    let (before, issued) = (epoch(), tokens.issued_to("node").len());
    eventually("each node has had three more tokens", || {
        ensure!(tokens.issued_to("node").len() >= issued + 9);
        Ok(())
    });
    replicate(&cluster, "second");
    assert_eq!(epoch(), before);
}
