//! The journal files that stay for the next start, because they hold the only sound copy of an offline
//! log's last appends. They are cut down to that, so that no replay writes to any other log.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::sync::Mutex;

use super::entry::{self, Entry};
use super::replay::senseless;
use crate::error::During;
use crate::frames::FrameWriter;
use crate::{DeletedLogs, StorageError, Store};

pub(crate) type Names = BTreeSet<Rc<str>>;

#[derive(Default)]
pub(crate) struct Salvage(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each file with the logs that it may have bytes of. A log is in at most a few.
    files: Vec<(PathBuf, Names)>,
    /// The logs that the last checkpoint could not settle. What they had queued when it began went to
    /// the next file.
    failed_last: Names,
}

impl Salvage {
    /// Takes the file that a checkpoint has ended, and the logs that it could not settle. The change is
    /// durable with the journal's folder.
    pub(crate) async fn retire(
        &self,
        store: &Store,
        path: PathBuf,
        failed: Names,
    ) -> Result<(), StorageError> {
        let state = &mut *self.0.lock().await;
        let mut logs = std::mem::replace(&mut state.failed_last, failed);
        logs.extend(state.failed_last.iter().cloned());
        if cut_down(store, &path, &logs).await? {
            state.files.push((path, logs));
        }
        Ok(())
    }

    /// For after a checkpoint that began when the logs had been closed.
    pub(crate) async fn forget(
        &self,
        store: &Store,
        deleted: &DeletedLogs,
    ) -> Result<(), StorageError> {
        let state = &mut *self.0.lock().await;
        for (path, logs) in &mut state.files {
            let others = Names::from_iter(logs.iter().filter(|it| !deleted.contains(it)).cloned());
            if others.len() < logs.len() {
                let stays = cut_down(store, path, &others).await?;
                *logs = if stays { others } else { Names::new() };
            }
        }
        state.files.retain(|(_, logs)| !logs.is_empty());
        Ok(())
    }
}

/// Leaves only the bytes of `logs` in a file, or removes it if it has none. Says whether it stays. Its
/// synced points are in every later file too.
async fn cut_down(store: &Store, path: &Path, logs: &Names) -> Result<bool, StorageError> {
    let mut kept = Vec::new();
    if !logs.is_empty() {
        let read = async { FrameWriter::open(&*store.disk, path).await.map(|it| it.1) };
        for mut frame in store.files.with_descriptor(read).await? {
            while !frame.is_empty() {
                let rest = frame.clone();
                let (log, entry) = entry::take(&mut frame).ok_or_else(|| senseless(path))?;
                if matches!(entry, Entry::Bytes { .. }) && logs.contains(&*log) {
                    kept.extend_from_slice(&rest[..rest.len() - frame.len()]);
                }
            }
        }
    }
    if kept.is_empty() {
        return store.remove_file(path).await.map(|()| false);
    }
    let draft = entry::folder(&store.root).join(format!("{}.tmp", store.shard));
    let replace = async {
        let mut file = FrameWriter::create(&*store.disk, &draft).await?;
        // The empty frame vouches for the one before it.
        for payload in [&kept[..], &[]] {
            file.append(payload).await?;
            file.sync().await?;
        }
        store.disk.rename(&draft, path).await
    };
    let replaced = store.files.with_descriptor(replace).await;
    replaced.during("write", &draft).map(|()| true)
}
