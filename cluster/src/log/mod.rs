//! The metadata log: Raft over two files, `log` and `snapshot`. It runs on the control core.
//!
//! The snapshot holds the image up to some entry, and the log holds the vote and the entries after
//! it. The log loses entries only once a snapshot that covers them is durable. `quorum` has all that
//! only a cluster needs.

mod description;
mod error;
mod files;
mod log_file;
mod log_store;
mod proposal;
mod quorum;
mod raft_types;
mod snapshot_file;
mod state_machine;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::future::pending;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use doppel_net::admin::{AdminError, Voters};
use doppel_net::peer::CallError;
use doppel_runtime::limits::PROPOSAL_BYTES;
use doppel_runtime::{Disk, NodeId};
use openraft::ServerState;
use tokio::sync::Mutex;

pub use self::description::{QuorumDescription, QuorumMember};
pub use self::error::LogError;
use self::files::Files;
use self::proposal::Proposal;
pub use self::quorum::{CallServer, EarlyServer, Joining};
use self::quorum::{Quorum, Route};
use self::raft_types::{Outcomes, Raft, node_of};
use crate::{Delta, Image, Record};

/// Clones share one log.
#[derive(Clone)]
pub struct MetadataLog {
    raft: Raft,
    files: Files,
    /// `None` on a node that runs alone.
    quorum: Option<Rc<Quorum>>,
    snapshot_after_bytes: u64,
    /// One proposal at a time: openraft's queue has no limit, and it syncs each entry alone anyway.
    turn: Rc<Mutex<()>>,
}

impl MetadataLog {
    /// Opens or creates the log of a node that runs alone in `folder`, whose parent must exist. On return
    /// this node leads, and the image holds everything that was stored. A cluster's node has [`Joining`].
    pub async fn open(
        disk: Rc<dyn Disk>,
        folder: &Path,
        node: NodeId,
        snapshot_after_bytes: u64,
    ) -> Result<Self, LogError> {
        let files = Files::open(disk, folder, node).await?;
        let roster = files.roster();
        let is_its_own = roster.nodes().map(|(&id, _)| id).eq([files.id]);
        if !is_its_own && !files.store.is_blank() {
            let folder = files.folder;
            let voters = description::voters_setting(&roster);
            return Err(LogError::Clustered { folder, voters });
        }
        let log = Self {
            raft: files.start_raft(None, Duration::from_secs(1)).await?,
            files,
            quorum: None,
            snapshot_after_bytes,
            turn: Rc::default(),
        };
        match log.lead_alone().await {
            Ok(()) => Ok(log),
            Err(error) => {
                log.shutdown().await;
                Err(error)
            }
        }
    }

    /// Stores the records as one entry, applies them in order, and answers once a majority of the voters
    /// has synced them and this node's image has them. A refused record does not hold back those after
    /// it. A proposal whose future is dropped may still apply.
    pub async fn propose(&self, records: Vec<Record>) -> Result<Outcomes, LogError> {
        self.propose_by(Route::ToLeader, records).await
    }

    /// Like [`Self::propose`], but the records apply only if this node's present leadership stores them.
    pub async fn propose_as_leader(&self, records: Vec<Record>) -> Result<Outcomes, LogError> {
        self.propose_by(Route::Here, records).await
    }

    async fn propose_by(&self, route: Route, records: Vec<Record>) -> Result<Outcomes, LogError> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let bytes = serde_json::to_vec(&records)
            .expect("records serialize")
            .len();
        if bytes > PROPOSAL_BYTES {
            return Err(LogError::TooLarge { bytes });
        }
        let records = Arc::new(records);
        if let Some(quorum) = &self.quorum {
            return quorum.propose(route, records, bytes).await;
        }
        let _turn = self.turn.lock().await;
        // Raft cannot go on after a failed write, so a full disk must show before Raft is asked.
        self.files.store.reserve(bytes).await?;
        let ticket = None;
        let written = self.raft.client_write(Proposal { records, ticket }).await;
        let outcomes = written.map_err(LogError::stopped)?.data;
        (self
            .files
            .snapshot_if_due(&self.raft, self.snapshot_after_bytes))
        .await;
        Ok(outcomes)
    }

    /// The image with every answered proposal in it.
    pub fn image(&self) -> Image {
        self.files.machine.image()
    }

    /// Ends once the image is newer than it is now.
    pub fn next_image(&self) -> impl Future<Output = ()> {
        self.files.machine.next_image()
    }

    /// All changes since the last call. The first call covers everything that was stored.
    pub fn take_delta(&self) -> Option<Delta> {
        self.files.machine.take_delta()
    }

    /// Reads both files again, which are otherwise read only at the next start, and writes those that are
    /// damaged from memory. Gives their count.
    pub async fn scrub(&self) -> Result<usize, LogError> {
        let snapshot = self.files.machine.scrub().await?;
        Ok(usize::from(snapshot) + usize::from(self.files.store.scrub().await?))
    }

    /// Names this copy of the log. It changes only if the copy is lost.
    pub fn storage_id(&self) -> String {
        format!("{:016x}", self.files.id)
    }

    /// The node that leads, as far as this one knows. It is this one only while [`Self::leads`].
    pub fn leader(&self) -> Option<NodeId> {
        let own = node_of(self.files.id);
        let Some(quorum) = &self.quorum else {
            return Some(own);
        };
        let leader = node_of(quorum.leader()?.leader_id.node_id);
        (leader != own || self.leads().is_some()).then_some(leader)
    }

    /// The term, while this node leads, has heard from a majority lately, and has applied all that earlier
    /// leaders committed.
    pub fn leads(&self) -> Option<u64> {
        match &self.quorum {
            Some(quorum) => quorum.leads().map(|leader| leader.term),
            None => Some(self.raft.metrics().borrow().current_term),
        }
    }

    /// Ends once [`Self::leader`] or [`Self::leads`] is other than it is now.
    pub fn next_leader(&self) -> impl Future<Output = ()> {
        let now = || (self.leader(), self.leads());
        let before = now();
        async move {
            match &self.quorum {
                Some(quorum) => quorum.changed.until(|| now() != before).await,
                None => pending().await,
            }
        }
    }

    pub fn voters(&self) -> Vec<NodeId> {
        description::voters(self.raft.metrics().borrow().membership_config.membership())
    }

    /// As the leader sees it, or without one as this node does.
    pub async fn describe(&self) -> QuorumDescription {
        match &self.quorum {
            Some(quorum) => quorum.describe().await,
            None => QuorumDescription::of(&self.raft.metrics().borrow(), true, |_| (None, None)),
        }
    }

    pub async fn set_voter(&self, node: NodeId, is_voter: bool) -> Result<Voters, AdminError> {
        match &self.quorum {
            Some(quorum) => quorum.set_voter(node, is_voter).await,
            None => quorum::set_voter_alone(node_of(self.files.id), node, is_voter),
        }
    }

    /// Takes bytes to what another node has given to [`Self::serve_calls`].
    pub async fn ask(&self, to: NodeId, body: &[u8]) -> Result<Bytes, CallError> {
        self.peers()?.ask(to, body).await
    }

    pub fn serve_calls(&self, server: CallServer) {
        self.quorum
            .iter()
            .for_each(|it| it.serve_calls(server.clone()));
    }

    /// Like [`Self::ask`], for small calls that are answered at once, on a connection of their own.
    pub async fn ask_early(&self, to: NodeId, body: &[u8]) -> Result<Bytes, CallError> {
        self.peers()?.ask_early(to, body).await
    }

    pub fn serve_early(&self, server: EarlyServer) {
        self.quorum
            .iter()
            .for_each(|it| it.serve_early(server.clone()));
    }

    fn peers(&self) -> Result<&Quorum, CallError> {
        let alone = || CallError::Unreached("this node runs alone".to_owned());
        self.quorum.as_deref().ok_or_else(alone)
    }

    /// Waits until the log can take no more, which must end the node.
    pub async fn failure(&self) -> LogError {
        let broken = async {
            let mut metrics = self.raft.metrics();
            let ended = metrics.wait_for(|now| now.running_state.is_err()).await;
            match ended.ok().and_then(|now| now.running_state.clone().err()) {
                Some(cause) => LogError::stopped(cause),
                None => LogError::stopped("it was shut down"),
            }
        };
        match &self.quorum {
            None => broken.await,
            Some(quorum) => tokio::select! {
                error = broken => error,
                error = quorum.expulsion() => error,
            },
        }
    }

    /// Lets another voter lead, and returns once nothing more will be written. Later proposals fail.
    pub async fn shutdown(&self) {
        if let Some(quorum) = &self.quorum {
            quorum.close().await;
        }
        let _turn = self.turn.lock().await;
        self.files.store.set_waits_for_space(false);
        // With Tokio this cannot fail, and `failure` has told of any earlier end.
        _ = self.raft.shutdown().await;
        self.files.machine.close().await;
        self.files.store.close().await;
    }

    async fn lead_alone(&self) -> Result<(), LogError> {
        let role = self.raft.with_raft_state(|state| state.server_state).await;
        let role = role.map_err(LogError::stopped)?;
        if self.files.store.is_blank() {
            self.raft
                .initialize(BTreeSet::from([self.files.id]))
                .await
                .map_err(LogError::stopped)?;
        } else if role != ServerState::Leader {
            // The last run ended before its election did. A leader resumes without one.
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
