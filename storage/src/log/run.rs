//! Large appends, received straight into the buffers that the disk writes.

use std::rc::Rc;

use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{Borrower, Buffer, Offset};

use super::Log;

use super::write::Purpose;
use crate::batch::{Checked, Header, size_of_all};
use crate::{Precedence, StorageError};

/// Bytes on their way into a log. None reaches the disk before [`Run::commit`], so dropping a run
/// leaves no trace.
pub struct Run {
    log: Rc<Log>,
    borrower: Borrower,
    /// The segment's last partial block, which opens the first buffer.
    prefix: Vec<u8>,
    /// All but the last are full.
    buffers: Vec<Buffer>,
    in_last: usize,
    /// The log's end when the run began.
    after: Offset,
    precedence: Precedence,
    _counted: Counted,
}

/// A run's part in its log's `runs`.
struct Counted(Rc<Log>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.runs.update(|runs| runs - 1);
    }
}

impl Log {
    /// Begins a run that will open with the batch `first`.
    pub async fn begin_run(self: &Rc<Self>, first: &Header) -> Result<Run, StorageError> {
        self.store.admit().await?;
        let _turn = self.head_turn.lock().await;
        self.roll_if_due(first, first.size).await?;
        self.flush_tail().await?;
        self.runs.update(|runs| runs + 1);
        Ok(Run {
            _counted: Counted(self.clone()),
            log: self.clone(),
            borrower: self.store.pool.borrower(),
            prefix: self.state.borrow().head.tail.to_vec(),
            buffers: Vec::new(),
            in_last: 0,
            after: self.end_offset(),
            precedence: Precedence::default(),
        })
    }
}

impl Run {
    /// Call it before the first [`Self::space`].
    pub fn set_precedence(&mut self, precedence: Precedence) {
        self.precedence = precedence;
        if precedence == Precedence::Follower {
            self.borrower.privilege();
        }
    }

    /// How much the segment can take before it is due to roll.
    pub fn segment_room(&self) -> usize {
        let used = self.log.state.borrow().summary.active_bytes();
        self.log.config.get().segment_bytes.saturating_sub(used) as usize
    }

    /// Room for the next bytes, of which about `expected` will come. It waits while the pool is
    /// empty.
    pub async fn space(&mut self, expected: usize) -> &mut [u8] {
        if self
            .buffers
            .last()
            .is_none_or(|last| last.len() == self.in_last)
        {
            let prefix = if self.buffers.is_empty() {
                &self.prefix[..]
            } else {
                &[]
            };
            let wanted =
                (prefix.len() + expected.max(1)).min(self.log.store.write_queue.write_bytes());
            let mut buffer = self.borrower.take(wanted).await;
            buffer[..prefix.len()].copy_from_slice(prefix);
            self.log.store.count_copy(2 * prefix.len());
            self.in_last = prefix.len();
            self.buffers.push(buffer);
        }
        let last = self.buffers.last_mut().expect("one was added above");
        &mut last[self.in_last..]
    }

    /// Says that the first `bytes` of the last [`Self::space`] have been filled.
    pub fn filled(&mut self, bytes: usize) {
        self.in_last += bytes;
    }

    pub(super) async fn copy_from(&mut self, parts: &[&[u8]]) {
        let mut left: usize = parts.iter().map(|part| part.len()).sum();
        self.log.store.count_copy(left);
        for &part in parts {
            let mut part = part;
            while !part.is_empty() {
                let space = self.space(left).await;
                let bytes = space.len().min(part.len());
                space[..bytes].copy_from_slice(&part[..bytes]);
                self.filled(bytes);
                (part, left) = (&part[bytes..], left - bytes);
            }
        }
    }

    /// Appends `batches`, which are the first bytes of the run, and drops whatever follows them.
    pub async fn commit(self, batches: &[Checked]) -> Result<(), StorageError> {
        let log = &self.log;
        if batches.is_empty() {
            return Ok(());
        }
        let _turn = log.head_turn.lock().await;
        // A checkpoint may have written the prefix out since the run began.
        log.reclaim_last_block().await?;
        log.check_writable()?;
        assert_eq!(log.end_offset(), self.after, "one append at a time");
        assert_eq!(log.state.borrow().head.tail.len(), self.prefix.len());

        let position = log.state.borrow().tail_position();
        let mut left = self.prefix.len() + size_of_all(batches);
        let (mut whole_blocks, mut partial_block) = (Vec::new(), Vec::new());
        for buffer in self.buffers {
            let used = left.min(buffer.len());
            let whole = used - used % BLOCK_BYTES;
            left -= used;
            partial_block.extend_from_slice(&buffer[whole..used]);
            if whole > 0 {
                whole_blocks.push((buffer.freeze(whole), whole));
            }
        }
        assert_eq!(left, 0, "the run holds the batches");
        log.store.count_copy(partial_block.len());

        log.note(batches, true);
        let prefix = std::mem::take(&mut log.state.borrow_mut().head.tail);
        log.store.tail_bytes.update(|total| total - prefix.len());
        log.extend_tail(&[&partial_block]);
        let end = log.end_offset();
        log.state.borrow_mut().bypassed = end;
        log.start_write(
            position,
            whole_blocks,
            Purpose::Append(end, self.precedence),
        );
        Ok(())
    }
}
