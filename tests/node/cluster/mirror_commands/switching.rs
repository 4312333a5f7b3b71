use std::thread;

use anyhow::ensure;
use kafka_protocol::ResponseError::PolicyViolation;

use super::{append, await_records, cli, leaders, quick};
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::cluster::Cluster;
use crate::rig::{assert_names, batch, eventually};

#[track_caller]
fn await_read_only(cluster: &Cluster, id: i32) {
    eventually("the topic is read-only", || {
        let leader = leaders(cluster, id, "orders")[1];
        let answer = cluster[leader]
            .wire()
            .offer("orders", 1, &batch::plain(&["probe"]));
        ensure!(answer.error_code == PolicyViolation.code(), "{answer:?}");
        Ok(())
    });
}

#[test]
fn two_clusters_fail_back_and_reverse_while_each_loses_a_node() {
    let [mut a, mut b] = thread::scope(|scope| {
        let start = || Cluster::start_with(3, |_, node| quick(node));
        [scope.spawn(start), scope.spawn(start)].map(|it| it.join().unwrap())
    });
    a[1].cli("topic create orders --partitions 3 --replication-factor 3")
        .succeeds();
    (0..3).for_each(|partition| append(&a, 1, "orders", partition, "shared"));
    b[2].mirror("dr", &a.bootstrap(), "orders");
    b.await_partitions(2, "orders", |it| it.replica_nodes.len() == 3);
    b[3].wait_for_end("dr", 1);
    b[3].cli("mirror stop dr").succeeds();
    for partition in 0..3 {
        append(&a, 1, "orders", partition, "lost");
        append(&b, 1, "orders", partition, "new");
    }
    assert_eq!(
        b[2].check("dr").the("growth", "problem", "past").amount,
        Some(3)
    );

    a[2].mirror("back", &b.bootstrap(), "orders");
    for partition in 0..3 {
        await_records(&a[3], "orders", partition, &["shared", "new"]);
    }
    assert_eq!(b[3].check("dr").verdicts("growth"), ["ok"]);
    b[1].cli("mirror delete dr").succeeds();

    // A backlog holds each `reverse` while it drains.
    a[3].cli("mirror alter back --config throttled.rate=1")
        .succeeds();
    let mut records = vec!["shared".to_owned(), "new".to_owned()];
    for number in 0..8 {
        records.push(format!("{number:010000}"));
        append(&b, 1, "orders", 0, records.last().unwrap());
    }
    a[2].cli("mirror reverse back --no-wait").succeeds();
    await_read_only(&b, 1);
    let cancelled = a[3].cli("mirror reverse back --cancel").succeeds();
    assert_names(&cancelled.stdout, &["takes records for 1 topic again"]);
    append(&b, 1, "orders", 0, "between");
    records.push("between".to_owned());

    // Node 1 takes the steps, the command follows it there, and the source is first asked at its own.
    let bootstrap = a.bootstrap();
    let reverse = thread::spawn(move || cli(&bootstrap, "mirror reverse back --timeout 120"));
    await_read_only(&b, 1);
    a[1].kill().unwrap();
    b[1].kill().unwrap();
    a.await_nodes([2, 3]);
    b.await_nodes([2, 3]);
    await_read_only(&a, 2);
    await_read_only(&b, 2);
    a[3].cli("mirror alter back --delete-config throttled.rate")
        .succeeds();
    let reversed = reverse.join().unwrap().succeeds();
    let addresses = Vec::from_iter(a.nodes.iter().map(|node| node.address()));
    assert_names(&reversed.stdout, &addresses);
    append(&a, 2, "orders", 0, "after");
    records.push("after".to_owned());
    await_records(&b[3], "orders", 0, &records);
    await_read_only(&b, 2);
    b.nodes.iter().for_each(|node| node.assert_nothing_cut());

    // A record that was acknowledged to `acks=1` holds up a promotion until it can be mirrored.
    a[2].cli("config set --topic orders min.insync.replicas=3")
        .succeeds();
    let request = produce_request("orders", [(0, batch::plain(&["tail"]))]).with_acks(1);
    let mut wire = a[leaders(&a, 2, "orders")[0]].wire();
    let answer = wire.call(PRODUCE_VERSION, &request).responses.remove(0);
    assert_eq!(answer.partition_responses[0].error_code, 0);
    let rehearsed = b[3].cli("mirror promote back --quiet-period 0 --dry-run");
    assert_names(
        &rehearsed.exits(1).stderr,
        &["has not committed", "orders-0"],
    );
    a[2].cli("config unset --topic orders min.insync.replicas")
        .succeeds();
    b[3].cli("mirror promote back --quiet-period 0").succeeds();
    records.push("tail".to_owned());
    await_records(&b[2], "orders", 0, &records);
}
