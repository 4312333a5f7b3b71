//! The decisions that a `start` takes on logs which other nodes lead.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use anyhow::ensure;
use kafka_protocol::ResponseError::NotLeaderOrFollower;
use kafka_protocol::messages::ApiKey;

use super::{append, await_records, cli, leaders, quick};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::cluster::Cluster;
use crate::rig::{PATIENCE, assert_names, batch, eventually};

/// Holds up the next request of a kind. The first end says when it has come, and dropping the second lets
/// it through.
fn hold(source: &ProxiedSource, key: ApiKey) -> (Receiver<()>, Sender<()>) {
    let ((reached, held), (release, released)) = (channel(), channel::<()>());
    source.tamper(move |passing| {
        if passing.api_key == key as i16 && reached.send(()).is_ok() {
            _ = released.recv();
        }
        Verdict::Untouched
    });
    (held, release)
}

#[test]
fn a_failback_compares_again_with_a_leader_that_was_elected_meanwhile() {
    let (mut old, new) = (
        Cluster::start_with(3, |_, node| quick(node)),
        ProxiedSource::start(),
    );
    old[1]
        .cli("topic create orders --partitions 1 --replication-factor 3")
        .succeeds();
    append(&old, 1, "orders", 0, "shared");
    new.node.mirror("dr", &old.bootstrap(), "orders");
    new.node.wait_for_end("dr", 1);
    new.node.cli("mirror stop dr").succeeds();
    new.node.produce("orders", 0, &["new"]);
    append(&old, 1, "orders", 0, "early");

    let leader = leaders(&old, 1, "orders")[0];
    let (asked, others) = (leader % 3 + 1, (1..=3).filter(move |&it| it != leader));
    let address = old[asked].address().to_owned();
    cli(
        &address,
        &format!("mirror create back --source {}", new.address),
    )
    .succeeds();
    let (held, release) = hold(&new, ApiKey::Fetch);
    let start = thread::spawn(move || cli(&address, "mirror start back --topics orders"));
    held.recv_timeout(PATIENCE).unwrap();
    old[leader].kill().unwrap();
    old.await_nodes(others.clone());
    append(&old, asked, "orders", 0, "late");
    drop((held, release));

    assert_names(
        &start.join().unwrap().succeeds().stdout,
        &["diverged/", "1-2"],
    );
    await_records(&old[asked], "orders", 0, &["shared", "new"]);
    for id in others {
        eventually("the replica has kept what it cut", || {
            let kept = old[id].diverged("orders", 0);
            ensure!(kept == [["early", "late"]], "{kept:?}");
            Ok(())
        });
    }
}

#[test]
fn a_topic_is_reopened_when_the_node_that_has_closed_it_dies() {
    let source = ProxiedSource::start();
    // The frozen leader must outlast the test's look at the closed topic.
    let mut cluster =
        Cluster::start_with(3, |_, node| node.set("broker.session.timeout.ms", 10_000));
    source.node.wire().create_topic("orders", 3);
    cluster[1].create_topic("orders", 3);
    let led_by_third = leaders(&cluster, 1, "orders")
        .iter()
        .position(|&it| it == 3);
    let partition = led_by_third.unwrap() as i32;
    let address = cluster[1].address().to_owned();
    cli(
        &address,
        &format!("mirror create dr --source {}", source.address),
    )
    .succeeds();

    // The topic has looked empty by then, and is closed next.
    let (held, release) = hold(&source, ApiKey::DescribeConfigs);
    let start =
        thread::spawn(move || cli(&address, "mirror start dr --topics orders --timeout 30"));
    held.recv_timeout(PATIENCE).unwrap();
    cluster[2].freeze().unwrap();
    let mut taken = vec!["first"];
    append(&cluster, 3, "orders", partition, "first");
    drop((held, release));
    eventually("the topic is closed", || {
        let answer = cluster[3]
            .wire()
            .offer("orders", partition, &batch::plain(&["more"]));
        taken.extend((answer.error_code == 0).then_some("more"));
        ensure!(answer.error_code == NotLeaderOrFollower.code());
        Ok(())
    });
    cluster[1].kill().unwrap();
    cluster[2].thaw().unwrap();

    append(&cluster, 3, "orders", partition, "last");
    taken.push("last");
    assert_names(&start.join().unwrap().exits(1).stderr, &["refused orders"]);
    await_records(&cluster[3], "orders", partition, &taken);
}
