//! Each client copies a topic exactly once while the broker is killed in the middle of its
//! transactions. A copier stops at each stage of a transaction, so the test chooses the moment.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::app::{App, Client};
use super::for_clients;
use super::messages::{Answer, Command, Copying, Membership, Protocol, Stage};
use super::server::{Kind, PARTITIONS, Server};
use crate::peer::Isolation;
use crate::rig::{batch, count};

/// A copier that could not leave its group holds the others up for this long.
const SESSION_MS: u32 = 6000;

#[derive(Clone, Copy, Debug)]
enum Blow {
    /// The broker dies at this stage, and is back before the copier goes on.
    KillUnseen(Stage),
    /// The broker dies at this stage, and the copier's next request finds it gone.
    KillBefore(Stage),
    /// The broker dies at a random moment of the request that follows this stage.
    KillDuring(Stage),
    Answer(Stage, Answer),
}

const BLOWS: [Blow; 9] = [
    Blow::Answer(Stage::Offsets, Answer::Abort),
    Blow::KillUnseen(Stage::Records),
    Blow::KillDuring(Stage::Offsets),
    Blow::Answer(Stage::Offsets, Answer::Abandon),
    Blow::KillBefore(Stage::Offsets),
    Blow::KillDuring(Stage::Records),
    Blow::Answer(Stage::Records, Answer::Abort),
    Blow::KillUnseen(Stage::Offsets),
    Blow::KillDuring(Stage::Offsets),
];

for_clients!(nothing_is_lost_or_repeated_across_kill_9:
    java = Java, librdkafka = Librdkafka, sarama = Sarama, kafkajs = Kafkajs);

fn nothing_is_lost_or_repeated_across_kill_9(client: Client, kind: Kind) {
    let (mut server, mut app) = (Server::start(kind), App::start(client));
    // Zombies are part of the scenario.
    app.exclusive = false;
    for (turn, &protocol) in client.protocols().iter().rev().enumerate() {
        // Kafka takes seconds to come back.
        let blows = match (kind, turn) {
            (Kind::Doppel, 0) => count(BLOWS.len(), 4 * BLOWS.len()),
            (Kind::Doppel, _) => count(4, BLOWS.len()),
            (Kind::Kafka, 0) => BLOWS.len(),
            (Kind::Kafka, _) => 2,
        };
        let mut copy = Copy::new(&mut server, &mut app, protocol);
        copy.start("a");
        copy.carry_on();
        // harness/kafkajs/copy.js says why it must be alone.
        if client != Client::Kafkajs {
            copy.start("b");
        }
        let mut survivors = 0;
        for blow in BLOWS.into_iter().cycle().take(blows) {
            survivors += usize::from(copy.strike(blow));
            copy.carry_on();
        }
        // A broker that aborted every open transaction at its start would pass all else. A
        // rebalance can also end one, hence the further tries.
        let survives = || copy.strike(Blow::KillUnseen(Stage::Offsets));
        let mut tries = std::iter::repeat_with(survives).take(5);
        assert!(survivors > 0 || tries.any(|survived| survived));
        copy.finish();
    }
}

/// A topic of numbers that grows with each transaction, and its copiers.
struct Copy<'a> {
    server: &'a mut Server,
    app: &'a mut App,
    member: Membership,
    target: String,
    /// Where each partition of the source ends.
    end: i32,
    rng: fastrand::Rng,
    /// How long the latest commit took.
    commit_time: Duration,
}

impl<'a> Copy<'a> {
    fn new(server: &'a mut Server, app: &'a mut App, protocol: Protocol) -> Self {
        let [source, target] = ["source", "target"].map(|role| format!("{protocol:?}-{role}"));
        server.wire().create_topic(&source, PARTITIONS);
        server.wire().create_topic(&target, PARTITIONS);
        let member = Membership {
            session_ms: SESSION_MS,
            ..Membership::new(&server.address(), &source, protocol)
        };
        Self {
            server,
            app,
            member,
            target,
            end: 0,
            rng: fastrand::Rng::with_seed(9),
            commit_time: Duration::ZERO,
        }
    }

    fn start(&mut self, name: &str) {
        let copying = Copying {
            member: self.member.clone(),
            target: self.target.clone(),
            partitions: PARTITIONS,
            transactional_id: format!("{}-{name}", self.target),
        };
        self.app.spawn(name, Command::Copy(copying));
    }

    fn feed(&mut self) {
        const RECORDS: i32 = 4;
        // It waits until the partitions serve.
        self.server.ends(&self.member.topic);
        let mut wire = self.server.wire();
        for partition in 0..PARTITIONS {
            let offsets = self.end..self.end + RECORDS;
            let values = offsets.map(|offset| (offset * PARTITIONS + partition).to_string());
            let batch = batch::plain(&Vec::from_iter(values));
            wire.append(&self.member.topic, partition, &batch);
        }
        self.end += RECORDS;
    }

    /// Lets transactions proceed until one waits at `stage`, and returns its copier.
    #[track_caller]
    fn hold(&mut self, stage: Stage) -> String {
        self.feed();
        self.app.until(&format!("{stage:?} is reached"), |app| {
            let mut waiting = app.waiting().into_iter();
            let held = waiting.find(|(_, reached)| *reached == stage);
            if held.is_none() {
                app.proceed();
            }
            Ok(held.context("no copier is there")?.0)
        })
    }

    /// Lets a copier go on, and says whether it came to a commit without a break.
    #[track_caller]
    fn see_through(&mut self, name: &str) -> bool {
        let outcomes = |app: &App| (app.workers[name].commits, app.workers[name].breaks);
        let before = outcomes(self.app);
        self.app.until("the transaction has ended", |app| {
            if outcomes(app) == before {
                app.proceed();
            }
            ensure!(outcomes(app) != before, "{name} is still in it");
            Ok(outcomes(app).0 > before.0)
        })
    }

    /// Waits for one more commit, and times it.
    #[track_caller]
    fn carry_on(&mut self) {
        for _ in 0..20 {
            let name = self.hold(Stage::Offsets);
            let start = Instant::now();
            if self.see_through(&name) {
                self.commit_time = start.elapsed();
                return;
            }
        }
        panic!("no transaction of {} commits", self.target);
    }

    /// Says whether a transaction was open at a kill and has been committed after it.
    #[track_caller]
    fn strike(&mut self, blow: Blow) -> bool {
        let (Blow::KillUnseen(stage)
        | Blow::KillBefore(stage)
        | Blow::KillDuring(stage)
        | Blow::Answer(stage, _)) = blow;
        let name = self.hold(stage);
        assert!(self.server.has_open_transaction(&self.target), "{blow:?}");
        match blow {
            Blow::Answer(_, answer) => self.app.answer(&name, answer),
            Blow::KillUnseen(_) => {
                self.server.kill();
                self.server.restart();
                assert!(self.server.has_open_transaction(&self.target));
                return self.see_through(&name);
            }
            Blow::KillBefore(_) => {
                self.server.kill();
                self.app.proceed();
                self.server.restart();
            }
            Blow::KillDuring(_) => {
                self.app.proceed();
                // The markers follow the answer to a commit, so the kill may come a little after.
                sleep(self.commit_time.mul_f64(1.5 * self.rng.f64()));
                self.server.kill();
                self.server.restart();
            }
        }
        false
    }

    /// Lets the copiers reach the end, and judges the copy.
    #[track_caller]
    fn finish(self) {
        let (source, target) = (&self.member.topic, &self.target);
        let ends = [i64::from(self.end); PARTITIONS as usize];
        self.app.until(&format!("{source} is copied"), |app| {
            app.proceed();
            let committed = self.server.committed(source, source)?;
            ensure!(committed == ends, "{committed:?} is not {ends:?}");
            ensure!(!self.server.has_open_transaction(target));
            Ok(())
        });
        for name in Vec::from_iter(self.app.workers.keys().cloned()) {
            self.app.close(&name);
        }

        // The records of one source partition must keep their order in each target partition.
        let copied = self.server.records(target, Isolation::Committed);
        let mut found = Vec::from_iter(copied.iter().map(|record| {
            let number: i32 = record.value.parse().unwrap();
            (record.partition, number % PARTITIONS, number)
        }));
        found.sort_by_key(|&(to, from, _)| (to, from));
        let numbers = 0..self.end * PARTITIONS;
        let route = |n| (n / PARTITIONS % PARTITIONS, n % PARTITIONS, n);
        let mut expected = Vec::from_iter(numbers.map(route));
        expected.sort_unstable();
        let difference = found.iter().zip(&expected).find(|(a, b)| a != b);
        assert_eq!(difference, None, "(to, from, number) in {target}");
        assert_eq!(found.len(), expected.len(), "{target}");
        let written = self.server.records(target, Isolation::Uncommitted);
        assert!(written.len() > copied.len(), "nothing was aborted");

        // The client's own consumer must skip the aborted records too.
        let reader = Membership::new(&self.member.cluster, target, self.member.protocol);
        self.app.spawn("reader", Command::Consume(reader));
        self.app.until(&format!("{target} is read"), |app| {
            ensure!(app.workers["reader"].read.len() >= copied.len());
            Ok(())
        });
        self.app.close("reader");
        let mut read = self.app.workers.remove("reader").unwrap().read;
        read.sort();
        assert_eq!(read, copied);
        self.app.workers.clear();
    }
}
