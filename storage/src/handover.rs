//! Passing logs from one shard's store to another's, in the same data folder.

use std::rc::Rc;

use doppel_runtime::limits::LOGS_AT_ONCE;
use futures::{StreamExt, stream};

use crate::journal::SyncedPoint;
use crate::log::Rest;
use crate::{Log, StorageError, Store};

/// What a log's next shard needs to know beyond its files.
#[derive(Clone, Copy, Debug)]
pub struct Released(pub(crate) SyncedPoint);

impl Store {
    /// Leaves logs whole in their own files and in no journal, because a replay that met one log in
    /// two shards' journals could put older bytes over newer ones.
    ///
    /// Their appends must have ended, and no cleaning may begin. They may go on here until another store opens the logs.
    pub async fn release(&self, logs: &[Rc<Log>]) -> Result<Vec<Released>, StorageError> {
        let settled = stream::iter(logs).map(async |log| {
            let _still = log.hold_still().await;
            drop(log.exclude_reads().await);
            log.sync().await?;
            log.checkpoint(Rest::Trimmed).await?;
            log.checkpoint_high_watermark();
            Ok(Released(log.durable_point()))
        });
        let outcomes: Vec<Result<Released, StorageError>> =
            settled.buffered(LOGS_AT_ONCE).collect().await;
        let released = outcomes.into_iter().collect::<Result<_, _>>()?;
        self.checkpoint().await?;
        self.confirm_old_journals_gone().await?;
        self.forget(logs);
        Ok(released)
    }
}
