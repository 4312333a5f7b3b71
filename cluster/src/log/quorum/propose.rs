//! Takes a proposal to the leader, and learns its fate.

use std::cell::Cell;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use doppel_net::peer::CallError;
use doppel_net::printable;
use doppel_runtime::limits::PROPOSAL_BYTES;
use tokio::time::{sleep, timeout};

use super::messages::{Request, Submitted, encode};
use super::peers::{Lane, exchange};
use super::{Phase, Quorum, is_majority};
use crate::Record;
use crate::log::LogError;
use crate::log::proposal::{Proposal, Ticket};
use crate::log::raft_types::{LeaderId, Outcomes, node_of};
use crate::log::state_machine::Fate;

/// The pause before a request goes to the leader again.
pub(super) const RETRY: Duration = Duration::from_millis(20);
/// A large proposal gets a second more for each this many bytes.
const BYTES_A_SECOND: usize = 1 << 20;
/// What a ticket adds to the records.
const TICKET_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::log) enum Route {
    ToLeader,
    Here,
}

/// How far a proposal has come.
#[derive(Clone, Copy)]
enum Progress {
    Nowhere,
    Sent,
    Committed,
}

impl Quorum {
    pub(in crate::log) async fn propose(
        &self,
        route: Route,
        records: Arc<Vec<Record>>,
        bytes: usize,
    ) -> Result<Outcomes, LogError> {
        let progress = Cell::new(Progress::Nowhere);
        let attempts = async {
            if route == Route::Here {
                let own = self.leads().ok_or(LogError::NotLeader)?;
                let outcome = self.attempt(own, &records, bytes, &progress).await;
                return outcome.unwrap_or(Err(LogError::NotLeader));
            }
            loop {
                let leader = self.changed.until_some(|| self.leader()).await.leader_id;
                if let Some(outcome) = self.attempt(leader, &records, bytes, &progress).await {
                    return outcome;
                }
                progress.set(Progress::Nowhere);
                sleep(RETRY).await;
            }
        };
        let is_over =
            || self.phase.get() == Phase::Closed || self.metrics.borrow().running_state.is_err();
        let waited =
            self.settings.patience() + Duration::from_secs((bytes / BYTES_A_SECOND) as u64);
        let outcome = tokio::select! {
            biased;
            () = self.changed.until(is_over) => {
                let cause = self.metrics.borrow().running_state.clone().err();
                return Err(cause.map_or(LogError::stopped("it was shut down"), LogError::stopped));
            }
            outcome = timeout(waited, attempts) => outcome,
        };
        outcome.unwrap_or_else(|_| {
            let voters = self.named_voters();
            Err(match progress.get() {
                Progress::Nowhere => LogError::NoQuorum { waited, voters },
                Progress::Sent => LogError::Unknown { waited, voters },
                Progress::Committed => LogError::Behind { waited },
            })
        })
    }

    /// `None` means that this attempt has not applied, and never will.
    async fn attempt(
        &self,
        leader: LeaderId,
        records: &Arc<Vec<Record>>,
        bytes: usize,
        progress: &Cell<Progress>,
    ) -> Option<Result<Outcomes, LogError>> {
        let ticket = Ticket {
            number: uuid::Uuid::new_v4().as_u128() as u64,
            leader,
        };
        let watch = self.files.machine.watch(ticket);
        let proposal = Proposal {
            records: records.clone(),
            ticket: Some(ticket),
        };
        let by_answer = async {
            match self.send(leader, proposal, bytes, progress).await {
                Submitted::Committed { index, outcomes } if outcomes.len() == records.len() => {
                    progress.set(Progress::Committed);
                    let applied = || self.files.machine.last_applied().map(|id| id.index);
                    self.changed.until(|| applied() >= Some(index)).await;
                    Some(Ok(outcomes))
                }
                Submitted::NotLeader => None,
                Submitted::Declined(cause) => Some(Err(LogError::Declined {
                    node: node_of(leader.node_id),
                    cause: printable(&cause).into_owned(),
                })),
                _ => pending().await,
            }
        };
        let by_log = self.changed.until_some(|| match watch.fate() {
            Fate::Applied(outcomes) => Some(Some(Ok(outcomes))),
            Fate::Dropped => Some(None),
            Fate::Open | Fate::Hidden => None,
        });
        tokio::select! {
            outcome = by_answer => outcome,
            outcome = by_log => outcome,
        }
    }

    async fn send(
        &self,
        leader: LeaderId,
        proposal: Proposal,
        bytes: usize,
        progress: &Cell<Progress>,
    ) -> Submitted {
        let (membership, id) = (self.membership(), leader.node_id);
        if id == self.id {
            progress.set(Progress::Sent);
            return self.submit(proposal, bytes).await;
        }
        let seat = membership.membership().get_node(&id);
        let Ok(link) = self.peers.connect(id, seat, Lane::Calls).await else {
            return Submitted::NotLeader;
        };
        progress.set(Progress::Sent);
        match exchange(&link, &Request::Propose, &encode(&proposal, &[])).await {
            Ok(answer) => answer,
            Err(CallError::Unreached(cause)) if link.is_connected() => Submitted::Declined(cause),
            Err(CallError::Unreached(_)) => Submitted::NotLeader,
            Err(CallError::Unanswered(_)) => Submitted::InDoubt,
        }
    }

    /// The leader's part.
    pub(super) async fn submit(&self, proposal: Proposal, bytes: usize) -> Submitted {
        if bytes > PROPOSAL_BYTES + TICKET_BYTES {
            return Submitted::Declined(LogError::TooLarge { bytes }.to_string());
        }
        let leader = proposal.ticket.map(|ticket| ticket.leader);
        let prepared = async {
            let turn = self.proposing.lock().await;
            (turn, self.files.store.reserve(bytes).await)
        };
        let Some((_turn, reserved)) = self.while_in_office(prepared).await else {
            return Submitted::NotLeader;
        };
        // An entry that cannot be committed now would leave its proposer in doubt.
        let has_majority = is_majority(self.membership().membership(), |id| {
            self.peers.is_connected(id)
        });
        if self.office().map(|vote| vote.leader_id) != leader || leader.is_none() || !has_majority {
            return Submitted::NotLeader;
        }
        if let Err(error) = reserved {
            if !self.hand_over(bytes).await {
                return Submitted::Declined(error.to_string());
            }
            tracing::warn!("this node has handed the metadata log to another leader: {error}");
            return Submitted::NotLeader;
        }
        match self.while_in_office(self.raft.client_write(proposal)).await {
            Some(Ok(written)) if Some(written.log_id.leader_id) == leader => Submitted::Committed {
                index: written.log_id.index,
                outcomes: written.data,
            },
            _ => Submitted::InDoubt,
        }
    }
}
