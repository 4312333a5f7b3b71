//! Whether two clusters hold the same log, judged by what Kafka's own classes read from each.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Java;
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, eventually};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Logs {
    pub topic_id: Option<String>,
    pub partitions: Vec<Log>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Log {
    pub start: i64,
    pub end: i64,
    pub batches: Vec<Batch>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub base_offset: i64,
    pub last_offset: i64,
    pub records: i64,
    pub bytes: usize,
    pub codec: String,
    pub leader_epoch: i32,
    pub producer_id: i64,
    pub transactional: bool,
    pub control_type: Option<i16>,
    pub max_timestamp: i64,
    pub valid_crc: bool,
    /// Of every byte, from the base offset on.
    pub sha256: String,
}

impl Batch {
    pub const ABORT: Option<i16> = Some(0);
    pub const COMMIT: Option<i16> = Some(1);
    /// The record with which a failover expires all producers.
    pub const PRODUCER_RESET: Option<i16> = Some(7);
}

impl Logs {
    pub fn ends(&self) -> Vec<i64> {
        self.partitions.iter().map(|log| log.end).collect()
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.partitions.iter().flat_map(|log| &log.batches)
    }
}

/// The first way in which `copy` is not `source`. Where a source has no topic ID, any will do.
pub fn difference(source: &Logs, copy: &Logs) -> Option<String> {
    let ids = (&source.topic_id, &copy.topic_id);
    if ids.0.is_some() && ids.0 != ids.1 {
        return Some(format!("topic IDs differ: {ids:?}"));
    }
    let counts = (source.partitions.len(), copy.partitions.len());
    if counts.0 != counts.1 {
        return Some(format!("partition counts differ: {counts:?}"));
    }
    for (partition, (a, b)) in source.partitions.iter().zip(&copy.partitions).enumerate() {
        let ranges = (a.start..a.end, b.start..b.end);
        if ranges.0 != ranges.1 {
            return Some(format!("partition {partition}: ranges differ: {ranges:?}"));
        }
        let mut pairs = (0..a.batches.len().max(b.batches.len()))
            .map(|index| (a.batches.get(index), b.batches.get(index)));
        if let Some(pair) = pairs.find(|(a, b)| a != b) {
            return Some(format!("partition {partition}: batches differ: {pair:#?}"));
        }
    }
    None
}

/// Waits until doppel's logs end where the source's do, and then allows no difference.
#[track_caller]
pub fn assert_mirrored(java: &Java, source: &str, doppel: &Doppel, topic: &str) -> Logs {
    assert_copied(java, source, topic, || {
        java.try_logs(doppel.address(), topic)
    })
}

/// The same for the replicas on each of `nodes`.
#[track_caller]
pub fn assert_replicated(java: &Java, source: &str, cluster: &Cluster, nodes: &[i32], topic: &str) {
    for &id in nodes {
        let replica = || java.try_replica(cluster[id].address(), topic, id);
        assert_copied(java, source, topic, replica);
    }
}

#[track_caller]
fn assert_copied(java: &Java, source: &str, topic: &str, copy: impl Fn() -> Result<Logs>) -> Logs {
    let (original, copy) = eventually(&format!("{topic} has caught up"), || {
        let original = java.try_logs(source, topic)?;
        let copy = copy()?;
        let mut ends = original.ends().into_iter().zip(copy.ends()).enumerate();
        let behind = ends.find(|(_, (there, here))| there != here);
        ensure!(behind.is_none(), "(partition, (source, doppel)) {behind:?}");
        Ok((original, copy))
    });
    if let Some(difference) = difference(&original, &copy) {
        panic!("{topic} is not mirrored exactly: {difference}");
    }
    assert!(copy.topic_id.is_some(), "{topic} has no ID on doppel");
    copy
}
