//! Removes the logs that the metadata says this node must, and tells it when they are gone.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Image, Record, Removal};
use doppel_runtime::{Gone, Network, TokioNetwork};
use doppel_storage::StorageError;
use tokio::sync::Mutex;

use super::controller::Controller;

/// After a full disk, or a quorum that did not answer.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

type Key = (Arc<str>, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// It must not be repeated: a record that seemed lost may let the shards open the log any moment.
    Removed,
    /// There is no telling what is left, so only a restart tries again.
    Failed,
}

/// What this process has done of the removals that the metadata still has. Locked until it has been told.
#[derive(Default)]
pub(super) struct Removals(Mutex<HashMap<Key, Outcome>>);

fn key(removal: &Removal) -> Key {
    (removal.name.clone(), removal.version)
}

impl Controller {
    /// Runs until the controller is closed.
    pub(super) async fn keep_removing(self: Rc<Self>) {
        loop {
            let known = self.removals.0.lock().await;
            let is_due = |it: &Arc<Removal>| known.get(&key(it)) != Some(&Outcome::Failed);
            let has_work = self.image().removals_of(self.node.id()).any(is_due);
            drop(known);
            if !has_work {
                self.next_image().await;
                continue;
            }
            match self.remove_logs().await {
                Ok(true) => {}
                Ok(false) => TokioNetwork::sleep(RETRY_INTERVAL).await,
                Err(Gone) => return,
            }
        }
    }

    /// Publishes the changes so far, and makes one attempt at the removals in them. Says whether nothing
    /// is left to try again.
    pub(super) async fn remove_logs(&self) -> Result<bool, Gone> {
        let mut known = self.removals.0.lock().await;
        self.publish_changes().await?;
        let no_moves = self.removing.lock().await;
        let image = self.image_of_shards().await?;
        let all = Vec::from_iter(image.removals_of(self.node.id()).cloned());
        *known = HashMap::from_iter(all.iter().filter_map(|it| known.remove_entry(&key(it))));
        let due = Vec::from_iter(all.into_iter().filter(|it| !known.contains_key(&key(it))));
        let mut is_done = true;
        if let [first, others @ ..] = &due[..] {
            let outcome = match self.node.remove_logs(&image, &due).await? {
                Ok(()) => Some(Outcome::Removed),
                Err(StorageError::Full { .. }) => None,
                Err(error) => {
                    tracing::error!(
                        "the old logs of topic '{}' and {} more cannot be removed, so their names stay \
                         taken on this node until it restarts: {error}",
                        first.name,
                        others.len()
                    );
                    Some(Outcome::Failed)
                }
            };
            is_done = outcome.is_some();
            known.extend(due.iter().filter_map(|it| Some((key(it), outcome?))));
        }
        drop(no_moves);

        let removed = known.iter().filter(|it| *it.1 == Outcome::Removed);
        let removed = Vec::from_iter(removed.map(|it| it.0.clone()));
        if !removed.is_empty() {
            let node = self.node.id();
            // A lone node runs on a full disk without registering again.
            let sole = image.member(node).filter(|_| image.is_lone());
            let epoch = sole.map(|it| it.epoch).or(self.node.epoch.get().copied());
            let record = Record::LogsRemoved {
                node,
                epoch: epoch.unwrap_or_default(),
                removed,
            };
            let stored = self.store(vec![record]).await;
            is_done &= stored.is_ok_and(|outcomes| outcomes[0].is_ok());
            self.publish_changes().await?;
        }
        Ok(is_done)
    }

    /// The shards have closed every log that this says to remove.
    async fn image_of_shards(&self) -> Result<Image, Gone> {
        let _no_deltas = self.between_deltas().await?;
        self.node.shards[0].call(async |shard| shard.image()).await
    }
}
