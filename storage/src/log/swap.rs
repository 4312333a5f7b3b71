//! Putting a compacted segment in the place of those that it was made from.
//!
//! The new segment and its index are first whole and durable as drafts. The swap takes effect when
//! the file `compaction` names it. From then on recovery can finish it, as often as need be.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use super::{INDEX_EXTENSION, Log, Rest, SEGMENT_EXTENSION, base_offset_in};
use crate::StorageError;
use crate::error::During;
use crate::sealed::{self, Kind};
use crate::summary::{Segment, Summary};

pub(super) const PROGRESS_FILE: &str = "compaction";
pub(super) const DRAFT_EXTENSION: &str = "cleaned";
const KIND: Kind = *b"DPC\x01";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) clean_to: Offset,
    pub(super) swap: Option<Swap>,
}

impl Progress {
    pub(super) fn from_file(file: &[u8]) -> Option<Self> {
        let progress: Self = postcard::from_bytes(sealed::unseal(KIND, file)?).ok()?;
        (progress.swap.is_none_or(Swap::is_sound)).then_some(progress)
    }
}

/// The segments that start in `from..to` give way to one, or to none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Swap {
    pub(super) from: Offset,
    pub(super) to: Offset,
    pub(super) segment: Option<Segment>,
}

impl Swap {
    fn is_sound(self) -> bool {
        let bounds = self.segment.map(|it| [it.base_offset, it.next_offset]);
        let [base, next] = bounds.unwrap_or([self.from; 2]);
        [self.from, base, next, self.to].is_sorted()
    }

    pub(super) fn apply(&self, summary: &mut Summary) {
        let before = |offset| summary.sealed.partition_point(|it| it.base_offset < offset);
        let replaced = before(self.from)..before(self.to);
        summary.sealed.splice(replaced, self.segment);
    }

    /// Whether a segment's files go, and no draft takes their names.
    pub(super) fn removes(&self, base_offset: Offset) -> bool {
        (self.from..self.to).contains(&base_offset)
            && self
                .segment
                .is_none_or(|new| new.base_offset != base_offset)
    }
}

impl Log {
    pub(super) fn draft_path(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{extension}.{DRAFT_EXTENSION}"))
    }

    /// The drafts must be durable, and no journal may hold bytes of the `old` segments.
    pub(super) async fn swap(
        self: &Rc<Self>,
        swap: Swap,
        old: &[Segment],
    ) -> Result<(), StorageError> {
        let swapped = async {
            self.store_progress(Some(swap)).await?;
            {
                let _no_reads = self.exclude_reads().await;
                self.rename_drafts(&swap).await?;
                old.iter().for_each(|it| self.close_segment(it.base_offset));
                swap.apply(&mut self.state.borrow_mut().summary);
                self.rebuild_turn.lock().await.take();
            }
            for segment in old.iter().filter(|it| swap.removes(it.base_offset)) {
                self.remove_segment(segment.base_offset).await?;
            }
            {
                let _turn = self.head_turn.lock().await;
                self.settle(Rest::Whole).await?;
                // Its sync of the folder covers the renames and removals too.
                self.snapshot().await?;
            }
            self.store_progress(None).await
        };
        swapped.await.map_err(|error| self.fail(error))
    }

    pub(super) async fn store_progress(&self, swap: Option<Swap>) -> Result<(), StorageError> {
        let clean_to = self.state.borrow().cleaning.clean_to;
        let content = postcard::to_stdvec(&Progress { clean_to, swap });
        let file = sealed::seal(KIND, &content.expect("it is plain data"));
        self.replace(&self.folder.join(PROGRESS_FILE), &file).await
    }

    /// For recovery: gives the files their places, if a swap was under way. `names` are the folder's.
    pub(super) async fn resume_swap(&self, names: &[String]) -> Result<Progress, StorageError> {
        if !names.iter().any(|name| name == PROGRESS_FILE) {
            return Ok(Progress::default());
        }
        let (store, path) = (&self.store, self.folder.join(PROGRESS_FILE));
        let file = store.read_sealed(&path).await?;
        let progress = match Progress::from_file(&file) {
            Some(progress) => progress,
            None if names.iter().any(|name| name.ends_with(DRAFT_EXTENSION)) => {
                return Err(StorageError::Damaged {
                    path,
                    position: 0,
                    offset: Offset(0),
                    cause: "it may have named a compaction that was under way".to_owned(),
                });
            }
            None => {
                tracing::warn!("{path:?} is damaged, so the whole log will be compacted again");
                Progress::default()
            }
        };
        if let Some(swap) = &progress.swap {
            // After `kill -9` the file may be in place and still not durable.
            store.sync_folder(&self.folder).await?;
            self.rename_drafts(swap).await?;
            let segments = names
                .iter()
                .filter_map(|it| base_offset_in(it, SEGMENT_EXTENSION));
            for base_offset in segments.filter(|&it| swap.removes(it)) {
                self.remove_segment(base_offset).await?;
            }
        }
        Ok(progress)
    }

    /// A draft that is missing has been renamed before.
    async fn rename_drafts(&self, swap: &Swap) -> Result<(), StorageError> {
        let Some(Segment { base_offset, .. }) = swap.segment else {
            return Ok(());
        };
        for (extension, path) in [
            (SEGMENT_EXTENSION, self.segment_path(base_offset)),
            (INDEX_EXTENSION, self.index_path(base_offset)),
        ] {
            let draft = self.draft_path(extension);
            self.store.files.close(&draft);
            match self.store.disk.rename(&draft, &path).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                renamed => renamed.during("rename", &draft)?,
            }
        }
        self.close_segment(base_offset);
        Ok(())
    }
}

#[test]
fn a_swap_whose_offsets_are_out_of_order_is_refused_though_its_checksum_holds() {
    for (to, bounds, is_sound) in [
        (6, None, true),
        (4, None, false),
        (9, Some((5, 9)), true),
        (9, Some((4, 9)), false),
        (9, Some((5, 10)), false),
        (9, Some((7, 6)), false),
    ] {
        let segment = bounds.map(|(base, next)| Segment {
            base_offset: Offset(base),
            next_offset: Offset(next),
            bytes: 70,
            max_timestamp: 0,
            earliest_aborted: None,
        });
        let (from, to) = (Offset(5), Offset(to));
        let (clean_to, swap) = (from, Some(Swap { from, to, segment }));
        let content = postcard::to_stdvec(&Progress { clean_to, swap }).unwrap();
        let read = Progress::from_file(&sealed::seal(KIND, &content));
        assert_eq!(read.is_some(), is_sound, "{swap:?}");
    }
}
