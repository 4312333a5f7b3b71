//! The file `history`: what has happened to a log that its batches do not show. Most logs have none.

use std::rc::Rc;

use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use super::Log;
use super::cut::Plan;
use crate::error::During;
use crate::sealed::{self, Kind};
use crate::{StorageError, read_file, replace_file};

const HISTORY_FILE: &str = "history";
const KIND: Kind = *b"DPH\x01";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// How often the log has been cut. Synced points only rise, so those of an earlier era are void.
    pub(super) era: u32,
    /// The log has gone on from this offset, though its batches may end before it.
    pub(super) hole: Option<Offset>,
    /// Compaction may have dropped records because of any batch before this.
    pub(super) compacted_to: Offset,
    /// One that is under way.
    pub(super) cut: Option<Plan>,
}

impl History {
    fn to_file(&self) -> Vec<u8> {
        sealed::seal(KIND, &postcard::to_stdvec(self).expect("it is plain data"))
    }
}

impl Log {
    /// Makes the log go on from `offset`, which is past its end, as if compaction had left a hole there.
    /// It is durable on return.
    pub async fn advance_to(self: &Rc<Self>, offset: Offset) -> Result<(), StorageError> {
        assert!(offset > self.end_offset());
        self.store.admit().await?;
        let _turn = self.head_turn.lock().await;
        // A new segment, so that no scan mistakes the hole for a torn tail.
        self.roll().await?;
        self.create_folder().await?;
        let history = History {
            hole: Some(offset),
            ..self.state.borrow().history.clone()
        };
        self.store_history(&history).await?;
        {
            let state = &mut *self.state.borrow_mut();
            (state.summary.end, state.history) = (offset, history);
            state.readable = state.point();
        }
        self.announce();
        self.sync().await
    }

    /// Comes before compaction's first change to the segments up to `end`.
    pub(super) async fn note_compaction(&self, end: Offset) -> Result<(), StorageError> {
        let _turn = self.head_turn.lock().await;
        let mut history = self.state.borrow().history.clone();
        // A marker after them may decide a transaction in them.
        let is_stable = self.state.borrow().summary.stable_before(end) == end;
        let relied_on = if is_stable {
            end
        } else {
            self.last_stable_offset()
        };
        if relied_on > history.compacted_to {
            history.compacted_to = relied_on;
            // A pass ends on a full disk. Waiting would hold up the retention that makes room.
            let (store, path) = (&self.store, self.folder.join(HISTORY_FILE));
            let file = history.to_file();
            let written = store
                .files
                .with_descriptor(replace_file(&*store.disk, &path, &file));
            written.await.during("write", &path)?;
            self.state.borrow_mut().history = history;
        }
        Ok(())
    }

    /// Durably.
    pub(super) async fn create_folder(&self) -> Result<(), StorageError> {
        let created = self.store.disk.create_folder(&self.folder).await;
        created.during("create", &self.folder)?;
        self.has_folder.set(true);
        self.store.sync_root().await
    }

    pub(super) async fn store_history(&self, history: &History) -> Result<(), StorageError> {
        self.replace(&self.folder.join(HISTORY_FILE), &history.to_file())
            .await
    }

    /// `names` are the folder's.
    pub(super) async fn load_history(&self, names: &[String]) -> Result<History, StorageError> {
        if !names.iter().any(|name| name == HISTORY_FILE) {
            return Ok(History::default());
        }
        let (store, path) = (&self.store, self.folder.join(HISTORY_FILE));
        let file = store.files.with_descriptor(read_file(&*store.disk, &path));
        let file = file.await.during("read", &path)?.unwrap_or_default();
        let history = sealed::unseal(KIND, &file).and_then(|it| postcard::from_bytes(it).ok());
        history.ok_or_else(|| StorageError::Damaged {
            path,
            position: 0,
            offset: Offset(0),
            cause: "it may have named a cut that was under way".to_owned(),
        })
    }
}
