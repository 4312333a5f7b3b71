//! A chain of Java applications that runs while a test breaks the cluster: `acks=all` producers write
//! numbers, two members of a group copy them in transactions, and another group reads the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use anyhow::ensure;
use serde_json::Value;

use super::ALL;
use crate::applications::app::{App, Client};
use crate::applications::messages::{
    Answer, Command, Copying, Membership, Numbers, Protocol, Read, Stage,
};
use crate::applications::server::judge;
use crate::peer::Isolation;
use crate::rig::cluster::Cluster;
use crate::rig::{PATIENCE, eventually};

pub const INPUT: &str = "in";
pub const OUTPUT: &str = "out";
pub const TOPICS: [&str; 4] = [INPUT, OUTPUT, "__consumer_offsets", "__transaction_state"];
pub const COPIERS: [&str; 2] = ["copier-a", "copier-b"];
const READER: &str = "reader";
const WRITER: &str = "writer";
const PARTITIONS: i32 = 3;
/// What one producer writes. The copy sends that many of a partition to each partition.
const RANGE: i32 = PARTITIONS * PARTITIONS;
/// How far the producers may be ahead of the reader.
const LEAD: i32 = 4 * RANGE;

#[derive(Default)]
pub struct Progress {
    /// All numbers below have been given to a producer.
    given: AtomicI32,
    /// All numbers below have reached the reader.
    read: AtomicI32,
    wants_hold: AtomicBool,
    is_held: AtomicBool,
    is_over: AtomicBool,
}

impl Progress {
    /// Runs `action` while a transaction has its records and offsets, and has yet to end.
    #[track_caller]
    pub fn in_a_transaction<T>(&self, action: impl FnOnce() -> T) -> T {
        self.wants_hold.store(true, SeqCst);
        eventually("a transaction is held", || {
            ensure!(self.is_held.swap(false, SeqCst));
            Ok(())
        });
        let outcome = action();
        self.wants_hold.store(false, SeqCst);
        outcome
    }

    /// Waits until numbers that no producer has yet have gone through every partition.
    #[track_caller]
    pub fn go_on(&self) {
        let goal = self.given.load(SeqCst) + RANGE;
        eventually("the applications go on", || {
            assert!(!self.is_over.load(SeqCst), "they have failed");
            let read = self.read.load(SeqCst);
            ensure!(read >= goal, "{read} of {goal} numbers are read");
            Ok(())
        });
    }
}

/// Ends the other thread too, if this one fails.
struct Ending<'a>(&'a Progress);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

pub struct Workload {
    pub app: App,
    bootstrap: String,
    transactions: usize,
}

impl Workload {
    /// `config` is added to every client's settings.
    pub fn start(cluster: &Cluster, session_ms: u32, config: Value) -> Self {
        let (mut app, bootstrap) = (App::start(Client::Java), cluster.bootstrap());
        for topic in [INPUT, OUTPUT] {
            cluster[1].create_topic(topic, PARTITIONS as usize);
        }
        cluster.await_in_sync(&[INPUT, OUTPUT]);
        app.exclusive = false;
        app.tune(config);
        for name in COPIERS {
            let member = Membership::new(&bootstrap, INPUT, Protocol::Cooperative);
            let copying = Copying {
                member: Membership {
                    session_ms,
                    ..member
                },
                target: OUTPUT.to_owned(),
                partitions: PARTITIONS,
                transactional_id: name.to_owned(),
            };
            app.spawn(name, Command::Copy(copying));
        }
        let reader = Membership::new(&bootstrap, OUTPUT, Protocol::Consumer);
        app.spawn(READER, Command::Consume(reader));
        Self {
            app,
            bootstrap,
            transactions: 0,
        }
    }

    /// Runs the applications beside `script`, and then judges what they wrote and read.
    pub fn run(
        &mut self,
        cluster: &mut Cluster,
        script: impl FnOnce(&mut Cluster, &Progress) + Send,
    ) {
        let progress = Progress::default();
        let is_settled = |app: &App| COPIERS.iter().all(|&it| app.workers[it].commits > 1);
        let deadline = Instant::now() + PATIENCE;
        while !is_settled(&self.app) {
            assert!(Instant::now() < deadline, "a copier commits nothing");
            self.step(&progress);
        }
        for worker in self.app.workers.values_mut() {
            worker.setbacks.clear();
            worker.revoked.clear();
        }
        thread::scope(|scope| {
            let _ending = Ending(&progress);
            scope.spawn(|| {
                let _ending = Ending(&progress);
                cluster.await_in_sync(&TOPICS);
                script(cluster, &progress);
            });
            while !progress.is_over.load(SeqCst) {
                self.step(&progress);
            }
        });
        let written = progress.given.load(SeqCst);
        self.app.wait_until_closed(WRITER);
        self.app.until("all is read", |app| {
            app.proceed();
            ensure!(numbers_read(app) == written);
            Ok(())
        });
        self.judge(cluster, written);
    }

    /// Starts the next producer if it is due, and lets each transaction take its next step.
    fn step(&mut self, progress: &Progress) {
        let (start, read) = (progress.given.load(SeqCst), numbers_read(&self.app));
        progress.read.store(read, SeqCst);
        if start < read + LEAD && self.app.workers.get(WRITER).is_none_or(|it| it.closed) {
            let numbers = Numbers {
                cluster: self.bootstrap.clone(),
                topic: INPUT.to_owned(),
                partitions: PARTITIONS,
                start,
                end: start + RANGE,
            };
            progress.given.store(numbers.end, SeqCst);
            self.app.spawn(WRITER, Command::Produce(numbers));
        }
        let (waiting, holds) = (self.app.waiting(), progress.wants_hold.load(SeqCst));
        let is_held = |stage: Stage| holds && stage == Stage::Offsets;
        progress
            .is_held
            .store(waiting.iter().any(|it| is_held(it.1)), SeqCst);
        for (copier, stage) in waiting.into_iter().filter(|it| !is_held(it.1)) {
            self.transactions += usize::from(stage == Stage::Offsets);
            let aborts = stage == Stage::Offsets && self.transactions.is_multiple_of(4);
            let answer = if aborts {
                Answer::Abort
            } else {
                Answer::Proceed
            };
            self.app.answer(&copier, answer);
        }
        self.app.take_events();
    }

    fn judge(&self, cluster: &Cluster, written: i32) {
        cluster.await_in_sync(&TOPICS);
        let stored = |topic: &str, isolation: Isolation| {
            let records = judge().consume(&self.bootstrap, topic, isolation);
            BTreeSet::from_iter(records.into_iter().map(|it| Read {
                partition: it.partition,
                offset: it.offset,
                value: it.value.unwrap(),
            }))
        };
        // Each number once, and those of one input partition in their order.
        for topic in [INPUT, OUTPUT] {
            let mut routes = BTreeMap::<_, Vec<i32>>::new();
            for record in stored(topic, Isolation::Committed) {
                let route = (record.partition, number(&record) % PARTITIONS);
                routes.entry(route).or_default().push(number(&record));
            }
            assert!(
                routes.values().all(|it| it.is_sorted()),
                "{topic}: {routes:?}"
            );
            let mut all = Vec::from_iter(routes.into_values().flatten());
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..written), "{topic}");
        }
        // What was shown at any time is what has stayed, at the same offsets.
        let shown = BTreeSet::from_iter(self.app.workers[READER].read.iter().cloned());
        assert_eq!(shown, stored(OUTPUT, Isolation::Committed));
        let with_aborted = stored(OUTPUT, Isolation::Uncommitted);
        assert!(with_aborted.len() > shown.len(), "nothing was aborted");
        for topic in TOPICS {
            cluster.await_copies(&ALL, &cluster[1], topic);
        }
        cluster.nodes.iter().for_each(|it| it.assert_nothing_cut());
    }
}

fn number(record: &Read) -> i32 {
    record.value.parse().unwrap()
}

/// The first number that the reader lacks.
fn numbers_read(app: &App) -> i32 {
    let read = BTreeSet::from_iter(app.workers[READER].read.iter().map(number));
    (0..).find(|it| !read.contains(it)).unwrap()
}
