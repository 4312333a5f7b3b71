//! Raft's vote and entries: read from memory, and written through to the log file.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::Disk;
use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use tokio::sync::Mutex;

use super::LogError;
use super::log_file::{LogFile, Step};
use super::raft_types::{Entry, LogId, Roster, StorageError, Types, Vote};

/// Clones share one store.
#[derive(Clone)]
pub(super) struct LogStore {
    contents: Rc<RefCell<Contents>>,
    file: Rc<Mutex<LogFile>>,
    /// A cluster's node cannot foresee all its writes, and must not end for a vote that does not fit.
    waits_for_space: Rc<Cell<bool>>,
    /// The bytes that were written since a snapshot last fell due.
    growth: Rc<Cell<u64>>,
}

#[derive(Default)]
struct Contents {
    incarnation: Option<u32>,
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Entry>,
}

impl Contents {
    fn apply(&mut self, step: Step) {
        match step {
            Step::Incarnation(number) => self.incarnation = Some(number),
            Step::Vote(vote) => self.vote = Some(vote),
            Step::Append(entry) => _ = self.entries.insert(entry.log_id.index, entry),
            Step::Truncate(from) => self.entries.retain(|&index, _| index < from),
            Step::Purge(last) => {
                self.entries.retain(|&index, _| index > last.index);
                self.purged = Some(last);
            }
        }
    }

    /// The fewest steps that lead to these contents.
    fn steps(&self) -> Vec<Step> {
        let start = [
            self.incarnation.map(Step::Incarnation),
            self.vote.map(Step::Vote),
            self.purged.map(Step::Purge),
        ];
        start
            .into_iter()
            .flatten()
            .chain(self.entries.values().cloned().map(Step::Append))
            .collect()
    }
}

impl LogStore {
    pub(super) async fn open(disk: Rc<dyn Disk>, path: PathBuf) -> Result<Self, LogError> {
        let (mut file, steps) = LogFile::open(disk, path).await?;
        let mut contents = Contents::default();
        if !steps.is_empty() {
            steps.into_iter().for_each(|step| contents.apply(step));
            // After a failed sync Linux keeps serving pages that it will never write. Only a fresh
            // copy makes sure that what was just read is on the disk.
            file.rewrite(&contents.steps()).await?;
        }
        Ok(Self {
            contents: Rc::new(RefCell::new(contents)),
            growth: Rc::new(Cell::new(file.bytes())),
            file: Rc::new(Mutex::new(file)),
            waits_for_space: Rc::default(),
        })
    }

    /// Whether this log carries on from a snapshot that ends at `snapshot`. Given only one of the
    /// two files, Raft would start with part of the metadata missing.
    pub(super) fn continues(&self, snapshot: Option<LogId>) -> bool {
        let contents = self.contents.borrow();
        contents.purged <= snapshot && (snapshot.is_none() || contents.vote.is_some())
    }

    /// Drops a log that lacks its snapshot's last entry, as after a crash just when one had come from the
    /// leader. It is shorter, or a deposed leader's, and Raft does not look.
    pub(super) async fn skip_to(&self, snapshot: Option<LogId>) -> Result<(), LogError> {
        match snapshot {
            Some(last) if self.id_at(last.index) != snapshot => {
                self.store(vec![Step::Truncate(0), Step::Purge(last)]).await
            }
            _ => Ok(()),
        }
    }

    /// A new log draws one. A log from before there were any has 0.
    pub(super) async fn incarnation(&self) -> Result<u32, LogError> {
        if self.is_blank() && self.contents.borrow().incarnation.is_none() {
            let random = uuid::Uuid::new_v4().as_u128() as u32;
            self.store(vec![Step::Incarnation(random.max(1))]).await?;
        }
        Ok(self.contents.borrow().incarnation.unwrap_or(0))
    }

    /// Whether it has never voted, and holds nothing.
    pub(super) fn is_blank(&self) -> bool {
        self.vote().is_none() && self.last_id().is_none()
    }

    pub(super) fn vote(&self) -> Option<Vote> {
        self.contents.borrow().vote
    }

    pub(super) fn last_id(&self) -> Option<LogId> {
        let contents = self.contents.borrow();
        let last = contents.entries.last_key_value();
        last.map(|(_, entry)| entry.log_id).or(contents.purged)
    }

    pub(super) fn id_at(&self, index: u64) -> Option<LogId> {
        let contents = self.contents.borrow();
        let held = contents.entries.get(&index).map(|entry| entry.log_id);
        held.or(contents.purged.filter(|last| last.index == index))
    }

    pub(super) fn newest_roster(&self) -> Option<Roster> {
        let contents = self.contents.borrow();
        (contents.entries.values().rev()).find_map(|entry| match &entry.payload {
            EntryPayload::Membership(roster) => Some(roster.clone()),
            _ => None,
        })
    }

    pub(super) fn set_waits_for_space(&self, waits: bool) {
        self.waits_for_space.set(waits);
    }

    /// Whether it has grown by more than `bytes` since this was last so.
    pub(super) fn take_growth(&self, bytes: u64) -> bool {
        self.growth.get() > bytes && self.growth.take() > 0
    }

    pub(super) async fn reserve(&self, bytes: usize) -> Result<(), LogError> {
        self.file.lock().await.reserve(bytes).await
    }

    #[cfg(test)]
    pub(super) async fn file_bytes(&self) -> u64 {
        self.file.lock().await.bytes()
    }

    pub(super) async fn scrub(&self) -> Result<bool, LogError> {
        let mut file = self.file.lock().await;
        let steps = self.contents.borrow().steps();
        file.scrub(&steps).await
    }

    pub(super) async fn close(&self) {
        self.file.lock().await.close();
    }

    pub(super) async fn store(&self, steps: Vec<Step>) -> Result<(), LogError> {
        let mut file = self.file.lock().await;
        let before = file.bytes();
        file.write(&steps, &self.waits_for_space).await?;
        self.growth.update(|bytes| bytes + file.bytes() - before);
        let mut contents = self.contents.borrow_mut();
        steps.into_iter().for_each(|step| contents.apply(step));
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> Result<Vec<Entry>, StorageError> {
        Ok(self
            .contents
            .borrow()
            .entries
            .range(range)
            .map(|(_, entry)| entry.clone())
            .collect())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<Types>, StorageError> {
        Ok(LogState {
            last_purged_log_id: self.contents.borrow().purged,
            last_log_id: self.last_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> Result<(), StorageError> {
        Ok(self.store(vec![Step::Vote(*vote)]).await?)
    }

    async fn read_vote(&mut self) -> Result<Option<Vote>, StorageError> {
        Ok(self.vote())
    }

    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        flushed: LogFlushed<Types>,
    ) -> Result<(), StorageError> {
        self.store(entries.into_iter().map(Step::Append).collect())
            .await?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId) -> Result<(), StorageError> {
        Ok(self.store(vec![Step::Truncate(from.index)]).await?)
    }

    async fn purge(&mut self, last: LogId) -> Result<(), StorageError> {
        match self.id_at(last.index) {
            Some(_) => self.contents.borrow_mut().apply(Step::Purge(last)),
            // The leader's snapshot. If the old file stayed without this step, it would have a hole.
            None => self.store(vec![Step::Purge(last)]).await?,
        }
        let steps = self.contents.borrow().steps();
        Ok(self.file.lock().await.rewrite(&steps).await?)
    }
}
