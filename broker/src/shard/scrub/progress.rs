//! Where a shard's scrub stands, and the file that takes that across a restart. Without the file a round
//! begins at once.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_runtime::limits::DAMAGED_PLACES;
use doppel_runtime::{Offset, PartitionId, ShardDisk, ShardId};
use doppel_storage::{Log, read_file, replace_file};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// The least time between two writes, and the longest that a position waits for one.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Progress {
    version: u32,
    /// Of the round under way, or of the last.
    began_at_ms: Option<i64>,
    pub(super) round: Option<Position>,
    /// Offsets that are damaged, so that they are withheld and reported again soon after a start.
    pub(super) damaged: Vec<(PartitionId, Offset)>,
}

/// A round takes the partitions in the order of their IDs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// `None` before the first.
    pub(super) partition: Option<PartitionId>,
    /// What is left of it.
    pub(super) offsets: Range<Offset>,
}

impl Progress {
    /// Says whether it was. A clock that has been set back does not put the round off for longer.
    pub(super) fn begin_if_due(&mut self, now_ms: i64, interval: Duration) -> bool {
        let is_due = |at_ms: i64| Duration::from_millis(now_ms.abs_diff(at_ms)) >= interval;
        let begins = self.round.is_none() && self.began_at_ms.is_none_or(is_due);
        if begins {
            self.version = VERSION;
            (self.began_at_ms, self.round) = (Some(now_ms), Some(Position::default()));
        }
        begins
    }

    pub(super) fn note_damage(&mut self, logs: &[(PartitionId, Rc<Log>)]) {
        let all = (logs.iter())
            .flat_map(|(id, log)| log.doubtful_offsets().into_iter().map(|at| (*id, at)));
        self.damaged = all.take(DAMAGED_PLACES).collect();
    }
}

pub(super) struct ProgressFile {
    path: PathBuf,
    saved: Progress,
    saved_at: Instant,
    looked_at: Instant,
}

impl ProgressFile {
    pub(super) async fn load(folder: &Path, shard: ShardId) -> (Self, Progress) {
        let path = folder.join(format!("scrub-{shard}.json"));
        let file = read_file(&ShardDisk, &path).await.ok().flatten();
        let saved = file.and_then(|file| serde_json::from_slice::<Progress>(&file).ok());
        let saved = saved.filter(|it| it.version == VERSION).unwrap_or_default();
        let (saved_at, looked_at, progress) = (Instant::now(), Instant::now(), saved.clone());
        let file = Self {
            path,
            saved,
            saved_at,
            looked_at,
        };
        (file, progress)
    }

    pub(super) fn is_due(&self) -> bool {
        self.looked_at.elapsed() >= LOOK_INTERVAL
    }

    pub(super) async fn save(&mut self, progress: &Progress) {
        self.looked_at = Instant::now();
        let outline = |it: &Progress| (it.began_at_ms, it.round.is_some());
        let is_urgent =
            outline(progress) != outline(&self.saved) || progress.damaged != self.saved.damaged;
        if !is_urgent && (*progress == self.saved || self.saved_at.elapsed() < SAVE_INTERVAL) {
            return;
        }
        (self.saved, self.saved_at) = (progress.clone(), Instant::now());
        let (path, json) = (&self.path, serde_json::to_vec(progress));
        let json = json.expect("it is plain data");
        if let Err(error) = replace_file(&ShardDisk, path, &json).await {
            tracing::warn!("cannot write {path:?}, so a restart would set the scrub back: {error}");
        }
    }
}

#[test]
fn a_round_begins_once_the_interval_is_over_whichever_way_the_clock_has_gone() {
    let began = |now_ms| {
        let mut progress = Progress {
            began_at_ms: Some(10_000),
            ..Progress::default()
        };
        progress.begin_if_due(now_ms, Duration::from_secs(1))
    };
    assert_eq!(
        [9_000, 9_999, 10_999, 11_000].map(began),
        [true, false, false, true]
    );
}

#[test]
fn a_file_of_version_1_is_read() {
    let file = r#"{"version": 1, "beganAtMs": 5, "damaged": [[{"topic": "AAAAAAAAAAAAAAAAAAAAAQ", "index": 2}, 40]],
        "round": {"partition": {"topic": "AAAAAAAAAAAAAAAAAAAAAQ", "index": 3}, "offsets": {"start": 7, "end": 9}}}"#;
    let read: Progress = serde_json::from_str(file).unwrap();
    assert_eq!((read.version, read.began_at_ms), (VERSION, Some(5)));
    assert_eq!(
        (read.damaged[0].0.index, read.damaged[0].1),
        (2, Offset(40))
    );
    assert_eq!(read.round.unwrap().offsets, Offset(7)..Offset(9));
}
