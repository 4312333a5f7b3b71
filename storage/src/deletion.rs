//! Removing the logs of deleted topics, and of replicas that have gone to other nodes.
//!
//! The metadata lets the node open no log of that name until all of this has ended, and has it repeated
//! after a crash. So the steps may come in any order, and whatever bears the name is the old log's.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use doppel_runtime::limits::LOGS_AT_ONCE;
use futures::{StreamExt, stream};

use crate::error::During;
use crate::{StorageError, Store};

/// Topics' names, each with the indexes of the partitions that go.
#[derive(Clone, Debug, Default)]
pub struct DeletedLogs(pub HashMap<Arc<str>, BTreeSet<i32>>);

impl DeletedLogs {
    pub(crate) fn contains(&self, log: &str) -> bool {
        log.rsplit_once('-').is_some_and(|(topic, digits)| {
            let index = digits.parse().ok();
            let index = index.filter(|index: &i32| index.to_string() == digits);
            index
                .zip(self.0.get(topic))
                .is_some_and(|(index, all)| all.contains(&index))
        })
    }
}

impl Store {
    /// Waits until the logs have come to rest here, and leaves nothing of them in memory or in this
    /// store's journal. Those that were open must have had [`crate::Log::close_deleted`].
    pub async fn forget_deleted(&self, deleted: &DeletedLogs) -> Result<(), StorageError> {
        let logs = Vec::from_iter(
            (self.deleted.borrow_mut()).extract_if(.., |log| deleted.contains(log.name())),
        );
        for log in &logs {
            log.come_to_rest().await;
            self.unsynced.borrow_mut().remove(log.name());
        }
        self.forget(&logs);
        let has_entries =
            self.journal.forget(deleted) | logs.iter().any(|it| it.end_offset().0 > 0);
        // After a failure there is no telling what the files hold.
        self.check_journal_files()?;
        if has_entries {
            // Or what is still queued would go to the next file.
            self.journal.sync().await?;
            self.checkpoint().await?;
            self.check_journal_files()?;
            self.salvage.forget(self, deleted).await?;
            self.sync_journal_folder().await?;
        }
        Ok(())
    }

    /// Removes the logs' folders, durably, whichever shard had them.
    pub async fn remove_folders(&self, deleted: &DeletedLogs) -> Result<(), StorageError> {
        let names = self.list(&self.root).await?;
        let folders = names.iter().filter(|name| deleted.contains(name));
        let removals =
            stream::iter(folders).map(async |name| self.remove_folder(&self.root.join(name)).await);
        let outcomes: Vec<_> = removals.buffer_unordered(LOGS_AT_ONCE).collect().await;
        self.sync_root().await?;
        outcomes.into_iter().collect()
    }

    async fn remove_folder(&self, folder: &Path) -> Result<(), StorageError> {
        for name in self.list(folder).await? {
            self.remove_file(&folder.join(name)).await?;
        }
        match self.disk.remove_folder(folder).await {
            // Someone has put a link in its place.
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                self.remove_file(folder).await
            }
            removed => removed.during("remove", folder),
        }
    }
}

#[test]
fn only_the_folders_of_a_deleted_topics_own_partitions_are_its() {
    let deleted = DeletedLogs([("a".into(), [0, 1].into()), ("b-1".into(), [0].into())].into());
    let names = [
        "a-0", "a-1", "a-2", "a-01", "a-+1", "a", "a-0-0", "b-1", "b-1-0", "journal",
    ];
    let theirs = Vec::from_iter(names.into_iter().filter(|name| deleted.contains(name)));
    assert_eq!(theirs, ["a-0", "a-1", "b-1-0"]);
}
