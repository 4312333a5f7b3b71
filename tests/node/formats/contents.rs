//! Has nodes write something in every format. A new kind of file or record belongs here.

use anyhow::ensure;

use super::observe::everything;
use super::site::{self, Addresses, NODES, SOURCE};
use crate::groups::calls::{self, Classic, Consumer, assignment, commit_request, committed};
use crate::protocol::retention::keyed::{delete_before, keyed, range, wait_for_words};
use crate::rig::batch::{self, TIMESTAMP};
use crate::rig::share::{ACCEPT, Delivery, RELEASE, Sharer};
use crate::rig::snapshot::Lines;
use crate::rig::{Doppel, eventually};

/// What each share group has left: one record that was released, and one that was never delivered.
pub const UNFINISHED_JOBS: [Delivery; 2] = [(0, 1, 2), (0, 3, 1)];

/// The nodes once they have ended, in the order of [`NODES`], each with what it last told clients.
pub fn write(addresses: &Addresses) -> Vec<(Doppel, Lines)> {
    let nodes = |names: &[&str]| Vec::from_iter(names.iter().map(|it| addresses.node(it, None)));
    let (mut pair, mut cluster) = (nodes(&NODES[..2]), nodes(&NODES[2..]));
    std::thread::scope(|threads| {
        threads.spawn(|| replicate(&mut cluster));
        for (node, name) in pair.iter_mut().zip(NODES) {
            threads.spawn(move || fill(node, name));
        }
    });
    mirror(&pair[0], &pair[1]);
    let mut nodes = Vec::from_iter(pair.into_iter().chain(cluster).map(|node| {
        let seen = eventually("the node answers", || everything(&node));
        (node, seen)
    }));
    // So no node of the cluster outlives another.
    (nodes[1..].iter_mut()).for_each(|(node, _)| node.freeze().unwrap());
    (nodes[1..].iter_mut()).for_each(|(node, _)| node.kill().unwrap());
    nodes[0].0.terminate().unwrap();
    nodes
}

fn run_all(node: &Doppel, lines: &[&str]) {
    lines.iter().for_each(|line| _ = node.cli(line).succeeds());
}

fn fill(node: &mut Doppel, name: &str) {
    let cleaning = [
        "log.initial.task.delay.ms",
        "log.retention.check.interval.ms",
        "log.cleaner.backoff.ms",
    ];
    cleaning.iter().for_each(|key| node.set(key, 20));
    node.restart().unwrap();
    clean(node, name);
    node.terminate().unwrap();
    cleaning.iter().for_each(|key| node.set(key, i32::MAX));
    node.restart().unwrap();
    node.cli_with(&["user", "set", &format!("{name}-user")], "secret")
        .succeeds();
    node.wire().create_topic("deleted", 1);
    run_all(
        node,
        &[
            "topic delete deleted",
            &format!("acl add --allow ann --topic {name} --prefixed --operation read"),
            &format!("config set --client {name} producer_byte_rate=1000000"),
            &format!("config set --group {name}-share share.auto.offset.reset=earliest"),
            "config set --broker 1 message.max.bytes=2000000",
            "config set compression.gzip.level=3",
            &format!("placement move {name}-trimmed-0 {name}-compacted-0 --shard 1"),
        ],
    );
    transact(node, name);
    join_groups(node, name);
}

/// Leaves sealed segments, one with rows in its index, that retention and compaction have been at.
fn clean(node: &Doppel, name: &str) {
    let (trimmed, compacted) = (format!("{name}-trimmed"), format!("{name}-compacted"));
    let (mut wire, for_ever) = (node.wire(), ("retention.ms", "-1"));
    wire.create_configured(&trimmed, 1, &[for_ever, ("segment.bytes", "100000")]);
    for _ in 0..7 {
        wire.append(
            &trimmed,
            0,
            &batch::plain(&["x".repeat(40_000), "y".to_owned()]),
        );
    }
    assert_eq!(delete_before(&mut wire, &trimmed, 5), (0, 5));
    let compacting = [
        ("segment.bytes", "100"),
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    wire.create_configured(&compacted, 1, &compacting);
    for words in ["a=1 b=1", "a=2 c=1", "c", "d=1"] {
        wire.append(&compacted, 0, &keyed(TIMESTAMP, words));
    }
    wait_for_words(&mut wire, &compacted, "1:b=1 2:a=2 4:c 5:d=1");
    eventually("a segment is removed", || {
        let files = site::files_of(node);
        ensure!(
            files
                .iter()
                .any(|it| it.extension().is_some_and(|it| it == "start"))
        );
        Ok(())
    });
}

/// A committed transaction with offsets, an aborted one in a sealed segment, and one that stays open.
fn transact(node: &Doppel, name: &str) {
    let (topic, mut wire) = (format!("{name}-ledger"), node.wire());
    wire.create_configured(
        &topic,
        2,
        &[("retention.ms", "-1"), ("segment.bytes", "200")],
    );
    let stamp = wire.new_producer();
    wire.append(&topic, 1, &batch::stamped(stamp, &["idempotent"]));
    let (group, mut wire) = (format!("{name}-copier"), Some(calls::coordinating(wire)));
    for (id, outcome) in [
        ("aborted", Some(false)),
        ("committed", Some(true)),
        ("open", None),
    ] {
        let wire = wire.take().unwrap_or_else(|| node.wire());
        let mut producer = wire.transactional(&format!("{name}-{id}"));
        assert_eq!(producer.write(12, &topic, 0, 0), Ok(()));
        assert_eq!(
            producer.commit(5, &group, &topic, &[0], id.len() as i64),
            [Ok(())]
        );
        outcome.inspect(|&commits| producer.end(5, commits).unwrap());
    }
}

fn join_groups(node: &Doppel, name: &str) {
    let (topic, group) = (format!("{name}-jobs"), |kind| format!("{name}-{kind}"));
    let mut wire = node.wire();
    wire.create_topic(&topic, 1);
    for job in ["a", "b", "c"] {
        wire.append(&topic, 0, &batch::plain(&[job]));
    }
    let mut classic = Classic::new(node.wire(), &group("classic"), &topic).with_instance("static");
    classic.settle(assignment(&topic, &[0]));
    assert_eq!(classic.commit(&topic, 2), None);

    let mut consumer = Consumer::new(node.wire(), &group("consumer"), "member", &[]);
    consumer.request.subscribed_topic_regex = Some(format!("{name}-j.*").into());
    consumer.await_partitions(&[0]);
    consumer.beat();
    // An old client's, with a time of expiry.
    let commit =
        commit_request(&group("offsets"), &topic, &[(0, 1)]).with_retention_time_ms(1 << 50);
    assert_eq!(calls::commit(&mut wire, 2, &commit), [(0, None)]);

    let mut sharer = Sharer::joined(|| node.wire(), &group("share"), &topic);
    sharer.take(3);
    let outcomes = [(0, 0, ACCEPT), (1, 1, RELEASE), (2, 2, ACCEPT)];
    assert_eq!(sharer.acknowledge(0, &outcomes), None);
    wire.append(&topic, 0, &batch::plain(&["d"]));
}

/// Topics that are mirroring, paused and stopped; a cut; a synced position and a synced ACL.
fn mirror(source: &Doppel, standby: &Doppel) {
    let mut wire = source.wire();
    for topic in ["live", "paused", "stopped"] {
        wire.create_topic(topic, 1);
        wire.append(topic, 0, &keyed(TIMESTAMP, "a=1 b=2"));
    }
    let mut producer = source.wire().transactional("stranded");
    assert_eq!(producer.write(12, "stopped", 0, 0), Ok(()));
    calls::commit(&mut wire, 9, &commit_request("synced", "live", &[(0, 1)]));
    run_all(
        source,
        &["acl add --allow bea --topic live --operation read"],
    );
    let login = "--config security.protocol=SASL_PLAINTEXT --config sasl.mechanism=SCRAM-SHA-256 \
                 --config sasl.username=source-user --config sasl.password=secret";
    let create =
        format!("mirror create dr --source {SOURCE} {login} --config groups.include=synced");
    run_all(
        standby,
        &[&create, "mirror start dr --topics live,paused,stopped"],
    );
    let await_copies = || standby.wait_for("dr", "all is mirrored", |it| it.lag == Some(0));
    await_copies();
    run_all(standby, &["mirror resync dr --topics live"]);
    wire.append("live", 0, &keyed(TIMESTAMP, "c=3"));
    eventually("all is synced", || {
        ensure!(range(&mut standby.wire(), "live") == (0, 3));
        ensure!(committed(&mut standby.wire(), "synced") == [(0, 1)]);
        ensure!(standby.cli("acl list").stdout.contains("bea"));
        Ok(())
    });
    run_all(
        standby,
        &[
            "mirror pause dr --topics paused",
            "mirror stop dr --topics stopped",
        ],
    );
    // Its answer follows a sync of the journal, which so has the mirrored records too.
    standby
        .wire()
        .append("stopped", 0, &keyed(TIMESTAMP, "own=1"));
    for shard in 0..2 {
        run_all(
            standby,
            &[&format!("placement move standby-ledger-1 --shard {shard}")],
        );
        standby
            .wire()
            .append("standby-ledger", 1, &batch::plain(&["last"]));
    }
}

fn replicate(nodes: &mut [Doppel]) {
    site::start(nodes);
    let node = &nodes[0];
    eventually("the topic is on all three", || {
        let line = "topic create replicated --partitions 3 --replication-factor 3 --config retention.ms=-1";
        let outcome = node.cli(line);
        ensure!(outcome.status == Some(0), "{outcome:?}");
        Ok(())
    });
    for partition in [0, 1, 2, 0, 1, 2] {
        node.produce("replicated", partition, &["a", "b"]);
    }
}
