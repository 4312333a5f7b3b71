//! A local partition's stored bytes, as `verify` reads them from the control core.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use doppel_mirror::{BatchSource, ReadError};
use doppel_net::admin::OffsetRange;
use doppel_runtime::limits::RUN_BYTES;
use doppel_runtime::{Offset, PartitionId};
use doppel_storage::{Log, StorageError};

use crate::node::Node;

pub(super) struct LocalLog {
    pub(super) node: Arc<Node>,
    pub(super) partition: PartitionId,
}

impl LocalLog {
    async fn with_log<R, F>(
        &self,
        call: impl FnOnce(Rc<Log>) -> F + Send + 'static,
    ) -> Result<R, ReadError>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, ReadError>> + 'static,
    {
        let partition = self.partition;
        let called = self.node.on_owner(partition, async move |shard| {
            let partition = shard
                .partition(partition)
                .map_err(|error| ReadError::Failed(error.message))?;
            call(partition.log().map_err(from_storage)?.clone()).await
        });
        called
            .await
            .map_err(|gone| ReadError::Failed(gone.to_string()))?
    }
}

fn from_storage(error: StorageError) -> ReadError {
    match error {
        StorageError::Damaged { .. } => ReadError::Damaged(error.to_string()),
        _ => ReadError::Failed(error.to_string()),
    }
}

impl BatchSource for LocalLog {
    async fn range(&mut self) -> Result<OffsetRange, ReadError> {
        self.with_log(async |log| {
            let (from, to) = (log.start_offset(), log.readable_offset());
            Ok(OffsetRange { from, to })
        })
        .await
    }

    async fn read(&mut self, offset: Offset) -> Result<Bytes, ReadError> {
        let pieces = self.with_log(async move |log| {
            if offset < log.start_offset() {
                return Err(ReadError::OutOfRange);
            }
            // With no upper offset, so that a batch whose offset is damaged is still shown.
            let read = log.read(offset..Offset(i64::MAX), RUN_BYTES, true).await;
            Ok(read.map_err(from_storage)?.0)
        });
        Ok(pieces.await?.concat().into())
    }
}
