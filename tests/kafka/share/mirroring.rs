//! Share groups on Kafka, whose start offsets and settings a mirror brings to doppel.

use anyhow::ensure;
use doppel_harness::kafka::Release;
use serde_json::{Value, json};

use super::queue::{
    COMMITTED, EARLIEST, LONG_LOCKS, PART_WAY, Queue, await_starts, create_jobs, work_part_way,
};
use crate::applications::server::Server;
use crate::groups::calls::{commit, commit_request, committed, coordinating, standing};
use crate::peer::shared::LoneBroker;
use crate::peer::{Java, assert_mirrored, records};
use crate::rig::share::{SHORT_TIMERS, Sharer, configure, start_offsets};
use crate::rig::{Doppel, Wire, eventually};

const HALF: usize = 20;

fn destination() -> Doppel {
    let doppel = Doppel::start_with(|node| {
        let node = node.set("mirror.group.offset.sync.interval.ms", 100);
        (SHORT_TIMERS.iter()).fold(node, |node, (key, value)| node.set(key, value))
    });
    coordinating(doppel.wire());
    doppel
}

/// Mirrors a topic, with the groups whose names begin with the topic's.
fn mirror(doppel: &Doppel, source: &str, topic: &str) {
    let create = format!("mirror create dr --source {source} --config groups.include={topic}.*");
    doppel.cli(&create).succeeds();
    let start = format!("mirror start dr --topics {topic}");
    doppel.cli(&start).succeeds();
}

#[test]
fn a_share_group_resumes_at_kafkas_start_offset_with_its_settings_after_a_failover() {
    work_half_way_and_fail_over(LoneBroker::start().address());
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn a_share_group_of_the_newest_kafka_resumes_after_a_failover() {
    work_half_way_and_fail_over(&Server::kafka(Release::NEWEST, &[]).address());
}

fn work_half_way_and_fail_over(source: &str) {
    let (java, doppel, name) = (Java::start(), destination(), "share-halved");
    let there = Queue::create((&java, source), name, 2, &[COMMITTED, LONG_LOCKS]);
    mirror(&doppel, source, name);
    let member = there.join(1, json!({}));
    for done in [HALF / 2, HALF] {
        there.send(&records(0, "first", HALF / 2, 0));
        member.await_deliveries(done);
    }
    member.close();
    // Kafka's start offset may be one acknowledgement behind.
    let start = start_offsets(&mut Wire::connect(source), name)[&(name.to_owned(), 0)];
    assert!((HALF / 2..=HALF).contains(&(start as usize)), "{start}");

    // Only the group's settings keep it from the aborted records, and from passing over partition 1.
    let rest = [records(0, "second", HALF, 0), records(1, "other", 3, 0)].concat();
    let producer = java.producer(source, json!({"transactional.id": name}));
    let doomed = records(0, "aborted", 3, 0);
    producer.transact(name, &doomed, "abort").unwrap();
    producer.transact(name, &rest, "commit").unwrap();
    (0..2).for_each(|partition| java.wait_for_markers(source, (name, partition)));
    assert_mirrored(&java, source, &doppel, name);
    let starts = start_offsets(&mut Wire::connect(source), name);
    eventually("the start offsets are synced", || {
        let found = start_offsets(&mut doppel.wire(), name);
        ensure!(found == starts, "{found:?}");
        Ok(())
    });
    for (key, value) in [EARLIEST, COMMITTED, LONG_LOCKS] {
        eventually(&format!("{key} is copied"), || {
            let shown = doppel.cli(&format!("config describe --group {name} {key} --json"));
            let shown: Value = shown.succeeds().json();
            ensure!(shown[0]["value"] == value, "{shown}");
            Ok(())
        });
    }

    doppel.cli("mirror stop dr").succeeds();
    let broker = doppel.address();
    let here = Queue { broker, ..there };
    let again = &records(0, "first", HALF / 2, 0)[start as usize - HALF / 2..];
    let expected = Vec::from_iter(
        again
            .iter()
            .chain(&rest)
            .map(|it| it.value.clone().unwrap()),
    );
    let mut found = here.join(1, json!({})).close_after(expected.len());
    found.sort_by_key(|it| (it.partition, it.offset));
    assert!(found.iter().all(|it| it.count == 1 && it.error.is_none()));
    assert_eq!(
        Vec::from_iter(found.into_iter().map(|it| it.value)),
        expected
    );
    here.assert_drained();
}

#[test]
fn a_name_that_the_other_kind_of_group_has_here_is_reported_and_the_other_groups_sync() {
    let (kafka, doppel, topic) = (LoneBroker::start(), destination(), "share-clash");
    let [sharers, taken_sharers, readers, taken_readers] =
        ["sharers", "taken-sharers", "readers", "taken-readers"].map(|it| format!("{topic}-{it}"));
    let (mut there, mut here) = (coordinating(kafka.wire()), doppel.wire());
    for group in [&sharers, &taken_sharers] {
        configure(&mut there, group, &[EARLIEST]);
    }
    create_jobs(&mut there, topic);
    for group in [&sharers, &taken_sharers] {
        work_part_way(kafka.address(), group, topic);
    }
    for group in [&readers, &taken_readers] {
        let request = commit_request(group, topic, &[(0, 7)]);
        assert_eq!(commit(&mut there, 8, &request), [(0, None)]);
    }
    create_jobs(&mut here, "local");
    let request = commit_request(&taken_sharers, "local", &[(0, 2)]);
    assert_eq!(commit(&mut here, 8, &request), [(0, None)]);
    Sharer::joined(|| doppel.wire(), &taken_readers, "local").leave(&mut here);

    mirror(&doppel, kafka.address(), topic);
    await_starts(doppel.address(), (&sharers, topic), &[(0, PART_WAY)]);
    let clashes = [
        format!("{taken_readers} (it is a consumer group at the source and a share group here"),
        format!("{taken_sharers} (it is a share group at the source and a consumer group here"),
    ];
    eventually(
        "the consumer group is synced, and check lists the clashes",
        || {
            let found = committed(&mut here, &readers);
            ensure!(found == [(0, 7)], "{found:?}");
            let findings = doppel.check("dr").findings.into_iter();
            let warnings = findings.filter(|it| it.verdict == "warning");
            let named = Vec::from_iter(warnings.flat_map(|it| it.subjects));
            let is_named = |clash| named.iter().any(|it| it.starts_with(clash));
            ensure!(clashes.iter().all(is_named), "{named:#?}");
            Ok(())
        },
    );
    assert_eq!(committed(&mut here, &taken_sharers), [(0, 2)]);
    assert_eq!(standing(&mut here, &taken_readers).unwrap(), "share Empty");
    let mut starts = start_offsets(&mut here, &taken_readers).into_keys();
    assert_eq!(starts.find(|it| it.0 == topic), None);
}
