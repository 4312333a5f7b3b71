//! A node's copy of the log, before and under Raft.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::{Disk, NodeId};
use openraft::{Config, SnapshotPolicy};

use super::LogError;
use super::log_store::LogStore;
use super::quorum::{Network, Peers};
use super::raft_types::{Raft, RaftId, Roster, node_of, raft_id};
use super::state_machine::StateMachine;

/// openraft's own timers are off, but its tick task wakes at this pace, and it gives up an append after
/// this long.
const NEVER_MS: u64 = 3_600_000;

#[derive(Clone)]
pub(super) struct Files {
    pub folder: PathBuf,
    pub id: RaftId,
    pub store: LogStore,
    pub machine: StateMachine,
}

impl Files {
    /// Opens or creates them in `folder`, whose parent must exist.
    pub(super) async fn open(
        disk: Rc<dyn Disk>,
        folder: &Path,
        node: NodeId,
    ) -> Result<Self, LogError> {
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
        store.skip_to(machine.last_applied()).await?;
        let files = Self {
            folder: folder.to_owned(),
            id: raft_id(node, store.incarnation().await?),
            store,
            machine,
        };
        let members = Vec::from_iter(files.roster().nodes().map(|(&id, _)| id));
        match members[..] {
            [owner] if owner != files.id && owner >> 32 == files.id >> 32 => {
                Err(LogError::OtherNode {
                    folder: files.folder,
                    owner: node_of(owner),
                    node,
                })
            }
            _ => Ok(files),
        }
    }

    /// The newest that is stored, committed or not.
    pub(super) fn roster(&self) -> Roster {
        (self.store.newest_roster())
            .unwrap_or_else(|| self.machine.membership().membership().clone())
    }

    /// A request for a vote is given up after `vote_timeout`.
    pub(super) async fn start_raft(
        &self,
        peers: Option<Rc<Peers>>,
        vote_timeout: Duration,
    ) -> Result<Raft, LogError> {
        let vote_ms = vote_timeout.as_millis() as u64;
        let config = Config {
            cluster_name: "doppel".to_owned(),
            heartbeat_interval: NEVER_MS,
            election_timeout_min: vote_ms,
            election_timeout_max: vote_ms + 1,
            enable_tick: false,
            // Entries differ too much in size for a count to bound them. See `snapshot_if_due`.
            snapshot_policy: SnapshotPolicy::Never,
            // A node that is only a moment behind should not need the snapshot.
            max_in_snapshot_log_to_keep: if peers.is_some() { 8 } else { 0 },
            ..Config::default()
        };
        let (store, machine) = (self.store.clone(), self.machine.clone());
        let raft = Raft::new(self.id, Arc::new(config), Network(peers), store, machine);
        raft.await.map_err(LogError::stopped)
    }

    /// Waiting for as many bytes as a snapshot takes keeps the cost of snapshots proportional.
    pub(super) async fn snapshot_if_due(&self, raft: &Raft, after_bytes: u64) {
        if (self.store).take_growth(after_bytes.max(self.machine.snapshot_bytes())) {
            // What is stored is durable whatever happens now. The next proposal meets any failure.
            _ = raft.trigger().snapshot().await;
        }
    }
}
