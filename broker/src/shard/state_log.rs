//! The partitions of `__mirror_state` that this shard owns, each read into a table at first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use doppel_mirror::{StateError, StateRecord, StateTable};
use doppel_replica::{Partition, Role};
use doppel_runtime::limits::LARGE_APPEND_BYTES;
use doppel_runtime::{PartitionId, TopicId, now_ms, yield_if_needed};
use doppel_storage::batch::{self, Builder, Codec};
use tokio::sync::{Mutex, OnceCell};

use super::Shard;
use super::replay::{ReplayError, for_each_batch};

/// Small enough for the journal, where a sync is cheapest.
const BATCH_TARGET_BYTES: usize = LARGE_APPEND_BYTES / 2;
const TOMBSTONES_A_BATCH: usize = 512;

struct StateLog {
    partition: Rc<Partition>,
    /// The table is good for as long as this lasts.
    role: Role,
    /// Locked from the fencing check to the append.
    table: Mutex<StateTable>,
}

impl StateLog {
    /// An append must follow without a wait.
    fn check_role(&self) -> Result<(), StateError> {
        (self.partition.role() == self.role)
            .then_some(())
            .ok_or_else(|| unavailable("its partition has had an election"))
    }

    /// Appends one batch's worth of the records, and says of each whether it passed the fence.
    async fn append_some(
        &self,
        records: &mut impl Iterator<Item = (PartitionId, StateRecord)>,
    ) -> Result<Vec<Result<(), StateError>>, StateError> {
        let (mut table, mut outcomes) = (self.table.lock().await, Vec::new());
        let (mut batch, mut bytes, mut passed) = (Builder::new(Codec::None), 0, Vec::new());
        while bytes < BATCH_TARGET_BYTES
            && let Some((of, record)) = records.next()
        {
            outcomes.push(table.encode(of, &record).map(|(key, value)| {
                batch.push(now_ms(), Some(key.as_bytes()), Some(&value));
                bytes += value.len();
                passed.push((of, record));
            }));
        }
        if !passed.is_empty() {
            self.check_role()?;
            self.partition
                .append_own(&[batch.finish()])
                .await
                .map_err(unavailable)?;
            passed
                .into_iter()
                .for_each(|(of, record)| table.put(of, record));
        }
        Ok(outcomes)
    }
}

type Loaded = Result<Rc<StateLog>, StateError>;

#[derive(Default)]
pub(super) struct StateLogs(RefCell<HashMap<PartitionId, Rc<OnceCell<Loaded>>>>);

impl StateLogs {
    pub(super) fn forget(&self, log: PartitionId) {
        self.0.borrow_mut().remove(&log);
    }
}

pub(super) fn unavailable(error: impl ToString) -> StateError {
    StateError::Unavailable(error.to_string())
}

impl Shard {
    pub(super) async fn load_states(
        &self,
        log: PartitionId,
        of: &[PartitionId],
    ) -> Vec<Result<Option<StateRecord>, StateError>> {
        match self.state_log(log).await {
            Ok(log) => {
                let table = log.table.lock().await;
                of.iter().map(|&id| Ok(table.get(id).cloned())).collect()
            }
            Err(error) => vec![Err(error); of.len()],
        }
    }

    /// The records are of different partitions, and share one sync.
    pub(super) async fn store_states(
        &self,
        log: PartitionId,
        records: Vec<(PartitionId, StateRecord)>,
    ) -> Vec<Result<(), StateError>> {
        let count = records.len();
        let stored = async {
            let log = self.state_log(log).await?;
            let (mut records, mut outcomes) = (records.into_iter(), Vec::new());
            while outcomes.len() < count {
                match log.append_some(&mut records).await {
                    Ok(mut some) => outcomes.append(&mut some),
                    // Those before are in the table, where they would fence their own repeats.
                    Err(error) => outcomes.resize(count, Err(error)),
                }
                yield_if_needed().await;
            }
            if outcomes.iter().any(Result::is_ok) {
                log.partition
                    .log()
                    .map_err(unavailable)?
                    .sync()
                    .await
                    .map_err(unavailable)?;
            }
            Ok(outcomes)
        };
        stored.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Writes a tombstone for each state of a deleted topic.
    pub(super) async fn forget_states(
        &self,
        log: PartitionId,
        topic: TopicId,
    ) -> Result<(), StateError> {
        let log = self.state_log(log).await?;
        let mut table = log.table.lock().await;
        for keys in table.keys_of(topic).chunks(TOMBSTONES_A_BATCH) {
            let mut batch = Builder::new(Codec::None);
            for key in keys {
                batch.push(now_ms(), Some(key.as_bytes()), None);
            }
            // The table may hold states of the new topic by now.
            if self.with_image(|image| image.topic_by_id(topic).is_some()) {
                break;
            }
            log.check_role()?;
            let appended = log.partition.append_own(&[batch.finish()]).await;
            appended.map_err(unavailable)?;
            keys.iter().for_each(|key| table.remove(key.as_bytes()));
        }
        drop(table);
        let log = log.partition.log().map_err(unavailable)?;
        log.sync().await.map_err(unavailable)
    }

    async fn state_log(&self, id: PartitionId) -> Loaded {
        // At start-up another shard may be ahead of this one.
        self.on_opened.until(|| self.opened.get()).await;
        let cell = self
            .state_logs
            .0
            .borrow_mut()
            .entry(id)
            .or_default()
            .clone();
        let load = async || {
            let partition = self.partition(id).map_err(unavailable)?;
            let role = partition.role();
            let table = Mutex::new(read_table(&partition).await?);
            Ok(Rc::new(StateLog {
                partition,
                role,
                table,
            }))
        };
        cell.get_or_init(load).await.clone()
    }
}

async fn read_table(partition: &Partition) -> Result<StateTable, StateError> {
    let (mut table, mut refusal) = (StateTable::default(), Ok(()));
    let read = for_each_batch(partition, |_, bytes| {
        for record in batch::records(bytes)? {
            let record = record?;
            let key = record.key.unwrap_or_default();
            match record.value {
                Some(value) if refusal.is_ok() => refusal = table.apply(&key, &value),
                Some(_) => {}
                None => table.remove(&key),
            }
        }
        Ok(())
    });
    read.await.map_err(|error| match error {
        ReplayError::Storage(error) => unavailable(error),
        ReplayError::Unreadable(cause) => StateError::Unreadable(cause),
    })?;
    refusal.map(|()| table)
}
