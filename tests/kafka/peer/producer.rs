//! Kafka's Java producer. It is idempotent unless its settings say otherwise.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::Java;

pub const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Record {
    pub partition: usize,
    pub key: Option<String>,
    pub value: Option<String>,
    /// How many random letters follow the value.
    pub padding: usize,
    pub timestamp: Option<i64>,
    pub header: Option<String>,
}

impl Record {
    pub fn new(partition: usize, value: impl Into<String>) -> Self {
        Self {
            partition,
            value: Some(value.into()),
            ..Self::default()
        }
    }
}

/// Records whose values begin `PREFIX-0`, `PREFIX-1` and so on.
pub fn records(partition: usize, prefix: &str, count: usize, padding: usize) -> Vec<Record> {
    let record = |i| Record {
        padding,
        ..Record::new(partition, format!("{prefix}-{i}"))
    };
    (0..count).map(record).collect()
}

pub struct Producer<'a> {
    java: &'a Java,
    id: u32,
}

impl Java {
    #[track_caller]
    pub fn producer(&self, cluster: &str, config: Value) -> Producer<'_> {
        let arguments = json!({"cluster": cluster, "config": config});
        let id = self.call("openProducer", arguments).unwrap();
        Producer { java: self, id }
    }

    /// One that is set up by a `client.properties`.
    pub fn producer_from(&self, cluster: &str, file: &str) -> Result<Producer<'_>> {
        let id = self.call("openProducer", json!({"cluster": cluster, "file": file}))?;
        Ok(Producer { java: self, id })
    }
}

impl Producer<'_> {
    /// Sends and flushes, so small records of one partition make one batch. Returns the offsets.
    pub fn try_send(&self, topic: &str, records: &[Record]) -> Result<Vec<i64>> {
        let arguments = json!({"producer": self.id, "topic": topic, "records": records});
        self.java.call("send", arguments)
    }

    #[track_caller]
    pub fn send(&self, topic: &str, records: &[Record]) -> Vec<i64> {
        self.try_send(topic, records).unwrap()
    }

    /// One of its `producer-metrics`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let arguments = json!({"producer": self.id, "name": name});
        self.java.call("producerMetric", arguments).unwrap()
    }

    /// `begin`, `commit` or `abort`.
    pub fn step(&self, step: &str) -> Result<()> {
        let arguments = json!({"producer": self.id, "step": step});
        self.java.call("producerStep", arguments)
    }

    /// Sends records in a transaction, which ends with `commit` or `abort`.
    pub fn transact(&self, topic: &str, records: &[Record], end: &str) -> Result<()> {
        self.step("begin")?;
        self.try_send(topic, records)?;
        self.step(end)
    }
}

impl Drop for Producer<'_> {
    fn drop(&mut self) {
        // It fails only if the JVM has gone, and the producer with it.
        let _ = self.step("close");
    }
}
