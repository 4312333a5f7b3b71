//! A mirrored partition's actual state, as `__mirror_state` stores it.
//!
//! A record's key is `<topic ID>:<partition>` and its value is JSON. The last for a key counts,
//! and one without a value says that the topic has been deleted.

use std::collections::HashMap;

use doppel_net::admin::{FailoverAbort, FailoverPoint, OffsetRange, PartitionState};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

pub const STATE_TOPIC: &str = doppel_cluster::MIRROR_STATE_TOPIC;
/// Version 2 adds runs, cuts, and the states of a pause and of an unclean election.
const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StateRecord {
    pub(crate) state: PartitionState,
    /// The writer's. Together with `state_epoch` it fences a stale writer.
    pub(crate) leader_epoch: LeaderEpoch,
    /// Counts the partition's records.
    pub(crate) state_epoch: u64,
    pub(crate) source_end: Option<SourceEnd>,
    pub(crate) missed_ranges: Vec<OffsetRange>,
    pub(crate) failure: Option<Failure>,
    pub(crate) failover: Option<Failover>,
    /// The topic's run that all the above is about.
    #[serde(default)]
    pub(crate) run: u32,
    /// The number of the last cut that has been carried out.
    #[serde(default)]
    pub(crate) cut: u32,
    /// When the source was last heard, before a cut made `source_end` void.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) heard_at_ms: Option<i64>,
    /// The batches before this were written during a long absence, and have not all been fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unseen_to: Option<Offset>,
    /// Where the last cut was ordered, if it left nothing and so took the log back to offset 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) emptied_at: Option<Offset>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_failovers: Vec<FailoverPoint>,
}

impl StateRecord {
    /// What a partition that has no record starts from.
    pub(crate) fn blank(run: u32) -> Self {
        Self {
            state: PartitionState::LogAlignment,
            leader_epoch: LeaderEpoch::NONE,
            state_epoch: 0,
            source_end: None,
            missed_ranges: Vec::new(),
            failure: None,
            failover: None,
            run,
            cut: 0,
            heard_at_ms: None,
            unseen_to: None,
            emptied_at: None,
            earlier_failovers: Vec::new(),
        }
    }

    pub(crate) fn forget_source_end(&mut self) {
        let heard_at_ms = self.source_end.take().map(|end| end.at_ms);
        self.heard_at_ms = heard_at_ms.or(self.heard_at_ms);
    }

    pub(crate) fn failovers(&self) -> Vec<FailoverPoint> {
        let last = self.failover.as_ref().map(|last| FailoverPoint {
            offset: last.offset,
            mirrored_epoch: last.mirrored_epoch,
            writable_epoch: last.writable_epoch,
        });
        self.earlier_failovers.iter().copied().chain(last).collect()
    }
}

/// The source's high watermark, and when it was heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SourceEnd {
    pub(crate) offset: Offset,
    pub(crate) at_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// The cause and the remedy.
    pub(crate) message: String,
    pub(crate) attempts: u32,
}

/// Fixed once, before anything is written after the mirrored records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Failover {
    /// The offset after the last mirrored record.
    pub(crate) offset: Offset,
    /// The leader epoch of the last mirrored batch.
    pub(crate) mirrored_epoch: LeaderEpoch,
    /// The leader epoch that local writes begin at.
    pub(crate) writable_epoch: LeaderEpoch,
    pub(crate) aborted: Vec<FailoverAbort>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    #[error("a record in {STATE_TOPIC} has format version {0}; run the newer doppel that wrote it")]
    Newer(u32),
    #[error(
        "a record in {STATE_TOPIC} cannot be read ({0}); restore the data folder from a backup"
    )]
    Unreadable(String),
    #[error("a newer leader has written the partition's mirror state")]
    Fenced,
    #[error("{STATE_TOPIC} is not available: {0}")]
    Unavailable(String),
}

/// The latest records of one partition of `__mirror_state`.
#[derive(Debug, Default)]
pub struct StateTable(HashMap<PartitionId, StateRecord>);

impl StateTable {
    pub fn get(&self, partition: PartitionId) -> Option<&StateRecord> {
        self.0.get(&partition)
    }

    /// The key and value to append for `record`, unless the table has moved past its writer.
    pub fn encode(
        &self,
        partition: PartitionId,
        record: &StateRecord,
    ) -> Result<(String, Vec<u8>), StateError> {
        let is_newer = |old: &StateRecord| {
            old.leader_epoch > record.leader_epoch || old.state_epoch >= record.state_epoch
        };
        if self.get(partition).is_some_and(is_newer) {
            return Err(StateError::Fenced);
        }
        let version = VERSION;
        let value = serde_json::to_vec(&Versioned { version, record }).expect("it is plain data");
        Ok((key(partition), value))
    }

    /// The keys of a topic's records.
    pub fn keys_of(&self, topic: TopicId) -> Vec<String> {
        let partitions = self.0.keys().filter(|partition| partition.topic == topic);
        partitions.copied().map(key).collect()
    }

    /// Takes in a record without a value.
    pub fn remove(&mut self, key: &[u8]) {
        if let Some(partition) = parse_key(key) {
            self.0.remove(&partition);
        }
    }

    /// Takes in a record that the log holds.
    pub fn apply(&mut self, key: &[u8], value: &[u8]) -> Result<(), StateError> {
        #[derive(Deserialize)]
        struct Anything {}

        let unreadable = |error: serde_json::Error| StateError::Unreadable(error.to_string());
        let Versioned::<Anything> { version, .. } =
            serde_json::from_slice(value).map_err(unreadable)?;
        if version > VERSION {
            return Err(StateError::Newer(version));
        }
        let Versioned { record, .. } = serde_json::from_slice(value).map_err(unreadable)?;
        let partition =
            parse_key(key).ok_or_else(|| StateError::Unreadable("a bad key".to_owned()))?;
        self.put(partition, record);
        Ok(())
    }

    /// Takes in a record that has just been appended.
    pub fn put(&mut self, partition: PartitionId, record: StateRecord) {
        self.0.insert(partition, record);
    }
}

fn key(partition: PartitionId) -> String {
    format!("{}:{}", partition.topic, partition.index)
}

fn parse_key(key: &[u8]) -> Option<PartitionId> {
    let (topic, index) = str::from_utf8(key).ok()?.split_once(':')?;
    let (topic, index) = (topic.parse().ok()?, index.parse().ok()?);
    Some(PartitionId { topic, index })
}

#[cfg(test)]
mod tests {
    use doppel_runtime::TopicId;

    use super::*;

    const KEY: &[u8] = b"AQEBAQEBAQEBAQEBAQEBAQ:3";
    const VERSION_1: &str = r#"{"version":1,"state":"STOPPED","leaderEpoch":1010,"stateEpoch":5,"sourceEnd":{"offset":90,"atMs":7},"missedRanges":[{"from":1,"to":4}],"failure":null,"failover":{"offset":88,"mirroredEpoch":2,"writableEpoch":1010,"aborted":[{"producerId":6,"producerEpoch":0,"firstOffset":80}]}}"#;
    const VERSION_2: &str = r#"{"version":2,"state":"PAUSED","leaderEpoch":1011,"stateEpoch":9,"sourceEnd":null,"missedRanges":[],"failure":null,"failover":null,"run":1,"cut":2,"heardAtMs":7,"earlierFailovers":[{"offset":88,"mirroredEpoch":2,"writableEpoch":1010}]}"#;

    fn table() -> (StateTable, PartitionId, StateRecord) {
        let mut table = StateTable::default();
        table.apply(KEY, VERSION_1.as_bytes()).unwrap();
        let topic = TopicId::from([1; 16]);
        let partition = PartitionId { topic, index: 3 };
        let record = table.get(partition).unwrap().clone();
        (table, partition, record)
    }

    #[test]
    fn version_1_is_read_as_the_first_run_without_cuts() {
        let (_, _, record) = table();
        assert_eq!(record.failover.as_ref().unwrap().offset, Offset(88));
        assert_eq!((record.run, record.cut), (0, 0));
    }

    #[test]
    fn version_2_is_read_and_written_unchanged() {
        let (_, partition, _) = table();
        let mut table = StateTable::default();
        table.apply(KEY, VERSION_2.as_bytes()).unwrap();
        let record = table.get(partition).unwrap();
        let (key, value) = StateTable::default().encode(partition, record).unwrap();
        assert_eq!((key.as_bytes(), &value[..]), (KEY, VERSION_2.as_bytes()));
    }

    #[test]
    fn a_newer_version_is_refused() {
        let error = StateTable::default().apply(KEY, br#"{"version":3,"state":7}"#);
        assert_eq!(error, Err(StateError::Newer(3)));
    }

    #[test]
    fn a_stale_writer_is_fenced_by_either_epoch() {
        let (table, partition, mut record) = table();
        assert_eq!(table.encode(partition, &record), Err(StateError::Fenced));
        record.state_epoch += 1;
        assert!(table.encode(partition, &record).is_ok());
        record.leader_epoch = LeaderEpoch(1009);
        assert_eq!(table.encode(partition, &record), Err(StateError::Fenced));
    }
}
