//! What the indexes remember of the sealed segments, for a recovery without the snapshot.
//!
//! Offsets may have gaps, so the batches alone do not show that a segment is missing or has lost its end.

use std::collections::BTreeMap;
use std::ops::Range;

use doppel_runtime::Offset;

use super::cursor::Cursor;
use super::swap::Swap;
use super::{INDEX_EXTENSION, Log, base_offset_in};
use crate::StorageError;
use crate::index::indexed_bytes;

const WAY_OUT: &str = "without that `.seek` file, the log opens with a gap";

#[derive(Default)]
pub(super) struct SealedSizes(BTreeMap<Offset, u64>);

impl SealedSizes {
    /// `bytes` is how far the segment's batches reach.
    pub(super) fn shortfall(&self, base_offset: Offset, bytes: u64) -> Option<String> {
        let sealed_with = self.0.get(&base_offset).filter(|&&it| it > bytes)?;
        Some(format!(
            "the file has been cut short, since its index is for {sealed_with} bytes; {WAY_OUT}"
        ))
    }
}

impl Log {
    /// Fails if a segment is missing. An index counts only if its segment starts in `sealed` and
    /// reaches past `start`, and `swap` has not replaced it: a crash can leave any other behind.
    pub(super) async fn sealed_sizes(
        &self,
        names: &[String],
        segments: &[Offset],
        sealed: Range<Offset>,
        start: Offset,
        swap: Option<Swap>,
    ) -> Result<SealedSizes, StorageError> {
        let indexes = names
            .iter()
            .filter_map(|it| base_offset_in(it, INDEX_EXTENSION));
        let mut bases = Vec::from_iter(indexes.chain(segments.iter().copied()).chain([sealed.end]));
        bases.sort_unstable();
        bases.dedup();
        let mut sizes = SealedSizes::default();
        for &[base_offset, next] in bases.array_windows() {
            let is_swapped = swap.is_some_and(|it| it.removes(base_offset));
            if !sealed.contains(&base_offset) || next <= start || is_swapped {
                continue;
            }
            let file = self
                .store
                .read_sealed(&self.index_path(base_offset))
                .await?;
            let Some(bytes) = indexed_bytes(&file) else {
                continue;
            };
            if segments.binary_search(&base_offset).is_err() {
                let cause = format!("the file is missing, though its index is there; {WAY_OUT}");
                return Err(Cursor::new(self, base_offset, 0..0).damaged(base_offset, cause));
            }
            sizes.0.insert(base_offset, bytes);
        }
        Ok(sizes)
    }
}
