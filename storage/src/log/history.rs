//! The file `history`: what has happened to a log that its batches do not show. Most logs have none.

use std::rc::Rc;

use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use super::Log;
use super::cut::Plan;
use crate::error::During;
use crate::sealed::{self, Kind};
use crate::{StorageError, replace_file};

pub(super) const HISTORY_FILE: &str = "history";
/// Version 2 adds the counted cuts, after all else.
const KIND: Kind = *b"DPH\x02";
const KIND_1: Kind = *b"DPH\x01";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// How often the log has been cut or truncated. Synced points only rise, so those of an earlier era are void.
    pub(super) era: u32,
    /// The log has gone on from this offset, though its batches may end before it.
    pub(super) hole: Option<Offset>,
    /// Compaction may have dropped records because of any batch before this.
    pub(super) compacted_to: Offset,
    /// One that is under way.
    pub(super) cut: Option<Plan>,
    #[serde(skip)]
    pub(super) counted: CountedCuts,
}

/// The numbers of the metadata's cuts that have been carried out. One before the first may be from a
/// release that did not count, and is carried out whenever it is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CountedCuts {
    first: u32,
    last: u32,
}

impl CountedCuts {
    pub(super) fn has(self, number: u32) -> bool {
        (self.first..=self.last).contains(&number)
    }

    pub(super) fn add(&mut self, number: u32) {
        if self.last == 0 {
            self.first = number;
        }
        self.last = self.last.max(number);
    }
}

impl History {
    fn to_file(&self) -> Vec<u8> {
        let content = postcard::to_stdvec(&(self, self.counted)).expect("it is plain data");
        sealed::seal(KIND, &content)
    }

    pub(super) fn from_file(file: &[u8]) -> Option<Self> {
        Self::decode(file).filter(|it| it.cut.as_ref().is_none_or(Plan::is_sound))
    }

    fn decode(file: &[u8]) -> Option<Self> {
        let Some(content) = sealed::unseal(KIND, file) else {
            return postcard::from_bytes(sealed::unseal(KIND_1, file)?).ok();
        };
        let (history, counted): (Self, _) = postcard::from_bytes(content).ok()?;
        Some(Self { counted, ..history })
    }
}

impl Log {
    /// The number of the last cut that [`Self::cut_once`] has carried out, or 0.
    pub fn cuts_made(&self) -> u32 {
        self.state.borrow().history.counted.last
    }

    /// For a cut that takes nothing.
    pub(super) async fn count_cut(&self, number: u32) -> Result<(), StorageError> {
        let _turn = self.head_turn.lock().await;
        self.check()?;
        self.create_folder().await?;
        let mut history = self.state.borrow().history.clone();
        history.counted.add(number);
        self.store_history(&history).await?;
        self.state.borrow_mut().history = history;
        Ok(())
    }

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
        let file = store.read_sealed(&path).await?;
        History::from_file(&file).ok_or_else(|| StorageError::Damaged {
            path,
            position: 0,
            offset: Offset(0),
            cause: "it may have named a cut that was under way".to_owned(),
        })
    }
}

#[test]
fn version_1_stays_readable_and_has_counted_no_cut() {
    // Era 2, a hole up to 5, compacted to 3, and a cut of the whole log under way.
    let content = [2, 1, 10, 6, 1, 1, b'x', 0, 1, 7];
    let mut history = History::from_file(&sealed::seal(KIND_1, &content)).unwrap();
    assert!(!history.counted.has(1));
    history.counted.add(4);
    let history = History::from_file(&history.to_file()).unwrap();
    let old = (history.era, history.hole, history.compacted_to);
    assert_eq!(old, (2, Some(Offset(5)), Offset(3)));
    assert_eq!(history.cut.unwrap().label, "x");
    assert_eq!(
        [3, 4, 5].map(|it| history.counted.has(it)),
        [false, true, false]
    );
}

#[test]
fn a_cut_that_would_leave_its_folder_or_its_block_is_refused_though_its_checksum_holds() {
    let is_read = |label: &str, last_block_bytes| {
        let last = super::cut::LastSegment {
            base_offset: Offset(0),
            bytes: 4100,
            last_block: vec![1; last_block_bytes],
            rest: None,
        };
        let (label, last, snapshot) = (label.to_owned(), Some(last), Vec::new());
        let history = History {
            cut: Some(Plan {
                label,
                last,
                snapshot,
            }),
            ..History::default()
        };
        History::from_file(&history.to_file()).is_some()
    };
    assert!(is_read("1-a_b.2", 4));
    assert!(!is_read("1", 5) && ["", "..", "/a", "../t-1"].iter().all(|it| !is_read(it, 4)));
}
