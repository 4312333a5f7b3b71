//! Serves the peer port, from before Raft runs.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use doppel_net::peer::{CallError, Service};
use doppel_net::printable;
use doppel_security::Principal;
use doppel_security::scram::{Credential, Hash};
use serde::Serialize;

use super::Quorum;
use super::messages::{Addressee, Request, Status, decode, encode};
use crate::PeerSecurity;
use crate::log::files::Files;
use crate::log::raft_types::node_of;

pub(super) struct Door {
    /// What it says until there is a quorum to ask.
    pub first_status: Status,
    pub security: PeerSecurity,
    pub files: Files,
    pub quorum: RefCell<Option<Rc<Quorum>>>,
}

impl Service for Door {
    /// Whether the caller knows this node's cluster and incarnation.
    type Caller = bool;

    fn scram_credential(&self, user: &str, hash: Hash) -> Option<Credential> {
        self.files.machine.image().user(user)?.get(&hash).cloned()
    }

    fn authorize(&self, principal: &Principal) -> Result<(), String> {
        self.security.admit(principal)
    }

    fn admit(&self, greeting: &[u8]) -> Result<bool, String> {
        let (addressee, _) = decode(&Bytes::copy_from_slice(greeting))?;
        let Some(Addressee { cluster, id }) = addressee else {
            return Ok(false);
        };
        let node = node_of(self.first_status.id);
        match &*self.quorum.borrow() {
            None => Err(format!("node {node} is starting")),
            Some(quorum) if quorum.peers.cluster != cluster => Err(format!(
                "it belongs to cluster {}",
                printable(&quorum.peers.cluster)
            )),
            Some(_) if node_of(id) != node => Err(format!("it is node {node}")),
            Some(quorum) if quorum.id != id => Err(format!("node {node} has other data now")),
            Some(_) => Ok(true),
        }
    }

    async fn answer(&self, is_member: bool, body: Bytes) -> Result<Vec<u8>, CallError> {
        let (request, rest) = decode(&body).map_err(CallError::Unreached)?;
        let quorum = self.quorum.borrow().clone();
        match (quorum, request) {
            (None, Request::Status) => json(&self.first_status),
            (Some(quorum), Request::Status) => json(&quorum.status()),
            (Some(quorum), request) if is_member => quorum.answer(request, rest).await,
            _ => Err(CallError::Unreached("the greeting named no cluster".into())),
        }
    }
}

impl Quorum {
    async fn answer(&self, request: Request, rest: Bytes) -> Result<Vec<u8>, CallError> {
        let refused = CallError::Unreached;
        let starting = || refused("it is starting, or shutting down".to_owned());
        match request {
            Request::Status => json(&self.status()),
            Request::Append {
                vote,
                previous,
                committed,
            } => json(
                &self
                    .append(vote, (previous, committed), rest)
                    .await
                    .map_err(refused)?,
            ),
            Request::Snapshot {
                vote,
                position,
                is_last,
            } => json(
                &self
                    .take_snapshot(vote, (position, is_last), rest)
                    .await
                    .map_err(refused)?,
            ),
            Request::Vote {
                request,
                is_invited,
            } => json(&self.cast_vote(request, is_invited).await.map_err(refused)?),
            Request::TakeOver { vote, room } => json(&self.take_over(vote, room).await),
            Request::Propose => {
                let (proposal, _) = decode(&rest).map_err(refused)?;
                json(&self.submit(proposal, rest.len()).await)
            }
            Request::Join(applicant) => json(&self.admit(applicant).await),
            Request::SetVoter { node, is_voter } => json(&self.change_voter(node, is_voter).await),
            Request::Describe => json(&self.office().map(|_| self.description())),
            Request::Call => {
                let server = self.call_server.borrow().clone();
                server.ok_or_else(starting)?(rest).await
            }
            Request::Early => {
                let server = self.early_server.borrow().clone();
                Ok(server.ok_or_else(starting)?(&rest))
            }
        }
    }

    pub(super) fn status(&self) -> Status {
        let membership = self.membership();
        Status {
            id: self.id,
            process: self.process,
            cluster: Some(self.peers.cluster.clone()),
            is_open: true,
            listed: self.settings.voters.keys().copied().collect(),
            last_log: self.files.store.last_id(),
            leader: self.leader(),
            seats: membership
                .nodes()
                .map(|(&id, it)| (id, it.clone()))
                .collect(),
        }
    }
}

fn json(answer: &impl Serialize) -> Result<Vec<u8>, CallError> {
    Ok(encode(answer, &[]))
}
