//! What the applications do between a runbook's steps, on Kafka or on doppel alike.

use std::process::Command;

use anyhow::ensure;
use serde_json::Value;

use crate::rig::{DOPPEL, Doppel, Outcome, Wire, eventually, run};

/// A node that soon shows the source's positions, and keeps the defaults that a runbook meets.
pub fn node() -> Doppel {
    Doppel::start_with(|node| {
        node.set("mirror.group.offset.sync.interval.ms", 200)
            .set("group.initial.rebalance.delay.ms", 0)
            .set("group.consumer.heartbeat.interval.ms", 200)
            .set("group.consumer.min.heartbeat.interval.ms", 50)
    })
}

/// A cluster, by its address.
#[derive(Clone)]
pub struct Site(pub String);

impl Site {
    pub fn at(address: &str) -> Self {
        Self(address.to_owned())
    }

    pub fn cli(&self, line: &str, input: &str) -> Outcome {
        let mut command = Command::new(DOPPEL);
        command.args(line.split(' '));
        run(command.args(["--bootstrap-server", &self.0]), input)
    }

    #[track_caller]
    pub fn create(&self, topic: &str, partitions: i32) {
        Wire::connect(&self.0).create_topic(topic, partitions);
    }

    /// Writes a record for each of `words`.
    #[track_caller]
    pub fn write(&self, topic: &str, partition: i32, words: &str) {
        let line = format!("topic produce {topic} --partition {partition}");
        self.cli(&line, &words.replace(' ', "\n")).succeeds();
    }

    /// The committed values, one partition after another, joined by spaces.
    #[track_caller]
    pub fn read(&self, topic: &str) -> String {
        self.words(&format!("topic consume {topic}"))
    }

    /// As [`Self::read`], from the group's positions, which it moves.
    #[track_caller]
    pub fn read_as(&self, group: &str, topic: &str) -> String {
        self.words(&format!("topic consume {topic} --group {group}"))
    }

    #[track_caller]
    fn words(&self, line: &str) -> String {
        self.cli(line, "").succeeds().lines().join(" ")
    }

    /// A group's offsets, by topic and partition. A group that does not exist has none.
    pub fn positions(&self, group: &str) -> Vec<i64> {
        let found = self.cli(&format!("group describe {group} --json"), "");
        let found: Value = serde_json::from_str(&found.stdout).unwrap_or_default();
        let partitions = found["partitions"].as_array().into_iter().flatten();
        partitions.filter_map(|it| it["offset"].as_i64()).collect()
    }

    #[track_caller]
    pub fn wait_for_records(&self, topic: &str, words: &str) {
        eventually(&format!("{topic} holds {words:?}"), || {
            let found = self.read(topic);
            ensure!(found == words, "it holds {found:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn wait_for_positions(&self, group: &str, wanted: &[i64]) {
        eventually(&format!("{group} is at {wanted:?}"), || {
            let found = self.positions(group);
            ensure!(found == wanted, "it is at {found:?}");
            Ok(())
        });
    }
}
