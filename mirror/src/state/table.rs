//! One partition of `__mirror_state`: its latest records, their format, and who may read and write them.
//!
//! A record's key is `<topic ID>:<partition>` and its value is JSON. The last for a key counts,
//! and one without a value says that the topic has been deleted.

use std::collections::HashMap;

use doppel_cluster::Image;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{StateError, StateRecord};

/// Version 2 adds runs, cuts, and the states of a pause and of an unclean election.
const VERSION: u32 = 2;

/// Who leads a partition, as the metadata has it or as a node believes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenure {
    /// Tells the topic from a deleted one with its ID.
    pub(crate) created_in: u64,
    /// The metadata's is that of the election. The leader's own may have risen since.
    pub(crate) leader_epoch: LeaderEpoch,
}

impl Tenure {
    /// `None` if the partition has been deleted.
    pub fn of(partition: PartitionId, image: &Image) -> Option<Self> {
        let topic = image.topic_by_id(partition.topic)?;
        Some(Self {
            created_in: topic.created_in,
            leader_epoch: topic.partition(partition.index)?.elected_in,
        })
    }

    fn check(self, current: Option<Self>) -> Result<(), StateError> {
        let holds =
            |it: Self| it.created_in == self.created_in && it.leader_epoch <= self.leader_epoch;
        (current.is_some_and(holds).then_some(())).ok_or(StateError::Fenced)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

/// What to do with a record that has passed the fence.
#[derive(Debug, PartialEq, Eq)]
pub enum Admitted {
    Append {
        key: String,
        value: Vec<u8>,
    },
    /// It has come twice, and the log has it before this offset.
    Held(Offset),
}

/// Each record has the offset after its batch, since it counts only once that is committed.
///
/// `current` must come from metadata that is no older than the asker's. Then nothing that an old leader
/// writes can get in once the new one has read.
#[derive(Clone, Debug, Default)]
pub struct StateTable(HashMap<PartitionId, (StateRecord, Offset)>);

impl StateTable {
    pub fn load(
        &self,
        partition: PartitionId,
        asker: Tenure,
        current: Option<Tenure>,
    ) -> Result<Option<&(StateRecord, Offset)>, StateError> {
        asker.check(current)?;
        Ok((self.0.get(&partition)).filter(|it| it.0.created_in == asker.created_in))
    }

    pub fn admit(
        &self,
        partition: PartitionId,
        record: &StateRecord,
        current: Option<Tenure>,
    ) -> Result<Admitted, StateError> {
        let writer = Tenure {
            created_in: record.created_in,
            leader_epoch: record.leader_epoch,
        };
        match self.load(partition, writer, current)? {
            Some((last, end)) if last == record => return Ok(Admitted::Held(*end)),
            Some((last, _))
                if last.leader_epoch > record.leader_epoch
                    || last.state_epoch >= record.state_epoch =>
            {
                return Err(StateError::Fenced);
            }
            _ => {}
        }
        let (version, key) = (VERSION, key(partition));
        let value = serde_json::to_vec(&Versioned { version, record }).expect("it is plain data");
        Ok(Admitted::Append { key, value })
    }

    /// The keys of the records whose topics have been deleted.
    pub fn orphans(
        &self,
        current: impl Fn(PartitionId) -> Option<Tenure>,
    ) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |(&partition, (record, _))| {
            let lives = current(partition).is_some_and(|it| it.created_in == record.created_in);
            (!lives).then(|| key(partition))
        })
    }

    /// Takes in a record without a value.
    pub fn remove(&mut self, key: &[u8]) {
        if let Some(partition) = parse_key(key) {
            self.0.remove(&partition);
        }
    }

    /// Takes in a record that the log holds before `end`.
    pub fn apply(&mut self, key: &[u8], value: &[u8], end: Offset) -> Result<(), StateError> {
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
        self.put(partition, record, end);
        Ok(())
    }

    /// Takes in a record that has just been appended.
    pub fn put(&mut self, partition: PartitionId, record: StateRecord, end: Offset) {
        self.0.insert(partition, (record, end));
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
    use super::*;

    const KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQ:3";
    const VERSION_1: &str = r#"{"version":1,"state":"STOPPED","leaderEpoch":1010,"stateEpoch":5,"sourceEnd":{"offset":90,"atMs":7},"missedRanges":[{"from":1,"to":4}],"failure":null,"failover":{"offset":88,"mirroredEpoch":2,"writableEpoch":1010,"aborted":[{"producerId":6,"producerEpoch":0,"firstOffset":80}]}}"#;
    const VERSION_2: &str = r#"{"version":2,"state":"PAUSED","leaderEpoch":1011,"stateEpoch":9,"sourceEnd":null,"missedRanges":[],"failure":null,"failover":null,"run":1,"cut":2,"heardAtMs":7,"earlierFailovers":[{"offset":88,"mirroredEpoch":2,"writableEpoch":1010}]}"#;
    const END: Offset = Offset(4);

    fn tenure(created_in: u64, leader_epoch: i32) -> Tenure {
        Tenure {
            created_in,
            leader_epoch: LeaderEpoch(leader_epoch),
        }
    }

    fn table(value: &str) -> (StateTable, PartitionId, StateRecord) {
        let mut table = StateTable::default();
        table.apply(KEY.as_bytes(), value.as_bytes(), END).unwrap();
        let (&partition, (record, _)) = table.0.iter().next().unwrap();
        (table.clone(), partition, record.clone())
    }

    #[test]
    fn version_1_is_read_as_the_first_run_without_cuts() {
        let (_, partition, record) = table(VERSION_1);
        assert_eq!((partition.topic, partition.index), ([1; 16].into(), 3));
        assert_eq!(record.failover.as_ref().unwrap().offset, Offset(88));
        assert_eq!((record.run, record.cut, record.created_in), (0, 0, 0));
    }

    #[test]
    fn version_2_is_read_and_written_unchanged() {
        let (_, partition, record) = table(VERSION_2);
        let admitted = StateTable::default().admit(partition, &record, Some(tenure(0, 0)));
        let (key, value) = (KEY.into(), VERSION_2.into());
        assert_eq!(admitted, Ok(Admitted::Append { key, value }));
    }

    #[test]
    fn a_newer_version_is_refused() {
        let error = StateTable::default().apply(KEY.as_bytes(), br#"{"version":3,"state":7}"#, END);
        assert_eq!(error, Err(StateError::Newer(3)));
    }

    #[test]
    fn a_stale_writer_is_fenced_by_either_epoch_and_a_repeat_is_not() {
        let (table, partition, mut record) = table(VERSION_1);
        let admit = |record: &StateRecord| table.admit(partition, record, Some(tenure(0, 0)));
        assert_eq!(admit(&record), Ok(Admitted::Held(END)));
        record.cut = 1;
        assert_eq!(admit(&record), Err(StateError::Fenced));
        record.state_epoch += 1;
        assert!(matches!(admit(&record), Ok(Admitted::Append { .. })));
        record.leader_epoch = LeaderEpoch(1009);
        assert_eq!(admit(&record), Err(StateError::Fenced));
    }

    #[test]
    fn an_election_fences_the_old_leader_before_the_new_one_has_written() {
        let (table, partition, mut record) = table(VERSION_1);
        record.state_epoch += 1;
        let current = Some(tenure(0, 1011));
        assert_eq!(
            table.admit(partition, &record, current),
            Err(StateError::Fenced)
        );
        assert_eq!(
            table.load(partition, tenure(0, 1010), current),
            Err(StateError::Fenced)
        );
        assert!(
            table
                .load(partition, tenure(0, 1021), current)
                .unwrap()
                .is_some()
        );
    }

    #[test]
    fn a_deleted_topics_state_is_never_its_successors() {
        let (table, partition, mut old) = table(VERSION_1);
        old.state_epoch += 1;
        let again = tenure(70, 0);
        for current in [None, Some(again)] {
            assert_eq!(
                table.admit(partition, &old, current),
                Err(StateError::Fenced)
            );
            assert_eq!(Vec::from_iter(table.orphans(|_| current)), [KEY]);
        }
        assert_eq!(table.orphans(|_| Some(tenure(0, 5))).count(), 0);
        assert_eq!(table.load(partition, again, Some(again)), Ok(None));
        let first = StateRecord {
            leader_epoch: LeaderEpoch(0),
            ..StateRecord::blank(70, 0)
        };
        assert!(table.admit(partition, &first, Some(again)).is_ok());
    }
}
