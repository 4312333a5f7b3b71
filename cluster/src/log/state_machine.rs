//! Raft's state machine: the image in memory, and its snapshots on disk.

use std::cell::RefCell;
use std::io::Cursor;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::Disk;
use doppel_storage::{read_file, replace_file};
use openraft::storage::RaftStateMachine;
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot};
use tokio::sync::Mutex;

use super::LogError;
use super::error::is_full;
use super::raft_types::{Entry, LogId, Membership, SnapshotMeta, StorageError, Types};
use super::snapshot_file::SnapshotFile;
use crate::metadata::Changes;
use crate::{Applied, Delta, Image, Refusal};

/// Clones share one machine.
#[derive(Clone)]
pub(super) struct StateMachine(Rc<Shared>);

struct Shared {
    disk: Rc<dyn Disk>,
    path: PathBuf,
    state: RefCell<State>,
    /// Held while the file is replaced, which Raft does in a task that its shutdown leaves running.
    closed: Mutex<bool>,
}

#[derive(Default)]
struct State {
    image: Image,
    last_applied: Option<LogId>,
    membership: Membership,
    changes: Changes,
    /// The version of the image in the last delta.
    taken_version: u64,
    snapshot_bytes: u64,
}

impl State {
    fn restore(&mut self, snapshot: SnapshotFile, bytes: usize) {
        self.changes.add_all_of(&self.image);
        self.changes.add_all_of(&snapshot.image);
        self.image = snapshot.image;
        self.last_applied = snapshot.meta.last_log_id;
        self.membership = snapshot.meta.last_membership;
        self.snapshot_bytes = bytes as u64;
    }

    fn apply(&mut self, entry: Entry) -> Vec<Result<Applied, Refusal>> {
        self.last_applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => Vec::new(),
            EntryPayload::Normal(records) => records
                .iter()
                .map(|r| self.image.apply_noting(r, &mut self.changes))
                .collect(),
            EntryPayload::Membership(membership) => {
                self.membership = Membership::new(self.last_applied, membership);
                Vec::new()
            }
        }
    }

    fn snapshot(&self) -> SnapshotFile {
        let meta = SnapshotMeta {
            last_log_id: self.last_applied,
            last_membership: self.membership.clone(),
            snapshot_id: uuid::Uuid::new_v4().to_string(),
        };
        SnapshotFile {
            meta,
            image: self.image.clone(),
        }
    }
}

impl StateMachine {
    pub(super) async fn open(disk: Rc<dyn Disk>, path: PathBuf) -> Result<Self, LogError> {
        let (state, closed) = Default::default();
        let machine = Self(Rc::new(Shared {
            disk,
            path,
            state,
            closed,
        }));
        if let Some((snapshot, bytes)) = machine.read().await? {
            machine.0.state.borrow_mut().restore(snapshot, bytes.len());
        }
        Ok(machine)
    }

    pub(super) fn image(&self) -> Image {
        self.0.state.borrow().image.clone()
    }

    pub(super) fn last_applied(&self) -> Option<LogId> {
        self.0.state.borrow().last_applied
    }

    pub(super) fn snapshot_bytes(&self) -> u64 {
        self.0.state.borrow().snapshot_bytes
    }

    pub(super) fn take_delta(&self) -> Option<Delta> {
        let state = &mut *self.0.state.borrow_mut();
        let version = state.image.version();
        (std::mem::replace(&mut state.taken_version, version) != version)
            .then(|| std::mem::take(&mut state.changes).into_delta(state.image.clone()))
    }

    /// Waits for a snapshot that is being written, and lets no other start.
    pub(super) async fn close(&self) {
        *self.0.closed.lock().await = true;
    }

    async fn read(&self) -> Result<Option<(SnapshotFile, Vec<u8>)>, LogError> {
        let Shared { disk, path, .. } = &*self.0;
        let bytes = read_file(&**disk, path).await.map_err(LogError::io(path))?;
        bytes
            .map(|bytes| Ok((SnapshotFile::decode(path, &bytes)?, bytes)))
            .transpose()
    }

    async fn write(&self, bytes: &[u8]) -> Result<(), LogError> {
        let Shared { disk, path, .. } = &*self.0;
        replace_file(&**disk, path, bytes)
            .await
            .map_err(LogError::io(path))?;
        self.0.state.borrow_mut().snapshot_bytes = bytes.len() as u64;
        Ok(())
    }
}

fn for_raft(meta: SnapshotMeta, bytes: Vec<u8>) -> Snapshot<Types> {
    Snapshot {
        meta,
        snapshot: Box::new(Cursor::new(bytes)),
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>, StorageError> {
        let closed = self.0.closed.lock().await;
        if *closed {
            return Err(LogError::stopped("it was shut down").into());
        }
        let snapshot = self.0.state.borrow().snapshot();
        let bytes = snapshot.encode();
        match self.write(&bytes).await {
            Ok(()) => Ok(for_raft(snapshot.meta, bytes)),
            // An error would end Raft. Told of a snapshot that covers nothing, it keeps its log.
            Err(LogError::Io { path, cause }) if is_full(&cause) => {
                tracing::warn!("cannot write {path:?}, so the metadata log keeps growing: {cause}");
                Ok(for_raft(
                    SnapshotMeta::default(),
                    SnapshotFile::default().encode(),
                ))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId>, Membership), StorageError> {
        let state = self.0.state.borrow();
        Ok((state.last_applied, state.membership.clone()))
    }

    async fn apply<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
    ) -> Result<Vec<Vec<Result<Applied, Refusal>>>, StorageError> {
        let mut state = self.0.state.borrow_mut();
        Ok(entries
            .into_iter()
            .map(|entry| state.apply(entry))
            .collect())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Cursor<Vec<u8>>>, StorageError> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta,
        data: Box<Cursor<Vec<u8>>>,
    ) -> Result<(), StorageError> {
        let bytes = data.into_inner();
        let snapshot = SnapshotFile::decode(&self.0.path, &bytes)?;
        let _writing = self.0.closed.lock().await;
        self.write(&bytes).await?;
        self.0.state.borrow_mut().restore(snapshot, bytes.len());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        Ok(self
            .read()
            .await?
            .map(|(snapshot, bytes)| for_raft(snapshot.meta, bytes)))
    }
}
