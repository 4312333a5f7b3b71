//! Writes to the active segment, and the syncs that make a log durable.

use std::io;
use std::path::Path;
use std::rc::Rc;

use doppel_runtime::limits::{BLOCK_BYTES, BUFFER_BYTES, PREALLOCATION_BYTES, RUN_BYTES};
use doppel_runtime::{Draining, Frozen, Offset, Open, align_down, align_up, spawn};
use futures::future::{join_all, join3};
use tokio::sync::MutexGuard;

use super::{Extent, Log, segment_path};
use crate::error::During;
use crate::journal::SyncedPoint;
use crate::{Precedence, StorageError};

pub(super) enum Purpose {
    /// The append that ends at this offset waits for the write.
    Append(Offset, Precedence),
    /// This many bytes leave the tail. The journal has made them readable already.
    Tail(usize),
}

impl Log {
    /// Makes every append so far readable and durable. Callers share their syncs.
    pub async fn sync(self: &Rc<Self>) -> Result<(), StorageError> {
        self.sync_to(self.end_offset()).await
    }

    /// Like [`Self::sync`] for the appends up to `end`, where one of them ends.
    pub async fn sync_to(self: &Rc<Self>, end: Offset) -> Result<(), StorageError> {
        if let Some(point) = self.begin_sync(end).await? {
            self.store.journal.sync().await?;
            self.end_sync(point);
        }
        self.written_to(end).await
    }

    /// Says that a sync is about to be asked for, so that the frame with the last appends also has
    /// their synced point, and no second write is needed.
    pub fn expect_sync(&self) {
        if self.is_all_journaled() && self.check_writable().is_ok() {
            self.journal_point(self.point_at_end());
        }
    }

    fn journal_point(&self, point: SyncedPoint) {
        let before = self.state.borrow().journaled;
        self.state.borrow_mut().journaled.raise(point);
        if self.state.borrow().journaled != before {
            self.store.journal.push_synced(self, point);
        }
    }

    /// Whether a sync of the journal alone would make the log durable.
    pub(crate) fn is_all_journaled(&self) -> bool {
        let state = self.state.borrow();
        state.bypassed <= state.durable.end
    }

    /// Syncs what has bypassed the journal before `end`. Gives the point that the journal's next
    /// sync makes durable, unless it is durable already.
    pub(crate) async fn begin_sync(
        &self,
        end: Offset,
    ) -> Result<Option<SyncedPoint>, StorageError> {
        let (point, durable, bypassed) = {
            let state = self.state.borrow();
            let start = state.summary.start;
            // The start may lie inside an append.
            let end = if end < start {
                state.readable.end
            } else {
                end.min(state.summary.end)
            };
            let bypassed = state.bypassed.min(end);
            (state.synced_point(end), state.durable, bypassed)
        };
        if point.start <= durable.start && point.end <= durable.end {
            return Ok(None);
        }
        if bypassed > durable.end {
            self.written_to(bypassed).await?;
            let turn = self.sync_turn.lock().await;
            // The sync that held the turn may have covered this too.
            if *turn < bypassed {
                Box::pin(self.sync_segment_in(turn)).await?;
            }
        }
        self.check_writable()?;
        self.journal_point(point);
        Ok(Some(point))
    }

    pub(crate) fn end_sync(&self, point: SyncedPoint) {
        self.state.borrow_mut().durable.raise(point);
        if self.is_replicated() {
            self.announce();
        }
    }

    /// Makes the active segment's completed writes durable. A failure is final.
    pub(super) async fn sync_segment(&self) -> Result<(), StorageError> {
        self.sync_segment_in(self.sync_turn.lock().await).await
    }

    async fn sync_segment_in(&self, mut turn: MutexGuard<'_, Offset>) -> Result<(), StorageError> {
        self.check()?;
        let covered = self.readable_offset();
        if !std::mem::take(&mut self.state.borrow_mut().head.changed) {
            return Ok(());
        }
        let store = &self.store;
        let path = segment_path(&self.folder, self.state.borrow().active_base());
        let content = async {
            let open = async || store.files.open(&path, Open::Existing).await;
            let segment = store.insist("open", &path, open).await?;
            segment.file.sync().await.during("sync", &path)
        };
        let synced = async {
            if self.state.borrow().head.linked {
                return content.await;
            }
            // At once, so that the file system commits all three together.
            let (content, folder, root) =
                join3(content, store.sync_folder(&self.folder), store.sync_root()).await;
            content.and(folder).and(root)?;
            self.state.borrow_mut().head.linked = true;
            Ok(())
        };
        synced.await.map_err(|error| self.fail(error))?;
        *turn = covered;
        Ok(())
    }

    /// Makes the tail start at a block boundary, so that its first block may be written. What the
    /// file has of that block is read back and journaled durably, in case the write tears.
    pub(super) async fn reclaim_last_block(self: &Rc<Self>) -> Result<(), StorageError> {
        // After a failed write the file may not hold what the log thinks it does.
        self.check()?;
        let tail_position = self.state.borrow().tail_position();
        let block = align_down(tail_position);
        if block == tail_position {
            return Ok(());
        }
        let (store, segment) = (&self.store, self.state.borrow().active_base());
        let path = segment_path(&self.folder, segment);
        let read = async || {
            let segment = store.files.open(&path, Open::Existing).await?;
            let stored = segment.file.read_at(block, BLOCK_BYTES).await?;
            let prefix = stored.get(..(tail_position - block) as usize);
            Ok(prefix.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
        };
        let prefix = store.insist("read", &path, read).await;
        let prefix = prefix.map_err(|error| self.fail(error))?;
        store.journal.push_bytes(self, segment, block, &prefix);
        store.journal.sync().await?;
        store.tail_bytes.update(|total| total + prefix.len());
        store.count_copy(3 * prefix.len());
        self.state.borrow_mut().head.tail.prepend(prefix);
        Ok(())
    }

    /// Starts writing the tail's whole blocks. Less than a block stays, from a block boundary.
    pub(super) async fn flush_tail(self: &Rc<Self>) -> Result<(), StorageError> {
        self.reclaim_last_block().await?;
        let bytes = self.state.borrow().head.tail.len();
        self.write_tail(bytes - bytes % BLOCK_BYTES);
        Ok(())
    }

    /// Starts writing the tail's first `bytes`, padded with zeros.
    pub(super) fn write_tail(self: &Rc<Self>, bytes: usize) {
        let position = self.state.borrow().tail_position();
        let front = (self.state.borrow_mut().head.tail).split_off_front(bytes, &self.store.pool);
        if let Some((buffer, copied_bytes)) = front {
            self.store.count_copy(copied_bytes);
            self.start_write(position, vec![(buffer, bytes)], Purpose::Tail(bytes));
        }
    }

    /// Writes buffers end to end from `position`, each with the count of its bytes that are not
    /// padding.
    pub(super) fn start_write(
        self: &Rc<Self>,
        mut position: u64,
        buffers: Vec<(Frozen, usize)>,
        purpose: Purpose,
    ) {
        let state = &mut *self.state.borrow_mut();
        let path = segment_path(&self.folder, state.active_base());
        let head = &mut state.head;
        let evicted = |extent: &mut Extent| extent.buffer.upgrade().is_none();
        while head.extents.pop_front_if(evicted).is_some() {}
        let (start, mut writes) = (position, Vec::new());
        for (buffer, bytes) in buffers {
            head.extents.push_back(Extent {
                position,
                bytes,
                buffer: buffer.downgrade(),
            });
            writes.push((position, buffer));
            position += align_up(bytes as u64);
        }
        head.writing.push(start);

        // A write that extends the file holds the inode's lock, so a fast log gets its space ahead.
        let ahead = state
            .rate
            .at(self.store.ticks.get())
            .min(PREALLOCATION_BYTES) as u64;
        let size = (position + ahead).min(self.config.get().segment_bytes);
        let worth_it = position > head.file_bytes && size > position && ahead >= RUN_BYTES as u64;
        let preallocate = worth_it.then(|| align_up(size));
        head.file_bytes = head.file_bytes.max(preallocate.unwrap_or(position));
        if worth_it {
            self.store.note_room_ahead(self);
        }

        let (log, mut draining) = (self.clone(), Some(self.store.pool.draining()));
        let is_bulk = writes.iter().map(|it| it.1.len()).sum::<usize>() >= BUFFER_BYTES;
        let bulk = is_bulk.then_some(match purpose {
            Purpose::Append(_, precedence) => precedence,
            Purpose::Tail(_) => Precedence::Ordinary,
        });
        spawn(async move {
            let outcome = log
                .write_all(&path, &writes, bulk, preallocate, &mut draining)
                .await;
            // A log that nobody reads would only push out the tails that are read. Its
            // buffers are also filled faster again while they are still in the CPU's cache.
            let is_wanted = log.has_readers();
            for (_, buffer) in writes.into_iter().filter(|_| is_wanted) {
                log.store.pool.cache(buffer);
            }
            drop(draining);
            log.end_write(start, purpose, outcome);
        });
    }

    async fn write_all(
        &self,
        path: &Path,
        writes: &[(u64, Frozen)],
        bulk: Option<Precedence>,
        mut preallocate: Option<u64>,
        draining: &mut Option<Draining>,
    ) -> Result<(), StorageError> {
        let store = &self.store;
        let mut attempt = async || {
            let _place = match bulk {
                Some(_) => None,
                None => Some(store.write_queue.enter_lesser().await),
            };
            if !self.has_folder.get() {
                store.disk.create_folder(&self.folder).await?;
                self.has_folder.set(true);
            }
            let segment = store.files.open(path, Open::Create).await?;
            // Once only: room that comes back on a full disk is for the writes that wait.
            if let Some(size) = preallocate.take() {
                // The writes report a full disk, and work without this.
                let _ = segment.file.allocate(size).await;
            }
            let write = async |(position, buffer): &(u64, Frozen)| {
                let _place = match bulk {
                    Some(of) => Some(store.write_queue.enter_bulk(buffer.len(), of).await),
                    None => None,
                };
                segment.file.write_at(buffer.clone(), *position).await
            };
            join_all(writes.iter().map(write))
                .await
                .into_iter()
                .collect::<io::Result<()>>()
        };
        // A write that waits for room frees nothing soon, and the pool serves other disks too.
        let attempt = async || {
            attempt()
                .await
                .inspect_err(|_: &io::Error| *draining = None)
        };
        store.insist("write", path, attempt).await
    }

    fn end_write(&self, start: u64, purpose: Purpose, outcome: Result<(), StorageError>) {
        if let Purpose::Tail(bytes) = purpose {
            self.store.tail_bytes.update(|total| total - bytes);
        }
        {
            // A run that fills no block begins where the tail's write does.
            let writing = &mut self.state.borrow_mut().head.writing;
            if let Some(at) = writing.iter().position(|&other| other == start) {
                writing.swap_remove(at);
            }
        }
        if let Err(error) = outcome {
            return drop(self.fail(error));
        }
        {
            let state = &mut *self.state.borrow_mut();
            state.head.changed = true;
            if let Purpose::Append(end, _) = purpose {
                let at = state
                    .unwritten
                    .partition_point(|append| append.point.end < end);
                state.unwritten[at].writing_segment = false;
            }
        }
        self.advance();
    }
}
