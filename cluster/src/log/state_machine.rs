//! Raft's state machine: the image in memory, and its snapshots on disk.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use doppel_runtime::{Disk, Open, Signal};
use doppel_storage::{read_file, replace_file};
use openraft::storage::RaftStateMachine;
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot};
use tokio::sync::Mutex;

use super::LogError;
use super::error::is_full;
use super::proposal::{Proposal, Ticket};
use super::raft_types::{Entry, LogId, Membership, Outcomes, SnapshotMeta, StorageError, Types};
use super::snapshot_file::SnapshotFile;
use crate::metadata::Changes;
use crate::{Delta, Image};

/// Clones share one machine.
#[derive(Clone)]
pub(super) struct StateMachine(Rc<Shared>);

struct Shared {
    disk: Rc<dyn Disk>,
    path: PathBuf,
    state: RefCell<State>,
    on_image: Signal,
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
    /// What the file holds. It shares most of its memory with the image.
    stored: Option<SnapshotFile>,
    snapshot_bytes: u64,
    /// The proposals of this node that wait to learn their fate.
    watched: BTreeMap<Ticket, Fate>,
}

#[derive(Clone)]
pub(super) enum Fate {
    Open,
    Applied(Outcomes),
    /// It has not applied, and never will.
    Dropped,
    /// A snapshot came meanwhile, which may or may not have it.
    Hidden,
}

pub(super) struct Watch<'a>(&'a StateMachine, Ticket);

impl Watch<'_> {
    pub(super) fn fate(&self) -> Fate {
        let state = self.0.0.state.borrow();
        let has_passed = |last: LogId| last.leader_id > self.1.leader;
        match &state.watched[&self.1] {
            Fate::Open if state.last_applied.is_some_and(has_passed) => Fate::Dropped,
            fate => fate.clone(),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.0.state.borrow_mut().watched.remove(&self.1);
    }
}

impl State {
    fn restore(&mut self, snapshot: SnapshotFile) {
        self.changes.add_all_of(&self.image);
        self.changes.add_all_of(&snapshot.image);
        self.image = snapshot.image;
        self.last_applied = snapshot.meta.last_log_id;
        self.membership = snapshot.meta.last_membership;
        let open = self
            .watched
            .values_mut()
            .filter(|it| matches!(it, Fate::Open));
        open.for_each(|fate| *fate = Fate::Hidden);
    }

    fn apply(&mut self, entry: Entry) -> Outcomes {
        self.last_applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => Vec::new(),
            EntryPayload::Normal(Proposal { records, ticket }) => {
                if ticket.is_some_and(|it| it.leader != entry.log_id.leader_id) {
                    return Vec::new();
                }
                let outcomes = records.iter();
                let outcomes = outcomes.map(|it| self.image.apply_noting(it, &mut self.changes));
                let outcomes = Vec::from_iter(outcomes);
                if let Some(fate) = ticket.and_then(|it| self.watched.get_mut(&it)) {
                    *fate = Fate::Applied(outcomes.clone());
                }
                outcomes
            }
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
        let mut state = State::default();
        let bytes = read_file(&*disk, &path).await;
        if let Some(bytes) = bytes.map_err(LogError::io(&path))? {
            let snapshot = SnapshotFile::decode(&path, &bytes)?;
            state.restore(snapshot.clone());
            (state.stored, state.snapshot_bytes) = (Some(snapshot), bytes.len() as u64);
        }
        Ok(Self(Rc::new(Shared {
            disk,
            path,
            state: RefCell::new(state),
            on_image: Signal::default(),
            closed: Mutex::default(),
        })))
    }

    pub(super) fn next_image(&self) -> impl Future<Output = ()> {
        self.0.on_image.next()
    }

    pub(super) fn membership(&self) -> Membership {
        self.0.state.borrow().membership.clone()
    }

    /// Whether the disk has room for another snapshot of this size.
    pub(super) async fn check_room(&self, bytes: usize) -> Result<(), LogError> {
        let Shared { disk, path, .. } = &*self.0;
        let draft = path.with_added_extension("tmp");
        let _writing = self.0.closed.lock().await;
        let tried = async {
            disk.open(&draft, Open::Empty)
                .await?
                .allocate(bytes as u64)
                .await
        };
        let tried = tried.await;
        _ = disk.remove(&draft).await;
        match tried {
            Err(error) if is_full(&error) => Err(LogError::DiskFull { path: path.clone() }),
            // Some file systems cannot preallocate.
            _ => Ok(()),
        }
    }

    pub(super) fn watch(&self, ticket: Ticket) -> Watch<'_> {
        self.0.state.borrow_mut().watched.insert(ticket, Fate::Open);
        Watch(self, ticket)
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

    /// Writes the file again if it is damaged, and says whether it was.
    pub(super) async fn scrub(&self) -> Result<bool, LogError> {
        let (disk, path) = (&*self.0.disk, &self.0.path);
        let closed = self.0.closed.lock().await;
        let Some(stored) = self.0.state.borrow().stored.clone().filter(|_| !*closed) else {
            return Ok(false);
        };
        let file = doppel_storage::read_sealed_file(disk, path).await;
        if SnapshotFile::checked(path, &file.map_err(LogError::io(path))?).is_ok() {
            return Ok(false);
        }
        let replaced = replace_file(disk, path, &stored.encode()).await;
        replaced.map_err(LogError::io(path))?;
        tracing::warn!("{path:?} was damaged, and has been written again");
        Ok(true)
    }

    /// Makes a snapshot durable, unless the file has a newer one.
    pub(super) async fn store(&self, snapshot: &SnapshotFile) -> Result<(), LogError> {
        let Shared {
            disk, path, state, ..
        } = &*self.0;
        let closed = self.0.closed.lock().await;
        if *closed {
            return Err(LogError::stopped("it was shut down"));
        }
        let is_newer = |it: &SnapshotFile| it.meta.last_log_id > snapshot.meta.last_log_id;
        let is_same = |it: &SnapshotFile| it.meta == snapshot.meta;
        if (state.borrow().stored.as_ref()).is_some_and(|it| is_newer(it) || is_same(it)) {
            return Ok(());
        }
        let bytes = snapshot.encode();
        replace_file(&**disk, path, &bytes)
            .await
            .map_err(LogError::io(path))?;
        let mut state = state.borrow_mut();
        (state.stored, state.snapshot_bytes) = (Some(snapshot.clone()), bytes.len() as u64);
        Ok(())
    }
}

fn for_raft(snapshot: SnapshotFile) -> Snapshot<Types> {
    Snapshot {
        meta: snapshot.meta.clone(),
        snapshot: Box::new(snapshot),
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>, StorageError> {
        let snapshot = self.0.state.borrow().snapshot();
        match self.store(&snapshot).await {
            Ok(()) => Ok(for_raft(snapshot)),
            // An error would end Raft. Told of a snapshot that covers nothing, it keeps its log.
            Err(LogError::Io { path, cause }) if is_full(&cause) => {
                tracing::warn!("cannot write {path:?}, so the metadata log keeps growing: {cause}");
                Ok(for_raft(SnapshotFile::default()))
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
    ) -> Result<Vec<Outcomes>, StorageError> {
        let mut state = self.0.state.borrow_mut();
        let version = state.image.version();
        let outcomes = Vec::from_iter(entries.into_iter().map(|entry| state.apply(entry)));
        if state.image.version() != version {
            self.0.on_image.raise();
        }
        Ok(outcomes)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<SnapshotFile>, StorageError> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta,
        snapshot: Box<SnapshotFile>,
    ) -> Result<(), StorageError> {
        self.store(&snapshot).await?;
        self.0.state.borrow_mut().restore(*snapshot);
        self.0.on_image.raise();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        Ok(self.0.state.borrow().stored.clone().map(for_raft))
    }
}
