//! The partitions of `__mirror_state` that this shard owns, each read into a table at first use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use doppel_mirror::{StateError, StateRecord, StateTable};
use doppel_replica::Partition;
use doppel_runtime::limits::BUFFER_BYTES;
use doppel_runtime::{PartitionId, now_ms, yield_if_needed};
use doppel_storage::batch::{self, Builder, Codec};
use tokio::sync::{Mutex, OnceCell};

use super::Shard;

struct StateLog {
    partition: Rc<Partition>,
    /// Locked from the fencing check to the append.
    table: Mutex<StateTable>,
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
    pub(super) async fn load_state(
        &self,
        log: PartitionId,
        of: PartitionId,
    ) -> Result<Option<StateRecord>, StateError> {
        let log = self.state_log(log).await?;
        Ok(log.table.lock().await.get(of).cloned())
    }

    pub(super) async fn store_state(
        &self,
        log: PartitionId,
        of: PartitionId,
        record: &StateRecord,
    ) -> Result<(), StateError> {
        let StateLog { partition, table } = &*self.state_log(log).await?;
        let mut table = table.lock().await;
        let (key, value) = table.encode(of, record)?;
        let mut batch = Builder::new(Codec::None);
        batch.push(now_ms(), Some(key.as_bytes()), Some(&value));
        partition
            .append_own(&[batch.finish()])
            .await
            .map_err(unavailable)?;
        table.apply(key.as_bytes(), &value)?;
        yield_if_needed().await;
        drop(table);
        partition
            .log()
            .map_err(unavailable)?
            .sync()
            .await
            .map_err(unavailable)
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
            let table = Mutex::new(read_table(&partition).await?);
            Ok(Rc::new(StateLog { partition, table }))
        };
        cell.get_or_init(load).await.clone()
    }
}

async fn read_table(partition: &Partition) -> Result<StateTable, StateError> {
    let unreadable = |error: batch::BatchError| StateError::Unreadable(error.to_string());
    let log = partition.log().map_err(unavailable)?;
    let (mut table, mut offset) = (StateTable::default(), log.start_offset());
    while offset < log.readable_offset() {
        let read = log.read(offset..log.readable_offset(), BUFFER_BYTES, true);
        let (pieces, next) = read.await.map_err(unavailable)?;
        if next <= offset {
            return Err(StateError::Unreadable(format!(
                "there is no batch at offset {offset}"
            )));
        }
        for whole in batch::split(pieces.concat().into()) {
            let (_, bytes) = whole.map_err(unreadable)?;
            batch::check(&bytes).map_err(unreadable)?;
            for record in batch::records(&bytes).map_err(unreadable)? {
                let record = record.map_err(unreadable)?;
                table.apply(
                    &record.key.unwrap_or_default(),
                    &record.value.unwrap_or_default(),
                )?;
            }
        }
        offset = next;
        yield_if_needed().await;
    }
    Ok(table)
}
