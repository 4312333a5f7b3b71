//! Raft's vote and entries: read from memory, and written through to the log file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::Disk;
use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use tokio::sync::Mutex;

use super::LogError;
use super::log_file::{LogFile, Step};
use super::raft_types::{Entry, LogId, StorageError, Types, Vote};

/// Clones share one store.
#[derive(Clone)]
pub(super) struct LogStore {
    contents: Rc<RefCell<Contents>>,
    file: Rc<Mutex<LogFile>>,
}

#[derive(Default)]
struct Contents {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Entry>,
}

impl Contents {
    fn apply(&mut self, step: Step) {
        match step {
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
        let start = [self.vote.map(Step::Vote), self.purged.map(Step::Purge)];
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
            file: Rc::new(Mutex::new(file)),
        })
    }

    /// Whether this log carries on from a snapshot that ends at `snapshot`. Given only one of the
    /// two files, Raft would start with part of the metadata missing.
    pub(super) fn continues(&self, snapshot: Option<LogId>) -> bool {
        let contents = self.contents.borrow();
        contents.purged <= snapshot && (snapshot.is_none() || contents.vote.is_some())
    }

    pub(super) async fn reserve(&self, bytes: usize) -> Result<(), LogError> {
        self.file.lock().await.reserve(bytes).await
    }

    pub(super) async fn file_bytes(&self) -> u64 {
        self.file.lock().await.bytes()
    }

    pub(super) async fn close(&self) {
        self.file.lock().await.close();
    }

    async fn store(&self, steps: Vec<Step>) -> Result<(), LogError> {
        self.file.lock().await.write(&steps).await?;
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
        let contents = self.contents.borrow();
        let last = contents
            .entries
            .last_key_value()
            .map(|(_, entry)| entry.log_id);
        Ok(LogState {
            last_purged_log_id: contents.purged,
            last_log_id: last.or(contents.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> Result<(), StorageError> {
        Ok(self.store(vec![Step::Vote(*vote)]).await?)
    }

    async fn read_vote(&mut self) -> Result<Option<Vote>, StorageError> {
        Ok(self.contents.borrow().vote)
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
        self.contents.borrow_mut().apply(Step::Purge(last));
        let steps = self.contents.borrow().steps();
        Ok(self.file.lock().await.rewrite(&steps).await?)
    }
}
