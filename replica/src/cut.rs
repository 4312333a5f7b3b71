//! Cutting a partition's log.

use std::ops::Range;

use doppel_runtime::Offset;
use doppel_storage::StorageError;

use crate::Partition;

impl Partition {
    /// Carries out the cut with this number, as [`doppel_storage::Log::cut`] does. Nothing may be fetching,
    /// and the gate must be closed. It can be repeated until the next append, and then gives an empty range.
    pub async fn cut(
        &self,
        number: u32,
        offset: Option<Offset>,
    ) -> Result<Range<Offset>, StorageError> {
        let _turn = self.append_turn().await;
        // With the ID, since the name may have been a deleted topic's.
        let label = format!("{number}-{}", self.id.topic);
        let gone = Box::pin(self.log()?.cut(offset, &label)).await?;
        // What was heard of the source may have been about another history.
        self.forget_source();
        Ok(gone)
    }
}
