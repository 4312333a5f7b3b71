//! The files that are no only copy while their log is open. A damaged one is simply written again.

use std::rc::Rc;

use super::Scrubbed;
use crate::StorageError;
use crate::index::SealedIndex;
use crate::log::history::{HISTORY_FILE, History};
use crate::log::swap::{PROGRESS_FILE, Progress};
use crate::log::{Log, Rest, SNAPSHOT_FILE};
use crate::summary::{Segment, Summary};

impl Log {
    /// Checks `summary`, `history` and `compaction`, which are otherwise read only at the next start.
    pub async fn scrub_files(self: &Rc<Self>) -> Result<Scrubbed, StorageError> {
        let mut step = Scrubbed::default();
        // With the turn from the first moment on, a move finds this under way and waits for it.
        let Some(_cleaning) = self.try_cleaning_turn().filter(|_| self.has_folder.get()) else {
            return Ok(step);
        };
        let names = self.store.list(&self.folder).await?;
        for name in [SNAPSHOT_FILE, HISTORY_FILE, PROGRESS_FILE] {
            if !names.iter().any(|it| it == name) {
                continue;
            }
            let path = self.folder.join(name);
            let file = self.store.read_sealed(&path).await?;
            step.read_bytes += file.len();
            let is_sound = match name {
                SNAPSHOT_FILE => Summary::from_snapshot(&file).is_some(),
                HISTORY_FILE => History::from_file(&file).is_some(),
                _ => Progress::from_file(&file).is_some(),
            };
            if !is_sound {
                self.rewrite(name).await?;
                tracing::warn!("{path:?} was damaged, and has been written again");
                step.rewritten_files += 1;
            }
        }
        Ok(step)
    }

    async fn rewrite(self: &Rc<Self>, name: &str) -> Result<(), StorageError> {
        self.store.check()?;
        let _turn = self.head_turn.lock().await;
        match name {
            SNAPSHOT_FILE => {
                self.settle(Rest::Whole).await?;
                self.snapshot().await
            }
            HISTORY_FILE => {
                let history = self.state.borrow().history.clone();
                self.store_history(&history).await
            }
            _ => self.store_progress(None).await,
        }
    }

    /// Looks at the file, since a mapping may show the page cache. Gives the bytes that it has read.
    pub(super) async fn check_index(
        &self,
        segment: &Segment,
        step: &mut Scrubbed,
    ) -> Result<usize, StorageError> {
        let (store, path) = (&self.store, self.index_path(segment.base_offset));
        let file = store.read_sealed(&path).await?;
        let bytes = file.len();
        if SealedIndex::new(Box::new(file), segment.bytes).is_some() {
            return Ok(bytes);
        }
        store.check()?;
        store.indexes.borrow_mut().remove(&path);
        store.remove_file(&path).await?;
        step.rewritten_files += usize::from(self.sealed_index(segment).await.is_ok());
        Ok(segment.bytes as usize)
    }
}
