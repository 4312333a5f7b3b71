//! Kafka's Java admin client and consumer, and the raw reader. `cluster` is a bootstrap list, of
//! Kafka or of doppel alike.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use doppel_harness::kafka::{Driver, Release, ToolOutcome};
use doppel_harness::security::Store;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Logs;
use crate::rig::{PATIENCE, eventually};

/// The timestamps that have a meaning of their own in ListOffsets.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

impl Isolation {
    pub const BOTH: [Self; 2] = [Self::Uncommitted, Self::Committed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uncommitted => "read_uncommitted",
            Self::Committed => "read_committed",
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Cluster {
    pub id: String,
    pub brokers: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Topic {
    pub id: String,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Deserialize)]
pub struct Partition {
    pub leader: Option<usize>,
    pub replicas: Vec<usize>,
    pub isr: Vec<usize>,
}

#[derive(Debug, Deserialize)]
pub struct Setting {
    pub value: Option<String>,
    pub source: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: Option<i32>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EpochEnd {
    pub leader_epoch: i32,
    pub end_offset: i64,
}

/// A record as the consumer delivered it. A long key or value ends in its digest.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Consumed {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub timestamp_type: String,
    pub leader_epoch: Option<i32>,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<String>,
}

pub struct Java(RefCell<Driver>);

impl Java {
    pub fn start() -> Self {
        Self(RefCell::new(Driver::start().unwrap()))
    }

    pub fn start_in(environment: &[(&str, &str)]) -> Self {
        Self(RefCell::new(Driver::start_in(environment).unwrap()))
    }

    pub fn start_for_tools() -> Self {
        Self(RefCell::new(Driver::start_for_tools().unwrap()))
    }

    pub fn start_for_tools_of(release: Release) -> Self {
        Self(RefCell::new(Driver::start_for_tools_of(release).unwrap()))
    }

    /// Runs a tool's main class. It needs [`Java::start_for_tools`].
    #[track_caller]
    pub fn run_tool(&self, class: &str, args: &[&str], input: &str) -> ToolOutcome {
        let outcome = self.0.borrow_mut().run_tool(class, args, input, PATIENCE);
        outcome.unwrap_or_else(|error| panic!("{class} {args:?}: {error}"))
    }

    pub fn call<T: DeserializeOwned>(&self, name: &str, arguments: Value) -> Result<T> {
        self.0.borrow_mut().call(name, arguments)
    }

    #[track_caller]
    pub fn write_store(&self, store: &Store, file: &Path) {
        store.write(&mut self.0.borrow_mut(), file).unwrap();
    }

    /// Adds a user, or changes its password. A broker may learn of that a moment later.
    #[track_caller]
    pub fn set_scram_user(&self, cluster: &str, mechanism: &str, user: &str, password: &str) {
        let arguments =
            json!({"cluster": cluster, "mechanism": mechanism, "user": user, "password": password});
        self.call::<()>("setScramUser", arguments).unwrap();
    }

    #[track_caller]
    pub fn describe_cluster(&self, cluster: &str) -> Cluster {
        let arguments = json!({"cluster": cluster});
        self.call("describeCluster", arguments).unwrap()
    }

    /// Creates a topic with a replica on every broker, and waits until each partition serves.
    /// Broker `p % brokers + 1` leads partition `p`.
    #[track_caller]
    pub fn create_topic(&self, cluster: &str, topic: &str, partitions: usize, config: Value) {
        let brokers = cluster.split(',').count();
        let assignment: Vec<Vec<usize>> = (0..partitions)
            .map(|p| (0..brokers).map(|i| (p + i) % brokers + 1).collect())
            .collect();
        self.create_assigned(cluster, topic, &assignment, config);
    }

    #[track_caller]
    pub fn create_assigned(&self, cluster: &str, topic: &str, on: &[Vec<usize>], config: Value) {
        let arguments =
            json!({"cluster": cluster, "topic": topic, "assignment": on, "config": config});
        self.call::<()>("createTopic", arguments).unwrap();
        // Each broker learns of the topic by itself, and a client may ask any of them.
        for broker in cluster.split(',') {
            self.logs(broker, topic);
        }
    }

    pub fn describe_topic(&self, cluster: &str, topic: &str) -> Result<Topic> {
        self.call("describeTopic", json!({"cluster": cluster, "topic": topic}))
    }

    #[track_caller]
    pub fn topic_config(&self, cluster: &str, topic: &str) -> BTreeMap<String, Setting> {
        let arguments = json!({"cluster": cluster, "topic": topic});
        self.call("topicConfig", arguments).unwrap()
    }

    #[track_caller]
    pub fn list_offset(
        &self,
        cluster: &str,
        (topic, partition): (&str, usize),
        timestamp: i64,
        isolation: Isolation,
    ) -> Position {
        let arguments = json!({
            "cluster": cluster, "topic": topic, "partition": partition,
            "timestamp": timestamp, "committed": isolation == Isolation::Committed,
        });
        self.call("listOffset", arguments).unwrap()
    }

    #[track_caller]
    pub fn epoch_end(&self, cluster: &str, topic: &str, epoch: i32) -> EpochEnd {
        let arguments = json!({"cluster": cluster, "topic": topic, "partition": 0, "epoch": epoch});
        eventually("the leader answers", || {
            self.call("epochEnd", arguments.clone())
        })
    }

    #[track_caller]
    pub fn delete_records(&self, cluster: &str, (topic, partition): (&str, usize), before: i64) {
        let arguments =
            json!({"cluster": cluster, "topic": topic, "partition": partition, "offset": before});
        self.call::<()>("deleteRecords", arguments).unwrap();
    }

    /// Returns once `leader` leads the partition.
    #[track_caller]
    pub fn move_leader(&self, cluster: &str, (topic, partition): (&str, usize), leader: usize) {
        let arguments =
            json!({"cluster": cluster, "topic": topic, "partition": partition, "leader": leader});
        eventually("the leader has moved", || {
            self.call::<()>("moveLeader", arguments.clone())?;
            let now = &self.describe_topic(cluster, topic)?.partitions[partition];
            ensure!(now.leader == Some(leader), "{now:?}");
            Ok(())
        });
    }

    /// Waits until no transaction is open in a partition. Markers land after a commit returns.
    #[track_caller]
    pub fn wait_for_markers(&self, cluster: &str, partition: (&str, usize)) {
        eventually("every transaction has its marker", || {
            let [end, stable] =
                Isolation::BOTH.map(|level| self.list_offset(cluster, partition, LATEST, level));
            ensure!(end.offset == stable.offset, "{stable:?} is before {end:?}");
            Ok(())
        });
    }

    /// Every record of a topic, by partition and then in the order of delivery.
    #[track_caller]
    pub fn consume(&self, cluster: &str, topic: &str, isolation: Isolation) -> Vec<Consumed> {
        let config = json!({"isolation.level": isolation.name()});
        let arguments = json!({"cluster": cluster, "topic": topic, "config": config});
        self.call("consume", arguments).unwrap()
    }

    #[track_caller]
    pub fn values(&self, cluster: &str, topic: &str, isolation: Isolation) -> Vec<String> {
        let records = self.consume(cluster, topic, isolation);
        records.into_iter().filter_map(|r| r.value).collect()
    }

    /// Every batch of a topic, in one attempt.
    pub fn try_logs(&self, cluster: &str, topic: &str) -> Result<Logs> {
        self.call("readLogs", json!({"cluster": cluster, "topic": topic}))
    }

    /// The same, as one node holds it.
    pub fn try_replica(&self, cluster: &str, topic: &str, replica: i32) -> Result<Logs> {
        let arguments = json!({"cluster": cluster, "topic": topic, "replica": replica});
        self.call("readLogs", arguments)
    }

    /// Every batch of a topic, once its leaders are settled.
    #[track_caller]
    pub fn logs(&self, cluster: &str, topic: &str) -> Logs {
        eventually("the topic can be read", || self.try_logs(cluster, topic))
    }
}
