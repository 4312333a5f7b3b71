//! The three steps of a repair: read what is left, fetch what belongs there, and write it. The log is held
//! only for the first and the last, so a slow copy holds up nothing.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::limits::{REPAIR_BYTES, REPAIR_SEARCH_BYTES, SCRUB_STEP_BYTES};
use doppel_runtime::{Offset, align_down, yield_if_needed};

use super::Damage;
use super::fit::Fit;
use super::patch::Patch;
use super::stretch::{Stretch, file_bytes};
use crate::batch::{self, Header};
use crate::log::{Log, Rest, SEGMENT_EXTENSION, base_offset_in};
use crate::{EpochHistory, StorageError, Store};

/// Damage, with all that can tell the right batches from others.
pub struct Repair {
    path: PathBuf,
    pub(super) damage: Damage,
    /// From the start of the damage. For a log that is offline it goes on past its end.
    pub(super) old: Stretch,
    /// A sound batch after the damage, or else the log's last as it was appended.
    pub(super) witness: Option<Header>,
    /// `None` for a log that is offline.
    pub(super) epochs: Option<EpochHistory>,
}

/// Batches that are proven to belong at the start of the damage. They may not cover all of it.
pub struct Replacement<'a> {
    repair: &'a Repair,
    bytes: Vec<u8>,
    next: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mended {
    Written,
    /// The other copy has the same bytes, so they were not damaged.
    Confirmed,
    /// The log is busy, or has changed since the repair was planned.
    NotNow,
}

impl Repair {
    pub(super) fn damaged_bytes(&self) -> usize {
        (self.damage.bytes.end - self.damage.bytes.start) as usize
    }

    pub(super) fn differs_from(&self, new: &[u8]) -> bool {
        !self.old.bytes.starts_with(new) || !self.old.is_readable(0..new.len())
    }

    /// `copy` gives whole batches, from the one that holds an offset or follows it. Fails with the reason
    /// why that copy is of no use.
    pub async fn fetch(
        &self,
        copy: impl AsyncFn(Offset) -> Result<Bytes, String>,
    ) -> Result<Replacement<'_>, String> {
        let mut fit = Fit::new(self);
        let searched = self.search(&mut fit, copy).await;
        if fit.mends_something() || (fit.is_complete() && self.epochs.is_some()) {
            let laid = fit.finish();
            return Ok(Replacement {
                repair: self,
                bytes: laid.bytes,
                next: laid.next,
            });
        }
        searched?;
        Err("its batches there cannot be shown to be this log's; it may have compacted them, or hold \
             another history"
            .to_owned())
    }

    async fn search(
        &self,
        fit: &mut Fit<'_>,
        copy: impl AsyncFn(Offset) -> Result<Bytes, String>,
    ) -> Result<(), String> {
        let Range { start, end } = self.damage.offsets;
        let last_wanted = (self.witness).map_or(end, |it| end.max(it.next_offset()));
        let (mut next, mut fetched_bytes) = (start, 0);
        while fetched_bytes <= self.damaged_bytes() + REPAIR_SEARCH_BYTES {
            let asked = next;
            for found in batch::split(copy(asked).await?) {
                let (header, bytes) = found.map_err(|cause| cause.to_string())?;
                if header.next_offset() <= asked {
                    continue;
                }
                if header.base_offset < next {
                    return Err(format!("none of its batches starts at offset {next}"));
                }
                batch::check(&bytes).map_err(|cause| cause.to_string())?;
                fit.offer(&header, &bytes);
                (next, fetched_bytes) = (header.next_offset(), fetched_bytes + bytes.len());
                // Recovery may have stopped a batch short of the damage.
                let is_past = fit.is_complete() || next >= last_wanted;
                if is_past && (self.epochs.is_some() || fit.mends_something()) {
                    return Ok(());
                }
            }
            if next == asked {
                return match asked == start {
                    true => Err(format!("it has nothing at offset {asked}")),
                    false => Ok(()),
                };
            }
            yield_if_needed().await;
        }
        Ok(())
    }
}

impl Replacement<'_> {
    /// Names the file, the bytes and the offsets.
    pub fn describe(&self) -> String {
        let (Repair { path, damage, .. }, bytes) = (self.repair, self.range());
        let (first, last) = (damage.offsets.start, self.next + -1);
        format!(
            "bytes {} to {} of {path:?}, at offsets {first} to {last}",
            bytes.start,
            bytes.end - 1
        )
    }

    fn range(&self) -> Range<u64> {
        let start = self.repair.damage.bytes.start;
        start..start + self.bytes.len() as u64
    }

    async fn patch(&self, store: &Store) -> Result<Patch, StorageError> {
        let Repair { path, damage, .. } = self.repair;
        Patch::around(store, path, damage.segment, self.range().start, &self.bytes).await
    }

    fn folder(&self) -> &Path {
        self.repair.path.parent().expect("a segment has a folder")
    }
}

impl Log {
    /// For one of [`Self::damage`]. `None` if the log is busy, or has changed since.
    pub async fn plan_repair(&self, damage: &Damage) -> Result<Option<Repair>, StorageError> {
        let Some(_reading) = (self.reads.try_read().ok()).filter(|_| self.has_damage(damage))
        else {
            return Ok(None);
        };
        let path = self.segment_path(damage.segment);
        if damage.bytes.end - damage.bytes.start > REPAIR_BYTES as u64 {
            let cause = format!("more than {REPAIR_BYTES} bytes in a row are lost");
            return Err(self.error_at(damage, cause));
        }
        let old = self.stretch(damage.segment, damage.bytes.clone()).await?;
        let after = damage.offsets.end..self.readable_offset();
        let after = self.read_batches(after, damage.offsets.end, 0, true).await;
        let after = after.ok().and_then(|it| batch::check(&it.0.concat()).ok());
        let is_damaged = |last: &Header| last.base_offset < damage.offsets.end;
        Ok(Some(Repair {
            path,
            damage: damage.clone(),
            old,
            witness: (after.map(|it| it.header)).or(self.last_batch().filter(is_damaged)),
            epochs: Some(self.epochs().clone()),
        }))
    }

    /// It is durable on return. Like a cleaning, it begins at once or not at all.
    pub async fn mend(self: &Rc<Self>, new: &Replacement<'_>) -> Result<Mended, StorageError> {
        let Repair { damage, old, .. } = new.repair;
        let Some(_cleaning) = self.try_cleaning_turn() else {
            return self.check().map(|()| Mended::NotNow);
        };
        let is_current = self.has_damage(damage)
            && self.stretch(damage.segment, damage.bytes.clone()).await? == *old;
        if !is_current {
            self.suspect(damage.offsets.start);
            return Ok(Mended::NotNow);
        }
        if !new.repair.differs_from(&new.bytes) {
            self.clear_damage(damage.segment, new.range(), new.next);
            return Ok(Mended::Confirmed);
        }
        self.store.check()?;
        if !self.write_in_place(new).await? {
            return Ok(Mended::NotNow);
        }
        // What was read ahead may be from before.
        drop(self.exclude_reads().await);
        // The journal may have a block as it was read back, and a replay would bring the damage back.
        let store = &self.store;
        store.drop_journal_up_to(store.journal.generation()).await?;
        store.sync_journal_folder().await?;
        let stored = self.stretch(damage.segment, new.range()).await?;
        if stored.bytes != new.bytes || !stored.is_readable(0..new.bytes.len()) {
            return Err(self.error_at(damage, "the disk has not kept its repair".to_owned()));
        }
        self.clear_damage(damage.segment, new.range(), new.next);
        // The batches around it may have been doubted for its sake.
        self.suspect(damage.offsets.start);
        Ok(Mended::Written)
    }

    fn has_damage(&self, damage: &Damage) -> bool {
        self.damage().contains(damage)
    }

    /// Says whether it could be done now.
    async fn write_in_place(self: &Rc<Self>, new: &Replacement<'_>) -> Result<bool, StorageError> {
        let (store, turn) = (&self.store, self.head_turn.lock().await);
        let active = self.state.borrow().summary.active_segment();
        let active = active.filter(|it| it.base_offset == new.repair.damage.segment);
        let _turn = active.map(|_| turn);
        if let Some(active) = active {
            // A run has copied the last block, and would write it as it was.
            if self.runs.get() > 0 && new.range().end > align_down(active.bytes) {
                return Ok(false);
            }
            self.settle(Rest::Whole).await?;
            self.state.borrow_mut().head.extents.clear();
        }
        let (patch, folder) = (new.patch(store).await?, &self.folder);
        let fail = |error| self.fail(error);
        if let Err(error) = patch.store(store, folder).await {
            // It may be in place all the same, and must not meet a segment that has changed since.
            Patch::discard(store, folder).await.map_err(fail)?;
            return Err(error);
        }
        patch.apply(store, folder).await.map_err(fail)?;
        Ok(true)
    }

    /// Notes the damage at which a scan has stopped. Says whether it is new.
    pub(super) async fn note_stop(&self, error: &StorageError) -> Result<bool, StorageError> {
        let Some(repair) = self.store.plan_repair(error).await? else {
            return Err(error.clone());
        };
        let mut damage = repair.damage;
        if repair.witness.is_none() {
            let state = self.state.borrow();
            let mut sealed = state.summary.sealed.iter();
            let segment = sealed.find(|it| it.base_offset == damage.segment);
            let segment = segment.ok_or_else(|| error.clone())?;
            (damage.bytes.end, damage.offsets.end) = (segment.bytes, segment.next_offset);
        }
        Ok(self.note_damage(damage.segment, damage.edges(), vec![damage]))
    }
}

impl Store {
    /// For a log that [`Log::open`] has refused with `error`. `None` if that is not about a segment's bytes, or
    /// none are left there to prove others by.
    pub async fn plan_repair(&self, error: &StorageError) -> Result<Option<Repair>, StorageError> {
        let StorageError::Damaged {
            path,
            position,
            offset,
            cause,
        } = error.clone()
        else {
            return Ok(None);
        };
        let name = path.file_name().and_then(|name| name.to_str());
        let segment = name.and_then(|name| base_offset_in(name, SEGMENT_EXTENSION));
        let size = file_bytes(self, &path).await?;
        let Some((segment, size)) = segment.zip(size.filter(|&size| size > position)) else {
            return Ok(None);
        };
        let from = if position == 0 { segment } else { offset };
        let mut window = SCRUB_STEP_BYTES;
        let (old, sound) = loop {
            let old = Stretch::read(self, &path, position..size.min(position + window as u64));
            let old = old.await?;
            let end = old.bytes.len();
            let sound = (old.headers_in(1..end))
                .find(|&(at, header)| header.base_offset > from && old.sound_at(at, end).is_ok());
            if sound.is_some() || old.end() == size || window >= REPAIR_BYTES {
                break (old, sound);
            }
            window = REPAIR_BYTES.min(4 * window);
        };
        // At the log's end, all that is known is that the first batch is wanted.
        let (bytes, to) = sound.map_or((1, from + 1), |it| (it.0, it.1.base_offset));
        Ok(Some(Repair {
            path,
            damage: Damage {
                segment,
                bytes: position..position + bytes as u64,
                offsets: from..to,
                cause,
                is_withheld: true,
            },
            old,
            witness: sound.map(|it| it.1),
            epochs: None,
        }))
    }

    /// For a repair from [`Self::plan_repair`]. Whether or not it fails, the log must be opened next.
    pub async fn mend(&self, new: &Replacement<'_>) -> Result<(), StorageError> {
        self.check()?;
        let patch = new.patch(self).await?;
        patch.store(self, new.folder()).await?;
        let applied = patch.apply(self, new.folder()).await;
        self.files.close(&new.repair.path);
        applied
    }
}
