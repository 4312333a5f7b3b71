//! Each rule, on a small sound history with one thing changed.

use bytes::Bytes;

use super::*;
use crate::history::{Profile, Switch};
use crate::logs::{Fate, Record};

const IN: &str = "events-0";
const OUT: &str = "copies-0";

/// `A` takes `a`, `b`, the aborted `x` and `late`. `B` fails over without `late`, and takes `c`.
struct Story {
    entries: Vec<Entry>,
    outcome: Outcome,
}

impl Story {
    fn sound() -> Self {
        let (plain, mut logs) = (Fate::Plain, BTreeMap::new());
        let events = [
            (0, "a", plain),
            (1, "b", Fate::Committed(2)),
            (3, "x", Fate::Aborted(4)),
            (6, "c", plain),
        ];
        logs.insert(IN.to_owned(), log(&events, 5));
        let copies = [
            (0, "a2", Fate::Committed(2)),
            (1, "b2", Fate::Committed(2)),
            (4, "c2", Fate::Committed(5)),
        ];
        logs.insert(OUT.to_owned(), log(&copies, 3));
        let mut outcome = Outcome::new(Side::B, logs);
        outcome.set_aside(Side::A, IN, &log(&[(5, "late", plain)], 9));
        for side in Side::BOTH {
            let batches = outcome.logs[IN].batches.clone();
            outcome.replicas.push(Replica {
                side,
                node: 1,
                partition: IN.to_owned(),
                batches,
            });
        }
        let mut it = Self {
            entries: Vec::new(),
            outcome,
        };
        for (side, writer, copier) in [(Side::A, "A", "A-copier"), (Side::B, "B", "B-copier")] {
            it.start(writer, side, &[], None);
            it.start(copier, side, &["events"], Some("copiers"));
        }
        it.start("watcher", Side::B, &["events"], None);
        it.write("A", IN, 0, "a", None, None);
        it.write("A", IN, 1, "b", Some("t"), None);
        it.commit("A", "t");
        it.write("A", IN, 3, "x", Some("u"), None);
        it.poll("A-copier", &[(0, "a"), (1, "b")]);
        it.write("A-copier", OUT, 0, "a2", Some("v"), Some("a"));
        it.write("A-copier", OUT, 1, "b2", Some("v"), Some("b"));
        it.commit("A-copier", "v");
        it.write("A", IN, 5, "late", None, None);
        let offsets = [(IN.to_owned(), 5), (OUT.to_owned(), 3)].into();
        let began = it.entries.len() as i64;
        it.add(
            "",
            Event::Switched(Switch {
                from: Side::A,
                began,
                is_failover: true,
                offsets,
            }),
        );
        it.write("B", IN, 6, "c", None, None);
        it.poll("B-copier", &[(6, "c")]);
        it.write("B-copier", OUT, 4, "c2", Some("w"), Some("c"));
        it.commit("B-copier", "w");
        it.add("", Event::FailedBack);
        it.poll("watcher", &[(0, "a"), (1, "b"), (6, "c")]);
        it
    }

    fn add(&mut self, client: &str, event: Event) {
        let (at, client) = (self.entries.len() as i64, client.to_owned());
        self.entries.push(Entry { at, client, event });
    }

    fn start(&mut self, client: &str, side: Side, reads: &[&str], group: Option<&str>) {
        let (reads, group) = (
            reads.iter().map(|it| it.to_string()).collect(),
            group.map(str::to_owned),
        );
        self.add(
            client,
            Event::Started(Profile {
                side,
                reads,
                is_read_committed: true,
                group,
            }),
        );
    }

    fn write(
        &mut self,
        client: &str,
        to: &str,
        offset: i64,
        key: &str,
        transaction: Option<&str>,
        input: Option<&str>,
    ) {
        let (transaction, input) = (transaction.map(str::to_owned), input.map(str::to_owned));
        self.add(
            client,
            Event::Sending {
                key: key.into(),
                partition: to.into(),
                transaction,
                input,
            },
        );
        self.add(
            client,
            Event::Acked {
                key: key.into(),
                offset,
            },
        );
    }

    fn commit(&mut self, client: &str, id: &str) {
        self.add(
            client,
            Event::Committing {
                transaction: id.into(),
            },
        );
        self.add(
            client,
            Event::Committed {
                transaction: id.into(),
            },
        );
    }

    fn poll(&mut self, client: &str, records: &[(i64, &str)]) {
        let records = records
            .iter()
            .map(|&(offset, key)| (offset, key.to_owned()))
            .collect();
        self.add(
            client,
            Event::Polled {
                partition: IN.into(),
                records,
            },
        );
    }

    /// By a consumer that need not read all.
    fn peek(&mut self, records: &[(i64, &str)]) {
        self.start("peeker", Side::B, &["events"], None);
        self.poll("peeker", records);
        self.add("peeker", Event::Dismissed);
    }

    fn store(&mut self, partition: &str, offset: i64, key: &str, fate: Fate) {
        let log = self.outcome.logs.get_mut(partition).unwrap();
        log.records.insert(offset, record(key, fate));
    }

    fn repeat_in_a_new_epoch(&mut self) {
        let mut again = record("x", Fate::Aborted(5));
        again.producer.1 += 1;
        let log = self.outcome.logs.get_mut(IN).unwrap();
        log.records.insert(4, again);
    }

    /// The producer of `a` repeats it after the failover, and one transaction copies it under these keys.
    fn repeat_and_copy(&mut self, keys: &[&str]) {
        self.store(IN, 7, "a", Fate::Plain);
        self.poll("watcher", &[(7, "a")]);
        self.poll("B-copier", &[(7, "a")]);
        for (offset, key) in (6..).zip(keys) {
            self.write("B-copier", OUT, offset, key, Some("y"), Some("a"));
            self.store(OUT, offset, key, Fate::Committed(9));
        }
        self.commit("B-copier", "y");
    }

    /// A member commits these offsets, each acknowledged or not, and is then assigned the partition anew.
    fn commit_and_rejoin(&mut self, commits: &[(i64, bool)]) {
        for &(offset, is_acknowledged) in commits {
            let offsets = [(IN.to_owned(), offset)].into();
            self.add("B-copier", Event::Positioning { offsets });
            if is_acknowledged {
                self.add("B-copier", Event::Positioned);
            }
        }
        let partitions = vec![IN.into()];
        self.add("B-copier", Event::Moved { partitions });
        self.poll("B-copier", &[(6, "c")]);
    }

    fn forget_polls(&mut self, client: &str) {
        self.entries
            .retain(|it| it.client != client || !matches!(it.event, Event::Polled { .. }));
    }

    fn switch(&mut self) -> &mut Switch {
        let switch = self.entries.iter_mut().find_map(|it| match &mut it.event {
            Event::Switched(switch) => Some(switch),
            _ => None,
        });
        switch.unwrap()
    }

    fn kinds(&self) -> Vec<Kind> {
        let mut kinds =
            Vec::from_iter(check(&self.entries, &self.outcome).iter().map(|it| it.kind));
        kinds.dedup();
        kinds
    }
}

fn record(key: &str, fate: Fate) -> Record {
    Record {
        key: key.into(),
        fate,
        producer: (1, 0),
    }
}

/// With a batch for each offset, whose epoch rises at `failover`.
fn log(records: &[(i64, &str, Fate)], failover: i64) -> Log {
    let mut log = Log::default();
    for &(offset, key, fate) in records {
        log.records.insert(offset, record(key, fate));
    }
    log.batches.extend((0..7).map(|offset| Batch {
        offset,
        leader_epoch: if offset < failover { 3 } else { 1003 },
        bytes: Bytes::from(vec![offset as u8]),
    }));
    log
}

#[test]
fn each_anomaly_is_found_and_no_other() {
    use Kind::*;
    type Case = (&'static str, fn(&mut Story), &'static [Kind]);
    let cases: &[Case] = &[
        ("nothing", |_| {}, &[]),
        (
            "an acknowledged record is gone",
            |it| it.write("B", IN, 7, "d", None, None),
            &[Lost],
        ),
        (
            "diverged/ lacks what was left behind",
            |it| it.outcome.set_aside.clear(),
            &[Lost],
        ),
        (
            "a reverse leaves a record behind",
            |it| it.switch().is_failover = false,
            &[Lost],
        ),
        (
            "a committed transaction is aborted",
            |it| {
                it.write("B", OUT, 6, "d", Some("y"), None);
                it.commit("B", "y");
                it.store(OUT, 6, "d", Fate::Aborted(7));
            },
            &[Lost],
        ),
        (
            "half a transaction is committed",
            |it| {
                it.write("B", OUT, 6, "d", Some("y"), None);
                it.write("B", OUT, 8, "e", Some("y"), None);
                it.add(
                    "B",
                    Event::Committing {
                        transaction: "y".into(),
                    },
                );
                it.store(OUT, 6, "d", Fate::Committed(7));
                it.store(OUT, 8, "e", Fate::Aborted(9));
            },
            &[TornTransaction],
        ),
        (
            "a transaction commits unasked",
            |it| {
                it.write("B", OUT, 6, "d", Some("y"), None);
                it.store(OUT, 6, "d", Fate::Committed(7));
            },
            &[TornTransaction],
        ),
        (
            "a record is there twice",
            |it| it.store(IN, 4, "x", Fate::Aborted(5)),
            &[Duplicate],
        ),
        (
            "a record is repeated in a new epoch for no reason",
            Story::repeat_in_a_new_epoch,
            &[Duplicate],
        ),
        (
            "a record is repeated in a new epoch after a time-out",
            |it| {
                it.repeat_in_a_new_epoch();
                let (key, error) = ("b".to_owned(), String::new());
                let (at, client) = (0, "A".to_owned());
                it.entries.push(Entry {
                    at,
                    client,
                    event: Event::Failed { key, error },
                });
            },
            &[],
        ),
        (
            "a member begins at its group's commit",
            |it| it.commit_and_rejoin(&[(6, true)]),
            &[],
        ),
        (
            "a group's commit is gone",
            |it| it.commit_and_rejoin(&[(2, true), (7, true)]),
            &[Lost],
        ),
        (
            "a commit is overtaken by one that timed out",
            |it| it.commit_and_rejoin(&[(2, false), (7, true)]),
            &[],
        ),
        (
            "nobody sent a record",
            |it| it.store(OUT, 6, "d", Fate::Plain),
            &[Invented],
        ),
        (
            "a consumer gets another record",
            |it| it.peek(&[(0, "c")]),
            &[TwoValues],
        ),
        (
            "the mirror shows what it then lacks",
            |it| it.peek(&[(5, "late")]),
            &[TwoValues],
        ),
        (
            "an aborted record is shown",
            |it| it.peek(&[(3, "x")]),
            &[AbortedRead],
        ),
        (
            "a poll skips",
            |it| it.peek(&[(0, "a"), (6, "c")]),
            &[SkippedPoll],
        ),
        (
            "a poll goes back",
            |it| it.poll("watcher", &[(6, "c")]),
            &[BackwardPoll],
        ),
        (
            "a seek goes back",
            |it| {
                it.add(
                    "watcher",
                    Event::Moved {
                        partitions: vec![IN.into()],
                    },
                );
                it.poll("watcher", &[(6, "c")]);
            },
            &[],
        ),
        (
            "a watcher gets nothing",
            |it| it.forget_polls("watcher"),
            &[Unseen],
        ),
        (
            "a group resumes too far on",
            |it| it.forget_polls("A-copier"),
            &[PastUnread],
        ),
        (
            "a record is copied twice",
            |it| {
                it.write("B-copier", OUT, 6, "c3", Some("y"), Some("c"));
                it.commit("B-copier", "y");
                it.store(OUT, 6, "c3", Fate::Committed(7));
            },
            &[NotExactlyOnce],
        ),
        (
            "a record is copied again after the failover",
            |it| {
                it.write("B-copier", OUT, 6, "a3", Some("y"), Some("a"));
                it.commit("B-copier", "y");
                it.store(OUT, 6, "a3", Fate::Committed(7));
            },
            &[],
        ),
        (
            "a repeated record is copied from both its offsets",
            |it| it.repeat_and_copy(&["a3", "a4"]),
            &[],
        ),
        (
            "a repeated record is copied once more than that",
            |it| it.repeat_and_copy(&["a3", "a4", "a5"]),
            &[NotExactlyOnce],
        ),
        (
            "a record is not copied",
            |it| {
                it.entries.retain(|it| !matches!(&it.event, Event::Committed { transaction } if transaction == "w"));
                it.store(OUT, 4, "c2", Fate::Aborted(5));
            },
            &[NotExactlyOnce],
        ),
        (
            "the failover aborts a copy",
            |it| it.store(OUT, 1, "b2", Fate::Aborted(3)),
            &[],
        ),
        (
            "a byte differs on the mirror",
            |it| it.outcome.replicas[0].batches[6].bytes = Bytes::new(),
            &[MirrorDiffers],
        ),
        (
            "a follower lacks a batch",
            |it| it.outcome.replicas[1].batches.truncate(6),
            &[ReplicasDiffer],
        ),
        (
            "the mirror takes a write",
            |it| {
                it.write("A", OUT, 6, "d", None, None);
                it.store(OUT, 6, "d", Fate::Plain);
            },
            &[BothWritable],
        ),
        (
            "the failover keeps its epoch",
            |it| it.outcome.logs.get_mut(OUT).unwrap().batches[3].leader_epoch = 3,
            &[StaleEpoch],
        ),
        (
            "a position is outside the log",
            |it| {
                it.add(
                    "watcher",
                    Event::OutOfRange {
                        error: String::new(),
                    },
                )
            },
            &[OutOfRange],
        ),
    ];
    for (what, change, expected) in cases {
        let mut story = Story::sound();
        change(&mut story);
        assert_eq!(story.kinds(), *expected, "{what}");
    }
}
