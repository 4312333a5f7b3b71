//! Finding old damage in a log's files, and mending it from another copy.
//!
//! | file | job |
//! |---|---|
//! | `stretch`, `examine` | read a part of a segment from the disk, and say what is wrong with it |
//! | `findings` | what a log knows to be damaged, or has reason to look at |
//! | `derived` | the files that can be written again from memory or from the segments |
//! | `repair`, `fit` | ask another copy for the damaged batches, and prove that they are this log's |
//! | `patch` | write them in place, safely in a crash |
//! | `salvage` | give batches from the files of a log that cannot be opened |
//!
//! Nothing here reads a clock or knows where other copies are. The shard sets the pace, and brings those.

mod derived;
mod examine;
mod findings;
mod fit;
mod patch;
mod repair;
mod salvage;
mod stretch;

use doppel_runtime::Offset;

use self::examine::{Span, examine};
pub use self::findings::Damage;
pub(super) use self::findings::Findings;
pub(super) use self::patch::{Patch, resume_patch};
pub use self::repair::{Mended, Repair, Replacement};
use super::Log;
use crate::StorageError;
use crate::index::Anchor;
use crate::summary::Segment;

/// What one step has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scrubbed {
    /// Where the next step begins. `None` at the log's end.
    pub next: Option<Offset>,
    pub read_bytes: usize,
    /// Whether it has met damage that was not known.
    pub has_found: bool,
    /// The damaged files that it has written again.
    pub rewritten_files: usize,
}

impl Log {
    /// Checks the stored batches around and after `offset`, about `SCRUB_STEP_BYTES` of them. It gives
    /// `None` at once if the segments are being changed, so a move that has ended the reads meets no new one.
    pub async fn scrub(&self, offset: Offset) -> Result<Option<Scrubbed>, StorageError> {
        let Ok(_reading) = self.reads.try_read() else {
            return Ok(None);
        };
        self.check()?;
        let (offset, mut step) = (offset.max(self.start_offset()), Scrubbed::default());
        let Some((segment, is_sealed)) = self.readable_segment(offset) else {
            return Ok(Some(step));
        };
        let end = Anchor {
            offset: segment.next_offset,
            position: segment.bytes,
        };
        let anchors = if is_sealed {
            if offset <= segment.base_offset.max(self.start_offset()) {
                step.read_bytes += self.check_index(&segment, &mut step).await?;
            }
            match self.sealed_index(&segment).await {
                Ok(index) => (index.view()).anchors(segment.base_offset, offset, end),
                // Its index is lost too, and can be rebuilt once this is mended.
                Err(error @ StorageError::Damaged { .. }) => {
                    step.has_found = self.note_stop(&error).await?;
                    step.next = Some(segment.next_offset);
                    return Ok(Some(step));
                }
                Err(error) => return Err(error),
            }
        } else {
            let state = self.state.borrow();
            let active = state.summary.active.as_ref().expect("it was just found");
            (active.index.view()).anchors(segment.base_offset, offset, end)
        };

        let (first, last) = (anchors[0], anchors[anchors.len() - 1]);
        let bytes = first.position..last.position;
        let stretch = self.stretch(segment.base_offset, bytes).await?;
        let (mut found, mut lower_run) = (Vec::new(), None);
        for pair in anchors.windows(2) {
            let span = Span {
                stretch: &stretch,
                segment: segment.base_offset,
                from: pair[0],
                to: pair[1],
            };
            examine(&span, &self.epochs(), &mut lower_run, &mut found);
        }
        step.has_found = self.note_damage(segment.base_offset, [first, last], found);
        step.read_bytes += stretch.bytes.len();
        step.next = Some(last.offset);
        Ok(Some(step))
    }

    /// The readable part of the first segment that ends after `offset`, and whether it is sealed.
    fn readable_segment(&self, offset: Offset) -> Option<(Segment, bool)> {
        let state = self.state.borrow();
        let sealed = &state.summary.sealed;
        if let Some(segment) = sealed.get(sealed.partition_point(|it| it.next_offset <= offset)) {
            return Some((*segment, true));
        }
        let active = state.summary.active_segment()?;
        let readable = Segment {
            next_offset: active.next_offset.min(state.readable.end),
            bytes: state.readable.position,
            ..active
        };
        (readable.next_offset > offset && readable.bytes > 0).then_some((readable, false))
    }
}
