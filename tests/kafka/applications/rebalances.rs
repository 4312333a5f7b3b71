//! Each client produces, and consumes in a group whose members come and go.

use std::collections::BTreeSet;

use anyhow::ensure;
use kafka_protocol::messages::ListGroupsRequest;

use super::app::{App, Client};
use super::for_clients;
use super::messages::{Command, Membership, Numbers, Protocol, Read};
use super::server::{Kind, PARTITIONS, Server};
use crate::peer::Isolation;

const WAVE: i32 = 40 * PARTITIONS;
const SHORT_SESSION_MS: u32 = 2000;

for_clients!(members_come_and_go_and_outlive_the_broker:
    java = Java, librdkafka = Librdkafka, sarama = Sarama, kafkajs = Kafkajs);
// kafkajs has no static members.
for_clients!(a_static_member_returns_without_a_rebalance:
    java = Java, librdkafka = Librdkafka, sarama = Sarama);
// librdkafka runs inside the test's process.
for_clients!(a_member_that_is_killed_loses_its_partitions:
    java = Java, sarama = Sarama, kafkajs = Kafkajs);

fn members_come_and_go_and_outlive_the_broker(client: Client, kind: Kind) {
    let (mut server, mut app) = (Server::start(kind), App::start(client));
    for &protocol in client.protocols() {
        let mut group = Group::new(&mut server, &mut app, protocol);
        group.join("a");
        group.settle(&["a"]);

        group.join("b");
        group.settle(&["a", "b"]);
        let a = &group.app.workers["a"];
        let kept = a.owned.iter().filter(|p| !a.revoked.contains(p)).count();
        let undisturbed = if protocol == Protocol::Eager { 0 } else { 3 };
        assert_eq!(kept, undisturbed, "{protocol:?}: {:?}", a.revoked);
        group.assert_type();

        group.join("c");
        group.settle(&["a", "b", "c"]);
        group.app.close("a");
        group.settle(&["b", "c"]);

        group.server.kill();
        group.server.restart();
        group.settle(&["b", "c"]);

        group.app.close("b");
        group.app.close("c");
        group.join("d");
        group.settle(&["d"]);
        group.finish();
    }
}

fn a_static_member_returns_without_a_rebalance(client: Client, kind: Kind) {
    let (mut server, mut app) = (Server::start(kind), App::start(client));
    for &protocol in client.protocols() {
        let mut group = Group::new(&mut server, &mut app, protocol);
        group.join_as_instance("a");
        group.settle(&["a"]);
        group.join_as_instance("b");
        group.settle(&["a", "b"]);

        // One of the two is the leader.
        for (returning, staying) in [("a", "b"), ("b", "a")] {
            let owned = group.app.workers[returning].owned.clone();
            let revoked = group.app.workers[staying].revoked.clone();
            group.app.close(returning);
            group.join_as_instance(returning);
            group.settle(&["a", "b"]);
            assert_eq!(group.app.workers[returning].owned, owned, "{protocol:?}");
            assert_eq!(group.app.workers[staying].revoked, revoked, "{protocol:?}");
        }
        group.finish();
    }
}

fn a_member_that_is_killed_loses_its_partitions(client: Client, kind: Kind) {
    let short_session = [("group.consumer.session.timeout.ms", SHORT_SESSION_MS)];
    let mut server = Server::start_with(kind, &short_session);
    let mut app = App::start(client);
    let protocols = client.protocols().iter();
    for &protocol in protocols.filter(|&&protocol| protocol != Protocol::Cooperative) {
        let mut doomed = App::start(client);
        let mut group = Group::new(&mut server, &mut app, protocol);
        let member = Membership {
            session_ms: SHORT_SESSION_MS,
            ..group.member.clone()
        };
        doomed.spawn("doomed", Command::Consume(member));
        group.join("a");
        group.app.until("each has its half", |app| {
            doomed.catch_up();
            let halves = [&app.workers["a"].owned, &doomed.workers["doomed"].owned];
            ensure!(halves.iter().all(|half| half.len() == 3), "{halves:?}");
            Ok(())
        });
        drop(doomed);
        group.settle(&["a"]);
        group.finish();
    }
}

/// A topic of numbers, and the group that reads it.
struct Group<'a> {
    server: &'a mut Server,
    app: &'a mut App,
    member: Membership,
    produced: i32,
    read: BTreeSet<Read>,
}

impl<'a> Group<'a> {
    fn new(server: &'a mut Server, app: &'a mut App, protocol: Protocol) -> Self {
        let topic = format!("{protocol:?}");
        server.wire().create_topic(&topic, PARTITIONS);
        Self {
            member: Membership::new(&server.address(), &topic, protocol),
            server,
            app,
            produced: 0,
            read: BTreeSet::new(),
        }
    }

    fn join(&mut self, name: &str) {
        self.app.spawn(name, Command::Consume(self.member.clone()));
    }

    fn join_as_instance(&mut self, name: &str) {
        let member = Membership {
            instance: Some(name.to_owned()),
            ..self.member.clone()
        };
        self.app.spawn(name, Command::Consume(member));
    }

    /// Writes while the group rebalances, and again once `members` have equal shares. Waits until
    /// all is read and committed. Nothing that was committed before may be read again.
    #[track_caller]
    fn settle(&mut self, members: &[&str]) {
        let topic = self.member.topic.clone();
        let floor = i64::from(self.produced / PARTITIONS);
        self.produce();
        let what = format!("{members:?} share {topic}");
        self.app.until(&what, |app| {
            for member in members {
                let owned = &app.workers[*member].owned;
                let share = PARTITIONS as usize / members.len();
                ensure!(owned.len() == share, "{member} owns {owned:?}");
            }
            Ok(())
        });
        self.produce();

        let ends = [i64::from(self.produced / PARTITIONS); PARTITIONS as usize];
        self.app.until(&format!("{topic} is committed"), |_| {
            let committed = self.server.committed(&topic, &topic)?;
            ensure!(committed == ends, "{committed:?} is not {ends:?}");
            Ok(())
        });
        self.app.catch_up();
        for (name, worker) in &mut self.app.workers {
            let idle = members.contains(&name.as_str()) && worker.read.is_empty();
            assert!(!idle, "{name} has read nothing of {topic}");
            let old = worker.read.iter().find(|read| read.offset < floor);
            assert_eq!(old, None, "{name} went back before {floor} in {topic}");
            self.read.extend(worker.read.drain(..));
        }
        assert_eq!(self.read.len(), self.produced as usize, "{topic}");
    }

    fn produce(&mut self) {
        let numbers = Numbers {
            cluster: self.member.cluster.clone(),
            topic: self.member.topic.clone(),
            partitions: PARTITIONS,
            start: self.produced,
            end: self.produced + WAVE,
        };
        self.produced = numbers.end;
        self.app.spawn("producer", Command::Produce(numbers));
        self.app.wait_until_closed("producer");
    }

    /// A client could fall back to the classic protocol unseen.
    fn assert_type(&self) {
        let listed = self.server.wire().call(5, &ListGroupsRequest::default());
        let mut groups = listed.groups.iter();
        let group = groups.find(|group| group.group_id.as_str() == self.member.group);
        let expected = match self.member.protocol {
            Protocol::Consumer => "consumer",
            Protocol::Eager | Protocol::Cooperative => "classic",
        };
        assert_eq!(group.unwrap().group_type.as_str(), expected);
    }

    /// Closes the members. The topic must hold each number once, in order, and be what they read.
    #[track_caller]
    fn finish(self) {
        for name in Vec::from_iter(self.app.workers.keys().cloned()) {
            if !self.app.workers[&name].closed {
                self.app.close(&name);
            }
        }
        self.app.workers.clear();
        let numbers = (0..self.produced).map(|n| Read {
            partition: n % PARTITIONS,
            offset: (n / PARTITIONS).into(),
            value: n.to_string(),
        });
        assert_eq!(self.read, numbers.collect());
        let stored = (self.server).records(&self.member.topic, Isolation::Uncommitted);
        assert_eq!(stored, Vec::from_iter(self.read));
    }
}
