//! A topic and a share group of the same name, on one broker.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::groups::calls::coordinating;
use crate::peer::{Java, Record, Sharers};
use crate::rig::share::{ACCEPT, Sharer, configure, start_offsets};
use crate::rig::{Wire, batch, eventually};

pub const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");
pub const COMMITTED: (&str, &str) = ("share.isolation.level", "read_committed");
/// So that no lock times out on a busy machine.
pub const LONG_LOCKS: (&str, &str) = ("share.record.lock.duration.ms", "60000");

pub struct Queue<'a> {
    pub java: &'a Java,
    pub broker: &'a str,
    pub name: &'a str,
    pub partitions: usize,
}

impl<'a> Queue<'a> {
    /// The group starts at the earliest offset.
    #[track_caller]
    pub fn create(
        (java, broker): (&'a Java, &'a str),
        name: &'a str,
        partitions: usize,
        settings: &[(&str, &str)],
    ) -> Self {
        let mut wire = coordinating(Wire::connect(broker));
        // First, so that a broker that has the topic has these too.
        configure(&mut wire, name, &[&[EARLIEST], settings].concat());
        wire.create_topic(name, partitions as i32);
        Self {
            java,
            broker,
            name,
            partitions,
        }
    }

    /// Each partition's records make one batch.
    #[track_caller]
    pub fn send(&self, records: &[Record]) {
        let producer = self.java.producer(self.broker, json!({}));
        producer.send(self.name, records);
    }

    /// Starts the group's members, and waits until they have their partitions.
    #[track_caller]
    pub fn join(&self, members: usize, config: Value) -> Sharers<'a> {
        let sharers = (self.java).sharers(self.broker, (self.name, self.name), members, config);
        sharers.await_assignment(&mut Wire::connect(self.broker), self.partitions);
        sharers
    }

    /// A partition gives out its lowest offsets first. So once all members have left, a record
    /// that can still be delivered comes no later than a new one.
    #[track_caller]
    pub fn assert_drained(&self) {
        let last = (0..self.partitions).map(|partition| Record::new(partition, "last"));
        self.send(&Vec::from_iter(last));
        let found = self.join(1, json!({})).close_after(self.partitions);
        assert!(found.iter().all(|it| it.value == "last"), "{found:#?}");
    }
}

/// The start offset that [`work_part_way`] leaves.
pub const PART_WAY: i64 = 5;

/// Creates a topic of one partition, with ten records.
#[track_caller]
pub fn create_jobs(wire: &mut Wire, topic: &str) {
    wire.create_topic(topic, 1);
    wire.append(topic, 0, &batch::plain(&["job"; 10]));
}

/// Has a member accept the first records of [`create_jobs`], and leave. The group must start at
/// the earliest offset.
#[track_caller]
pub fn work_part_way(broker: &str, group: &str, topic: &str) {
    let mut member = Sharer::joined(|| Wire::connect(broker), group, topic);
    member.take(10);
    // Kafka stores a start offset only with the acknowledgement after the one that moved it.
    for range in [(0, PART_WAY - 1, ACCEPT), (9, 9, ACCEPT)] {
        assert_eq!(member.acknowledge(0, &[range]), None);
    }
    member.leave(&mut Wire::connect(broker));
}

/// `broker` must coordinate the group. `expected` has each partition with its offset.
#[track_caller]
pub fn await_starts(broker: &str, (group, topic): (&str, &str), expected: &[(i32, i64)]) {
    let expected = expected.iter();
    let expected = BTreeMap::from_iter(expected.map(|it| ((topic.to_owned(), it.0), it.1)));
    let mut wire = Wire::connect(broker);
    eventually(&format!("{group} starts at {expected:?}"), || {
        let found = start_offsets(&mut wire, group);
        ensure!(found == expected, "{found:?}");
        Ok(())
    });
}
