//! What the metadata log needs in a cluster.
//!
//! openraft replicates, and counts votes. Its timers are off: `election` decides when to campaign or
//! resign, and `receive` when a vote may be given.

mod checks;
mod describe;
mod discovery;
mod door;
mod election;
mod members;
mod messages;
mod network;
mod peers;
mod propose;
mod receive;
mod roster;
mod start;
mod survey;
#[cfg(test)]
mod tests;
mod voters;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_net::peer::CallError;
use doppel_runtime::{NodeId, Signal};
use futures::future::LocalBoxFuture;
use openraft::{RaftMetrics, ServerState};
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::messages::{Request, encode};
pub(super) use self::network::Network;
pub(super) use self::peers::Peers;
use self::peers::{Lane, exchange};
pub(super) use self::propose::Route;
pub use self::start::Joining;
pub(super) use self::voters::set_voter_alone;
use super::LogError;
use super::files::Files;
use super::raft_types::{LeaderId, Membership, Raft, RaftId, Roster, Seat, Vote, node_of};
use crate::QuorumSettings;

pub type CallServer = Rc<dyn Fn(Bytes) -> LocalBoxFuture<'static, Result<Vec<u8>, CallError>>>;
pub type EarlyServer = Rc<dyn Fn(&[u8]) -> Vec<u8>>;

pub(super) struct Quorum {
    id: RaftId,
    /// Tells this process from another that claims to be the same node.
    process: u64,
    raft: Raft,
    metrics: watch::Receiver<RaftMetrics<RaftId, Seat>>,
    files: Files,
    peers: Rc<Peers>,
    settings: QuorumSettings,
    /// Raised when Raft's state changes, and once in each heartbeat interval.
    pub(super) changed: Signal,
    /// The other node that leads, and when that was last seen to be so.
    heard: Cell<Option<(Vote, Instant)>>,
    /// When this node, as the leader, last found its own Raft and a majority alive.
    confirmed: Cell<Instant>,
    /// An election that this node has begun or voted in has time until then.
    waits_until: Cell<Instant>,
    /// On the leader: when each member last had the whole log, in milliseconds since 1970.
    caught_up_ms: RefCell<BTreeMap<RaftId, i64>>,
    /// One proposal at a time: openraft's queue has no limit, and it syncs each entry alone anyway.
    proposing: Mutex<()>,
    /// Held through a change of the members, which takes several entries.
    seating: Mutex<()>,
    /// Held from checking a message against Raft's state until Raft has taken it.
    receiving: Mutex<receive::Incoming>,
    phase: Cell<Phase>,
    /// Why this node cannot be a member.
    expulsion: RefCell<Option<String>>,
    call_server: RefCell<Option<CallServer>>,
    early_server: RefCell<Option<EarlyServer>>,
    tasks: RefCell<JoinSet<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Joining,
    Joined,
    /// It seeks no office any more.
    Leaving,
    Closed,
}

impl Quorum {
    /// The leader's vote, which may be this node's own.
    pub(super) fn leader(&self) -> Option<Vote> {
        self.office().or_else(|| {
            let (leader, at) = self.heard.get()?;
            (at.elapsed() < self.settings.fetch_timeout && leader >= self.vote()).then_some(leader)
        })
    }

    /// Whether this node is in office, and has applied all that its predecessors committed.
    pub(super) fn leads(&self) -> Option<LeaderId> {
        let own = self.office()?.leader_id;
        (self.files.machine.last_applied()?.leader_id == own).then_some(own)
    }

    /// This node's vote, if it has been elected and may still believe that it leads.
    fn office(&self) -> Option<Vote> {
        let is_sure = self.confirmed.get().elapsed() < self.resigns_after()
            || is_majority(self.membership().membership(), |id| id == self.id);
        self.mandate().filter(|_| is_sure)
    }

    /// This node's vote, if Raft takes it for the leader.
    fn mandate(&self) -> Option<Vote> {
        let now = self.metrics.borrow();
        let is_own = now.vote.committed && now.vote.leader_id.node_id == self.id;
        (is_own && now.state == ServerState::Leader && self.phase.get() != Phase::Closed)
            .then_some(now.vote)
    }

    fn resigns_after(&self) -> Duration {
        self.settings.fetch_timeout * 3 / 2
    }

    fn vote(&self) -> Vote {
        self.files.store.vote().unwrap_or_default()
    }

    fn membership(&self) -> Arc<Membership> {
        self.metrics.borrow().membership_config.clone()
    }

    fn hear(&self, leader: Vote) {
        let before = self.leader();
        self.heard.set(Some((leader, Instant::now())));
        self.waits_until.set(Instant::now());
        if before != Some(leader) {
            self.changed.raise();
        }
    }

    /// The output of `work`, unless this node's leadership ends first.
    async fn while_in_office<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let office = self.office()?;
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.changed.until(|| self.office() != Some(office)) => None,
        }
    }

    fn expel(&self, cause: String) {
        self.expulsion.borrow_mut().get_or_insert(cause);
        self.changed.raise();
    }

    pub(super) async fn expulsion(&self) -> LogError {
        LogError::Expelled(
            self.changed
                .until_some(|| self.expulsion.borrow().clone())
                .await,
        )
    }

    pub(super) fn serve_calls(&self, server: CallServer) {
        self.call_server.replace(Some(server));
    }

    pub(super) fn serve_early(&self, server: EarlyServer) {
        self.early_server.replace(Some(server));
    }

    pub(super) async fn ask(&self, to: NodeId, body: &[u8]) -> Result<Bytes, CallError> {
        self.pass(to, Lane::Calls, encode(&Request::Call, body))
            .await
    }

    pub(super) async fn ask_early(&self, to: NodeId, body: &[u8]) -> Result<Bytes, CallError> {
        self.pass(to, Lane::Early, encode(&Request::Early, body))
            .await
    }

    async fn pass(&self, to: NodeId, lane: Lane, call: Vec<u8>) -> Result<Bytes, CallError> {
        let membership = self.membership();
        let stranger = || CallError::Unreached("it is not a member of the cluster".to_owned());
        let id = roster::newest(membership.membership(), to).ok_or_else(stranger)?;
        let seat = membership.membership().get_node(&id);
        self.peers.connect(id, seat, lane).await?.call(call).await
    }

    /// `None` if it cannot be reached, or another leader appears first.
    async fn ask_leader<T: DeserializeOwned>(
        &self,
        leader: RaftId,
        seat: Option<&Seat>,
        request: &Request,
    ) -> Option<T> {
        let membership = self.membership();
        let seat = seat.or(membership.membership().get_node(&leader));
        let asked = async {
            let link = self.peers.connect(leader, seat, Lane::Calls).await.ok()?;
            exchange(&link, request, &[]).await.ok()
        };
        let is_deposed = || {
            self.leader()
                .is_some_and(|it| it.leader_id.node_id != leader)
        };
        tokio::select! {
            answer = asked => answer,
            () = self.changed.until(is_deposed) => None,
        }
    }

    pub(super) async fn close(&self) {
        if self.phase.get() >= Phase::Leaving {
            return;
        }
        self.phase.set(Phase::Leaving);
        let retired = async {
            let _turn = self.proposing.lock().await;
            self.hand_over(0).await
        };
        _ = timeout(self.settings.fetch_timeout, retired).await;
        self.phase.set(Phase::Closed);
        self.changed.raise();
        self.tasks.take().shutdown().await;
        self.call_server.take();
        self.early_server.take();
        self.peers.close();
    }

    /// Passes Raft's changes on, and logs those of the leader.
    async fn observe(self: Rc<Self>) {
        let (mut metrics, mut logged) = (self.metrics.clone(), None);
        loop {
            let changed = timeout(self.settings.heartbeat(), metrics.changed()).await;
            self.changed.raise();
            if matches!(changed, Ok(Err(_))) {
                return;
            }
            let after_bytes = self.settings.snapshot_after_bytes;
            self.files.snapshot_if_due(&self.raft, after_bytes).await;
            let leader = self.leader().map(|vote| vote.leader_id);
            if let Some(new) = leader.filter(|&it| logged.replace(it) != Some(it)) {
                let (node, term) = (node_of(new.node_id), new.term);
                tracing::info!("node {node} leads the metadata log, in epoch {term}");
            }
        }
    }
}

/// During a change of the voters, it takes a majority of the old ones and of the new.
fn is_majority(roster: &Roster, counts: impl Fn(RaftId) -> bool) -> bool {
    let sets = roster.get_joint_config();
    !sets.is_empty()
        && (sets.iter()).all(|set| 2 * set.iter().filter(|&&id| counts(id)).count() > set.len())
}

fn is_voter(roster: &Roster, id: RaftId) -> bool {
    roster.voter_ids().any(|voter| voter == id)
}
