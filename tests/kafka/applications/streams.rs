//! A Kafka Streams application with `exactly_once_v2`, a repartition and two state stores.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{GroupId, LeaveGroupRequest};
use serde_json::json;
use tempfile::TempDir;

use super::app::{App, Client};
use super::messages::{Command, Counting};
use super::server::{Kind, PARTITIONS, Server, judge};
use crate::peer::{EARLIEST, Isolation, Record};
use crate::rig::calls::text;
use crate::rig::scratch_dir;

const LINES: &str = "streams-lines";
const COUNTS: &str = "streams-counts";
const APPLICATION: &str = "streams";
const REPARTITION: &str = "streams-words-repartition";
const TOTALS: &str = "streams-totals-changelog";
const MINUTES: &str = "streams-minutes-changelog";
const MINUTE_MS: i64 = 60_000;
const WAVE_LINES: usize = 120;

/// For each key of the output, its (partition, count) pairs in order.
type Counts = BTreeMap<String, Vec<(i32, u64)>>;

#[test]
fn word_counts_equal_kafkas_across_kill_9_a_restore_from_the_changelogs_and_a_promote() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let start_ms = (now.as_millis() as i64 / MINUTE_MS - 600) * MINUTE_MS;
    let mut app = App::start(Client::Java);

    let mut doppel = Server::start(Kind::Doppel);
    let mut on_doppel = WordCount::new(&doppel, start_ms);
    on_doppel.feed();
    on_doppel.start(&mut app, "first", 1000);
    app.until("a transaction is open", |_| {
        if doppel.ends(COUNTS).iter().sum::<i64>() as u64 >= on_doppel.updates() {
            on_doppel.feed();
        }
        ensure!(doppel.has_open_transaction(COUNTS));
        Ok(())
    });
    doppel.kill();
    doppel.restart();
    on_doppel.feed();
    on_doppel.wait_for_counts(&mut app, &doppel);
    app.until("the repartition topic is purged", |_| {
        let starts = doppel.offsets(REPARTITION, EARLIEST, Isolation::Uncommitted);
        ensure!(starts.iter().any(|&start| start > 0));
        Ok(())
    });
    app.close("first");

    let words = on_doppel.waves * WAVE_LINES * 3;
    app.until("the changelog is compacted", |_| {
        let left = judge().consume(&doppel.address(), TOTALS, Isolation::Committed);
        ensure!(left.len() < words, "{} records are left", left.len());
        Ok(())
    });
    doppel.kill();
    doppel.restart();
    on_doppel.start(&mut app, "second", 100);
    on_doppel.feed();
    let counts = on_doppel.wait_for_counts(&mut app, &doppel);
    app.close("second");
    for store in ["totals", "minutes"] {
        assert!(app.workers["second"].restored[store] > 0, "{store}");
    }

    let kafka = Server::shared_kafka();
    let mut on_kafka = WordCount::new(kafka, start_ms);
    on_kafka.start(&mut app, "kafka", 100);
    for _ in 0..on_doppel.waves {
        on_kafka.feed();
    }
    assert_eq!(counts, on_kafka.wait_for_counts(&mut app, kafka));
    for topic in [REPARTITION, TOTALS, MINUTES] {
        assert_eq!(own_settings(&doppel, topic), own_settings(kafka, topic));
    }

    // From here on the application runs twice: where it has always been, and where it has moved to.
    let target = Server::start(Kind::Doppel);
    promote(&mut app, kafka, &target);
    let mut moved = on_kafka.moved_to(&target);
    moved.start(&mut app, "moved", 100);
    on_kafka.start(&mut app, "kafka", 100);
    moved.feed();
    on_kafka.feed();
    let counts = moved.wait_for_counts(&mut app, &target);
    assert_eq!(counts, on_kafka.wait_for_counts(&mut app, kafka));
    app.close("moved");
    app.close("kafka");
    for store in ["totals", "minutes"] {
        assert!(app.workers["moved"].restored[store] > 0, "{store}");
    }
}

/// Closes the application, and moves its topics.
fn promote(app: &mut App, source: &Server, target: &Server) {
    let Server::Doppel(doppel) = target else {
        unreachable!()
    };
    doppel.mirror("move", &source.address(), "streams-.*");
    app.close("kafka");
    // Streams does not leave its group when it closes. Removing it saves waiting for its session to end.
    doppel
        .cli("mirror promote move --quiet-period 0 --dry-run")
        .refuses(&["still consuming", APPLICATION]);
    let member = MemberIdentity::default().with_group_instance_id(Some(text("only-1")));
    let leave = LeaveGroupRequest::default()
        .with_group_id(GroupId(text(APPLICATION)))
        .with_members(vec![member]);
    let left = source.wire().call(5, &leave);
    assert_eq!(left.members[0].error_code, 0, "{left:?}");
    doppel
        .cli("mirror promote move --quiet-period 1")
        .succeeds();
}

/// The application's input on one broker, and the counts that it must lead to.
struct WordCount {
    cluster: String,
    waves: usize,
    clock_ms: i64,
    rng: fastrand::Rng,
    totals: BTreeMap<String, u64>,
    folder: TempDir,
}

impl WordCount {
    fn new(server: &Server, start_ms: i64) -> Self {
        server.wire().create_topic(LINES, PARTITIONS);
        server.wire().create_topic(COUNTS, PARTITIONS);
        Self {
            cluster: server.address(),
            waves: 0,
            clock_ms: start_ms,
            rng: fastrand::Rng::with_seed(4),
            totals: BTreeMap::new(),
            folder: scratch_dir(),
        }
    }

    /// The same input so far, on another broker and without local state.
    fn moved_to(&self, server: &Server) -> Self {
        Self {
            cluster: server.address(),
            rng: self.rng.clone(),
            totals: self.totals.clone(),
            folder: scratch_dir(),
            ..*self
        }
    }

    /// Starts an instance. Its stores are empty unless its name has been used before.
    fn start(&self, app: &mut App, name: &str, commit_ms: u32) {
        let counting = Counting {
            cluster: self.cluster.clone(),
            topic: LINES.to_owned(),
            target: COUNTS.to_owned(),
            group: APPLICATION.to_owned(),
            folder: self.folder.path().join(name).display().to_string(),
            commit_ms,
        };
        app.spawn(name, Command::Count(counting));
    }

    /// Commits lines of three words, after a transaction that must not count.
    fn feed(&mut self) {
        self.waves += 1;
        let lines = Vec::from_iter((0..WAVE_LINES).map(|line| {
            self.clock_ms += 2000;
            let minute = self.clock_ms - self.clock_ms % MINUTE_MS;
            let words = [(); 3].map(|()| format!("word-{}", self.rng.u8(..30)));
            for word in &words {
                for key in [word.clone(), format!("{word}@{minute}")] {
                    *self.totals.entry(key).or_default() += 1;
                }
            }
            Record {
                timestamp: Some(self.clock_ms),
                ..Record::new(line % PARTITIONS as usize, words.join(" "))
            }
        }));
        let java = judge();
        let producer = java.producer(&self.cluster, json!({"transactional.id": LINES}));
        producer.transact(LINES, &lines[..10], "abort").unwrap();
        producer.transact(LINES, &lines, "commit").unwrap();
    }

    /// How many records the output must have.
    fn updates(&self) -> u64 {
        self.totals.values().sum()
    }

    /// Waits for the output, in which each count must go up by one from 1 to its total.
    #[track_caller]
    fn wait_for_counts(&self, app: &mut App, server: &Server) -> Counts {
        let updates = self.updates();
        let records = app.until("every word is counted", |_| {
            let written: i64 = server.ends(COUNTS).iter().sum();
            ensure!(written as u64 >= updates, "{written} of {updates} written");
            ensure!(!server.has_open_transaction(COUNTS));
            let records = judge().consume(&self.cluster, COUNTS, Isolation::Committed);
            ensure!(
                records.len() as u64 >= updates,
                "{} of {updates}",
                records.len()
            );
            Ok(records)
        });
        let mut counts = Counts::new();
        for record in records {
            let update = (record.partition, record.value.unwrap().parse().unwrap());
            counts.entry(record.key.unwrap()).or_default().push(update);
        }
        assert!(counts.keys().eq(self.totals.keys()), "{counts:?}");
        for (key, updates) in &counts {
            let steps = updates.iter().map(|&(_, count)| count);
            assert!(steps.eq(1..=self.totals[key]), "{key}: {updates:?}");
        }
        counts
    }
}

fn own_settings(server: &Server, topic: &str) -> BTreeMap<String, Option<String>> {
    let all = judge().topic_config(&server.address(), topic).into_iter();
    let own = all.filter(|(_, setting)| setting.source == "DYNAMIC_TOPIC_CONFIG");
    own.map(|(key, setting)| (key, setting.value)).collect()
}
