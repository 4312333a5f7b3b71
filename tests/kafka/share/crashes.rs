//! A node of three is killed while Java share consumers work through a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpStream;
use std::ops::Range;

use anyhow::ensure;
use doppel_net::share::{DescribeShareGroupOffsetsRequest, GroupQuery};
use serde_json::json;

use super::queue::EARLIEST;
use crate::peer::{Delivery, Java, planned};
use crate::rig::calls::text;
use crate::rig::cluster::Cluster;
use crate::rig::share::{SHORT_TIMERS, configure};
use crate::rig::{count, eventually};

/// The topic and the group.
const JOBS: &str = "jobs";
/// Fewer than a partition may have in flight, so that all can be done behind one that is held.
const BACKLOG: usize = 1000;

fn start_cluster() -> Cluster {
    Cluster::start_with(3, |_, node| {
        let node = (node.set("default.replication.factor", 3))
            .set("min.insync.replicas", 2)
            .set("broker.session.timeout.ms", 3000)
            .set("broker.heartbeat.interval.ms", 200)
            .set("group.share.delivery.count.limit", 10);
        (SHORT_TIMERS.iter()).fold(node, |node, (key, value)| node.set(key, value))
    })
}

/// The first record is held, so the start offset cannot stand for what is accepted after it.
fn send_backlog(java: &Java, cluster: &str) -> Range<i64> {
    let plan = |index| match index {
        0 => "hold accept",
        _ if index % 10 == 0 => "release accept",
        _ => "accept",
    };
    let records = Vec::from_iter((0..BACKLOG).map(|index| planned(0, "job", plan(index))));
    let producer = java.producer(cluster, json!({"batch.size": 256}));
    let offsets = producer.send(JOBS, &records);
    offsets[0]..offsets[BACKLOG - 1] + 1
}

/// At first, node `asked` may name a coordinator that is dead, or still loading.
#[track_caller]
fn await_start_offset(cluster: &Cluster, asked: i32, offset: i64) {
    let groups = vec![GroupQuery {
        group_id: text(JOBS),
        topics: None,
    }];
    let request = DescribeShareGroupOffsetsRequest { groups };
    eventually(&format!("the group starts at {offset}"), || {
        let coordinator = &cluster[cluster.coordinator(asked, 0, JOBS)];
        TcpStream::connect(coordinator.address())?;
        let group = coordinator.wire().call(0, &request).groups.remove(0);
        let partitions = group.topics.iter().flat_map(|it| &it.partitions);
        ensure!(
            partitions.map(|it| it.start_offset).eq([offset]),
            "{group:?}"
        );
        Ok(())
    });
}

fn accepted(deliveries: &[Delivery]) -> impl Iterator<Item = &Delivery> {
    deliveries.iter().filter(|it| it.step == "accept")
}

/// A record that comes again shows as a second confirmed acceptance. So may a copy whose lock had
/// ended, once the start offset is past it, but that one has a lower delivery count.
#[track_caller]
fn assert_none_lost_and_none_repeated(deliveries: &[Delivery], backlog: Range<i64>) {
    let done = BTreeSet::from_iter(accepted(deliveries).map(|it| it.offset));
    assert_eq!(done, BTreeSet::from_iter(backlog));
    let mut confirmed = BTreeMap::new();
    for delivery in accepted(deliveries).filter(|it| it.error.is_none()) {
        let earlier = confirmed.insert(delivery.offset, delivery.count);
        let is_new = earlier.is_none_or(|count| delivery.count < count);
        assert!(is_new, "again: {delivery:?}");
    }
}

#[test]
fn no_record_is_lost_and_no_confirmed_one_comes_again_when_the_leader_or_coordinator_is_killed() {
    let (java, mut cluster) = (Java::start(), start_cluster());
    let bootstrap = cluster.bootstrap();
    // A record whose acknowledgement went missing comes again only when its lock has ended.
    let locks = ("share.record.lock.duration.ms", "10000");
    configure(&mut cluster[1].wire(), JOBS, &[EARLIEST, locks]);
    // Until the second kill, the two roles are on different nodes.
    let first = cluster.coordinator(1, 0, JOBS);
    let replicas = [first % 3 + 1, (first + 1) % 3 + 1, first];
    cluster.create_on(JOBS, &[&replicas], &[]);

    for round in 0..count(2, 12) {
        cluster.await_in_sync(&[JOBS, "__consumer_offsets"]);
        let backlog = send_backlog(&java, &bootstrap);
        let victim = match round % 2 {
            0 => cluster[1].wire().topic(JOBS).partitions[0].leader_id.0,
            _ => cluster.coordinator(1, 0, JOBS),
        };
        let members = java.sharers(&bootstrap, (JOBS, JOBS), 3, json!({"max.poll.records": 5}));
        members.until("some records are done behind a held one", |it| {
            it.held > 0 && it.deliveries.len() > BACKLOG / 20
        });
        cluster[victim].kill().unwrap();
        members.go_on();
        members.until("every record has been accepted", |it| {
            BTreeSet::from_iter(accepted(&it.deliveries).map(|it| it.offset)).len() >= BACKLOG
        });
        await_start_offset(&cluster, victim % 3 + 1, backlog.end);
        assert_none_lost_and_none_repeated(&members.close(), backlog);
        cluster[victim].restart().unwrap();
        cluster.await_nodes(1..=3);
    }
}
