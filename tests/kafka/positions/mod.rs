//! Groups that have read from Kafka go on at the right record after a failover.

use anyhow::ensure;
use doppel_harness::kafka::{Kafka, Release};
use serde_json::{Value, json};

use crate::applications::app::{App, Client};
use crate::applications::messages::{Command, Membership, Protocol};
use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::peer::shared::SHORT_TIMERS;
use crate::peer::{Java, assert_mirrored, records};
use crate::rig::calls::list_offsets_request;
use crate::rig::{Doppel, Wire, eventually};

/// Its groups stop half-way.
const HALVED: &str = "halved";
/// Its mirror is throttled, so its groups get ahead.
const OUTRUN: &str = "outrun";
const HALF: i64 = 10;
/// Each raises the source's leader epoch. A mirror keeps its own only ten above what it has seen.
const ELECTIONS: usize = 25;

/// One client, with a group for each topic and group protocol.
struct Reader {
    app: App,
    /// The name, topic and protocol of each.
    groups: Vec<(String, &'static str, Protocol)>,
}

impl Reader {
    fn start(client: Client) -> Self {
        let protocols = client.protocols().iter();
        let protocols = protocols.filter(|it| **it != Protocol::Cooperative);
        let groups = protocols.flat_map(|&protocol| {
            [HALVED, OUTRUN].map(|it| (format!("{client:?}-{protocol:?}-{it}"), it, protocol))
        });
        let mut app = App::start(client);
        app.exclusive = false;
        let groups = groups.collect();
        Self { app, groups }
    }

    fn join(&mut self, cluster: &str, resets: bool) {
        for (group, topic, protocol) in &self.groups {
            let member = Membership {
                group: group.clone(),
                resets,
                ..Membership::new(cluster, topic, *protocol)
            };
            self.app.spawn(group, Command::Consume(member));
        }
    }

    /// Each group must read exactly the offsets that `expected` gives for its topic.
    #[track_caller]
    fn read_and_leave(&mut self, expected: impl Fn(&str) -> Vec<i64>) {
        for (group, topic, _) in &self.groups {
            let expected = expected(topic);
            self.app.until(&format!("{group} has read"), |app| {
                let last = app.workers[group].read.last();
                ensure!(last.map(|it| &it.offset) == expected.last(), "{last:?}");
                Ok(())
            });
            self.app.close(group);
            let read = self.app.workers[group].read.iter().map(|it| it.offset);
            assert_eq!(Vec::from_iter(read), expected, "{group}");
        }
    }
}

fn syncing_often() -> Doppel {
    Doppel::start_with(|node| {
        let node = node.set("mirror.group.offset.sync.interval.ms", 100);
        let timers = SHORT_TIMERS.iter().filter(|it| it.0.starts_with("group."));
        timers.fold(node, |node, (key, value)| node.set(key, value))
    })
}

#[test]
fn each_clients_groups_resume_at_the_next_record_after_kafka_is_killed() {
    let builder = Kafka::builder(Release::MAIN).brokers(2);
    let builder = builder.set("offsets.topic.num.partitions", 4);
    let builder = (SHORT_TIMERS.iter()).fold(builder, |builder, (k, v)| builder.set(k, v));
    let mut kafka = builder.start().unwrap();
    let (java, source) = (Java::start_for_tools(), kafka.bootstrap());
    let mut readers = [Client::Java, Client::Librdkafka, Client::Sarama].map(Reader::start);
    let doppel = syncing_often();
    for topic in [HALVED, OUTRUN] {
        java.create_topic(&source, topic, 1, json!({}));
    }
    let send = |cluster: &str, topic, count: i64, padding| {
        let producer = java.producer(cluster, json!({}));
        producer.send(topic, &records(0, "value", count as usize, padding))
    };
    send(&source, OUTRUN, HALF, 20_000);
    doppel.mirror("dr", &source, HALVED);
    let create = format!("mirror create slow --source {source} --config throttled.rate=1");
    doppel.cli(&create).succeeds();
    let start = format!("mirror start slow --topics {OUTRUN}");
    doppel.cli(&start).succeeds();

    // The groups commit with epochs that the mirrors have not heard of.
    for mirror in ["dr", "slow"] {
        doppel.cli(&format!("mirror pause {mirror}")).succeeds();
    }
    for election in 1..=ELECTIONS {
        for topic in [HALVED, OUTRUN] {
            java.move_leader(&source, (topic, 0), 1 + election % 2);
        }
    }
    send(&source, HALVED, HALF, 0);
    send(&source, OUTRUN, HALF, 20_000);
    // The sarama application takes one address.
    let (first, _) = source.split_once(',').unwrap();
    readers.iter_mut().for_each(|it| it.join(first, true));
    let there = |topic: &str| if topic == HALVED { HALF } else { 2 * HALF };
    for reader in &mut readers {
        reader.read_and_leave(|topic| Vec::from_iter(0..there(topic)));
    }
    let second_half = send(&source, HALVED, HALF, 0);
    let epoch = |topic| doppel.wire().topic(topic).partitions[0].leader_epoch;
    assert!(epoch(HALVED).max(epoch(OUTRUN)) < ELECTIONS as i32 / 2);
    for mirror in ["dr", "slow"] {
        let resume = format!("mirror resume {mirror} --no-wait");
        doppel.cli(&resume).succeeds();
    }
    assert_mirrored(&java, &source, &doppel, HALVED);
    let mut wire = coordinating(doppel.wire());
    for (group, topic, _) in readers.iter().flat_map(|it| &it.groups) {
        eventually(&format!("{group} is synced"), || {
            let found = committed(&mut wire, group);
            let is_held = *topic == OUTRUN && !found.is_empty();
            ensure!(is_held || found == [(0, HALF)], "{found:?}");
            Ok(())
        });
    }

    for broker in [1, 2] {
        kafka.kill(broker).unwrap();
    }
    for mirror in ["dr", "slow"] {
        doppel.cli(&format!("mirror stop {mirror}")).succeeds();
    }
    let end = doppel.describe("slow")[0].failover_offset.unwrap();
    assert!(end < 2 * HALF, "the throttle has let everything through");
    for (group, ..) in (readers.iter().flat_map(|it| &it.groups)).filter(|it| it.1 == OUTRUN) {
        assert_eq!(committed(&mut wire, group), [(0, end)], "{group}");
    }
    assert_kafkas_formatter_reads_a_record(&java, &doppel);
    // These reach past the offset that the groups have committed on Kafka.
    let outrun = send(doppel.address(), OUTRUN, 3 * HALF, 0);
    let halved = [second_half, send(doppel.address(), HALVED, 1, 0)].concat();
    (readers.iter_mut()).for_each(|it| it.join(doppel.address(), false));
    for reader in &mut readers {
        reader.read_and_leave(|topic| if topic == HALVED { &halved } else { &outrun }.clone());
    }
}

/// No client has committed on doppel yet, so any record is a synced one, with doppel's own tags.
fn assert_kafkas_formatter_reads_a_record(java: &Java, doppel: &Doppel) {
    // Without a partition the tool would join a group, and might read that group's record first.
    let (mut wire, topic) = (doppel.wire(), "__consumer_offsets");
    let all = Vec::from_iter(0..wire.topic(topic).partitions.len() as i32);
    let ends = wire.call(6, &list_offsets_request(topic, &all, -1));
    let filled = ends.topics[0].partitions.iter().find(|it| it.offset > 0);
    let partition = filled.unwrap().partition_index;
    let line = format!(
        "--bootstrap-server {} --topic {topic} --partition {partition} --offset 0 --max-messages 1 \
         --consumer-property enable.auto.commit=false \
         --formatter org.apache.kafka.tools.consumer.OffsetsMessageFormatter",
        doppel.address()
    );
    let class = "org.apache.kafka.tools.consumer.ConsoleConsumer";
    let outcome = java.run_tool(class, &Vec::from_iter(line.split(' ')), "");
    let record: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert!(record["value"]["data"]["offset"].is_i64(), "{record}");
}

#[test]
#[ignore = "it needs other Kafka releases; .ci/full runs it"]
fn the_groups_of_older_and_newer_releases_are_synced() {
    let java = Java::start();
    for release in [Release::OLDEST, Release::LAST_OF_3, Release::NEWEST] {
        let kafka = Kafka::builder(release).start().unwrap();
        let source = kafka.bootstrap();
        java.create_topic(&source, HALVED, 1, json!({}));
        let producer = java.producer(&source, json!({}));
        producer.send(HALVED, &records(0, "value", HALF as usize, 0));
        let mut reader = Reader::start(Client::Java);
        reader.groups.truncate(1);
        reader.join(&source, true);
        let doppel = syncing_often();
        doppel.mirror("dr", &source, HALVED);
        let (mut wire, live) = (coordinating(doppel.wire()), &reader.groups[0].0);
        let mut await_offset = |group: &str, offset| {
            eventually(&format!("{group} is synced"), || {
                let found = committed(&mut wire, group);
                ensure!(found == [(0, offset)], "{found:?}");
                Ok(())
            });
        };
        await_offset(live, HALF);
        for (offset, expected) in [(7, 7), (99, HALF), (3, 3)] {
            let request = commit_request("idle", HALVED, &[(0, offset)]);
            assert_eq!(
                commit(&mut Wire::connect(&source), 5, &request),
                [(0, None)]
            );
            await_offset("idle", expected);
        }
        let promote = doppel.cli("mirror promote dr --quiet-period 0 --timeout 2");
        assert!(!promote.refuses(&[live]).stderr.contains("idle"));
    }
}
