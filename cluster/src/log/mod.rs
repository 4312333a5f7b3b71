//! The metadata log: Raft over two files, `log` and `snapshot`. It runs on the control core.
//!
//! The snapshot holds the image up to some entry, and the log holds the vote and the entries after
//! it. The log loses entries only once a snapshot that covers them is durable.

mod error;
mod log_file;
mod log_store;
mod raft_types;
mod snapshot_file;
mod state_machine;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use doppel_runtime::limits::PROPOSAL_BYTES;
use doppel_runtime::{Disk, NodeId};
use openraft::{Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::Mutex;

pub use self::error::LogError;
use self::log_store::LogStore;
use self::raft_types::{NoPeers, Types};
use self::state_machine::StateMachine;
use crate::{Applied, Delta, Image, Record, Refusal};

/// The log's size at which a snapshot replaces it, unless the last snapshot was larger still.
const SNAPSHOT_AFTER_BYTES: u64 = 4 * 1024 * 1024;
/// A lone voter needs no timers, but openraft's tick task wakes at this pace even when it is off.
const HEARTBEAT_MS: u64 = 3_600_000;

pub struct MetadataLog {
    raft: Raft<Types>,
    store: LogStore,
    machine: StateMachine,
    snapshot_after_bytes: u64,
    /// One proposal at a time: openraft's queue has no limit, and it syncs each entry alone anyway.
    turn: Mutex<()>,
}

impl MetadataLog {
    /// Opens or creates the log in `folder`, whose parent must exist. On return this node leads,
    /// and the image holds everything that was stored.
    pub async fn open(disk: Rc<dyn Disk>, folder: &Path, node: NodeId) -> Result<Self, LogError> {
        let made = async {
            disk.create_folder(folder).await?;
            let parent = folder
                .parent()
                .filter(|parent| !parent.as_os_str().is_empty());
            disk.sync_folder(parent.unwrap_or(Path::new("."))).await
        };
        made.await.map_err(LogError::io(folder))?;
        let machine = StateMachine::open(disk.clone(), folder.join("snapshot")).await?;
        let store = LogStore::open(disk, folder.join("log")).await?;
        if !store.continues(machine.last_applied()) {
            let problem = "its log and its snapshot do not fit together, or one is missing";
            return Err(LogError::damaged(folder, problem));
        }

        let config = Config {
            cluster_name: "doppel".to_owned(),
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: 2 * HEARTBEAT_MS,
            election_timeout_max: 3 * HEARTBEAT_MS,
            enable_tick: false,
            // Entries differ too much in size for a count to bound them. See `propose`.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let voter = u64::try_from(node.0).expect("node.id is not negative");
        let raft = Raft::new(
            voter,
            Arc::new(config),
            NoPeers,
            store.clone(),
            machine.clone(),
        )
        .await;
        let log = Self {
            raft: raft.map_err(LogError::stopped)?,
            store,
            machine,
            snapshot_after_bytes: SNAPSHOT_AFTER_BYTES,
            turn: Mutex::new(()),
        };
        match log.lead(voter, folder).await {
            Ok(()) => Ok(log),
            Err(error) => {
                log.shutdown().await;
                Err(error)
            }
        }
    }

    /// Stores the records as one entry, applies them in order, and answers once they are synced.
    /// A refused record does not hold back those after it. A proposal whose future is dropped may
    /// still apply.
    pub async fn propose(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, LogError> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let _turn = self.turn.lock().await;
        let bytes = serde_json::to_vec(&records)
            .expect("records serialize")
            .len();
        if bytes > PROPOSAL_BYTES {
            return Err(LogError::TooLarge { bytes });
        }
        // Raft cannot go on after a failed write, so a full disk must show before Raft is asked.
        self.store.reserve(bytes).await?;
        let written = self.raft.client_write(Arc::new(records)).await;
        let results = written.map_err(LogError::stopped)?.data;
        // Waiting for as many bytes as a snapshot takes keeps the cost of snapshots proportional.
        if self.store.file_bytes().await
            > self.snapshot_after_bytes.max(self.machine.snapshot_bytes())
        {
            // These records are durable whatever happens now. The next proposal meets any failure.
            _ = self.raft.trigger().snapshot().await;
        }
        Ok(results)
    }

    /// The image with every answered proposal in it.
    pub fn image(&self) -> Image {
        self.machine.image()
    }

    /// All changes since the last call. The first call covers everything that was stored.
    pub fn take_delta(&self) -> Option<Delta> {
        self.machine.take_delta()
    }

    /// Returns once nothing more will be written. Later proposals fail.
    pub async fn shutdown(&self) {
        let _turn = self.turn.lock().await;
        // With Tokio this cannot fail. An earlier failure of Raft's has been logged already.
        _ = self.raft.shutdown().await;
        self.machine.close().await;
        self.store.close().await;
    }

    async fn lead(&self, voter: u64, folder: &Path) -> Result<(), LogError> {
        let state = self.raft.with_raft_state(|state| {
            let voters: Vec<u64> = state.membership_state.effective().voter_ids().collect();
            (voters, state.server_state)
        });
        let (voters, role) = state.await.map_err(LogError::stopped)?;
        if voters.is_empty() {
            self.raft
                .initialize(BTreeSet::from([voter]))
                .await
                .map_err(LogError::stopped)?;
        } else if voters != [voter] {
            return Err(LogError::OtherVoters {
                folder: folder.to_owned(),
                voters,
                node: voter,
            });
        } else if role != ServerState::Leader {
            // The first start ended before its election did. A leader resumes without one.
            self.raft
                .trigger()
                .elect()
                .await
                .map_err(LogError::stopped)?;
        }

        let mut metrics = self.raft.metrics();
        let settled = metrics.wait_for(|now| {
            let caught_up = now.last_applied.is_some_and(|applied| {
                applied.leader_id.term == now.current_term
                    && Some(applied.index) == now.last_log_index
            });
            now.running_state.is_err() || (now.state == ServerState::Leader && caught_up)
        });
        let running = settled
            .await
            .map_err(LogError::stopped)?
            .running_state
            .clone();
        running.map_err(LogError::stopped)
    }
}
