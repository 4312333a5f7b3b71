//! Sends what openraft has to say.

use std::rc::Rc;
use std::time::Duration;

use doppel_net::peer::{CallError, Link};
use doppel_runtime::limits::RAFT_MESSAGE_BYTES;
use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetwork, RaftNetworkFactory, Snapshot};

use super::checks::{check_term, successor};
use super::messages::{Appended, Request};
use super::peers::{Lane, Peers, exchange};
use crate::log::raft_types::{RaftId, Seat, Types, Vote};
use crate::log::snapshot_file::SnapshotFile;

const FIRST_RETRY: Duration = Duration::from_millis(10);

/// A node that runs alone has nobody to reach.
pub(in crate::log) struct Network(pub Option<Rc<Peers>>);

pub(in crate::log) struct Peer {
    peers: Rc<Peers>,
    id: RaftId,
    seat: Seat,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: RaftId, seat: &Seat) -> Peer {
        Peer {
            peers: self.0.clone().expect("a lone node's log names no other"),
            id,
            seat: seat.clone(),
        }
    }
}

impl Peer {
    async fn link(&self) -> Result<Rc<Link>, CallError> {
        (self.peers.connect(self.id, Some(&self.seat), Lane::Raft)).await
    }

    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendEntriesResponse<RaftId>, CallError> {
        // First, so that a member that is down costs no encoding.
        let link = self.link().await?;
        let (mut entries, mut sent) = (Vec::new(), 0);
        while sent < request.entries.len() && entries.len() < RAFT_MESSAGE_BYTES {
            serde_json::to_writer(&mut entries, &request.entries[sent]).expect("it serializes");
            sent += 1;
        }
        let (vote, previous) = (request.vote, request.prev_log_id);
        let head = Request::Append {
            vote,
            previous,
            committed: request.leader_commit,
        };
        Ok(match exchange(&link, &head, &entries).await? {
            Appended::Stored if sent == request.entries.len() => AppendEntriesResponse::Success,
            Appended::Stored => {
                AppendEntriesResponse::PartialSuccess(Some(request.entries[sent - 1].log_id))
            }
            Appended::Conflict if previous.is_some() => AppendEntriesResponse::Conflict,
            Appended::Conflict => return Err(senseless()),
            Appended::HigherVote(other) => {
                AppendEntriesResponse::HigherVote(self.higher(other, vote)?)
            }
        })
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: &SnapshotFile) -> Result<Vote, CallError> {
        let link = self.link().await?;
        let piece = async |position, bytes: &[u8], is_last| {
            let head = Request::Snapshot {
                vote,
                position,
                is_last,
            };
            match exchange(&link, &head, bytes).await? {
                Appended::Stored => Ok(None),
                Appended::Conflict => Err(senseless()),
                Appended::HigherVote(other) => self.higher(other, vote).map(Some),
            }
        };
        // An empty piece first, so that a member with a full disk costs no encoding.
        if let Some(higher) = piece(0, &[], false).await? {
            return Ok(higher);
        }
        let file = snapshot.encode();
        for (number, bytes) in file.chunks(RAFT_MESSAGE_BYTES).enumerate() {
            let position = number * RAFT_MESSAGE_BYTES;
            let is_last = position + bytes.len() == file.len();
            if let Some(higher) = piece(position, bytes, is_last).await? {
                return Ok(higher);
            }
        }
        Ok(vote)
    }

    /// Raft would take a vote for this node, which it never cast, for an election that it has won.
    fn higher(&self, other: Vote, own: Vote) -> Result<Vote, CallError> {
        check_term(other).map_err(CallError::Unanswered)?;
        match other.leader_id.node_id == self.peers.own {
            _ if other <= own => Err(senseless()),
            true => Ok(successor(other, self.peers.own)),
            false => Ok(other),
        }
    }

    fn noted<T>(&self, result: Result<T, CallError>) -> Result<T, Unreachable> {
        self.peers.note(self.id, result.as_ref().err());
        result.map_err(|error| Unreachable::new(&error))
    }
}

fn senseless() -> CallError {
    CallError::Unanswered("its answer does not fit the request".to_owned())
}

type Answer<T> = Result<T, RPCError<RaftId, Seat, RaftError<RaftId>>>;

impl RaftNetwork<Types> for Peer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<RaftId>> {
        Ok(self.noted(self.append(request).await)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<RaftId>,
        _: RPCOption,
    ) -> Answer<VoteResponse<RaftId>> {
        let own = request.vote;
        let is_invited = self.peers.invited_in.get() == Some(own.leader_id.term);
        let asked = async {
            let (link, head) = (
                self.link().await?,
                Request::Vote {
                    request,
                    is_invited,
                },
            );
            let mut answer: VoteResponse<RaftId> = exchange(&link, &head, &[]).await?;
            if answer.vote > own {
                answer.vote = self.higher(answer.vote, own)?;
            }
            Ok::<_, CallError>(answer)
        };
        Ok(asked.await.map_err(|error| Unreachable::new(&error))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftId>, StreamingError<Types, Fatal<RaftId>>> {
        let sent = async {
            let sent = self.send_snapshot(vote, &snapshot.snapshot).await;
            if sent.is_err() {
                // openraft forgets its back-off between two tries of a snapshot.
                tokio::time::sleep(self.peers.settings.heartbeat()).await;
            }
            self.noted(sent)
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = sent => Ok(SnapshotResponse::new(sent?)),
        }
    }

    fn backoff(&self) -> Backoff {
        let longest = self.peers.settings.heartbeat();
        let doubled = move |last: &Duration| Some((*last * 2).min(longest));
        Backoff::new(std::iter::successors(Some(FIRST_RETRY), doubled))
    }
}
