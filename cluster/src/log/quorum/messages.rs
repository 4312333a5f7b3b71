//! What nodes say to each other. A body is one JSON value, then whatever that value announces.
//!
//! The names are the protocol: fields and variants may only be added.

use std::collections::BTreeMap;

use bytes::Bytes;
use doppel_net::admin::{AdminError, Voters};
use doppel_net::printable;
use doppel_runtime::NodeId;
use openraft::raft::VoteRequest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log::raft_types::{LogId, Outcomes, RaftId, Seat, Vote};

/// Whom a connection is meant for. One that greets with `null` may only ask for the status.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Addressee {
    pub cluster: String,
    pub id: RaftId,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Gives a [`Status`].
    Status,
    /// The entries follow, one value each. Gives [`Appended`].
    Append {
        vote: Vote,
        previous: Option<LogId>,
        committed: Option<LogId>,
    },
    /// A piece of the file follows. Gives [`Appended`].
    Snapshot {
        vote: Vote,
        position: usize,
        is_last: bool,
    },
    /// Gives openraft's answer.
    Vote {
        request: VoteRequest<RaftId>,
        /// The leader has asked the candidate to take over.
        is_invited: bool,
    },
    /// Asks a voter to campaign at once, if it has room for an entry of this size. Gives whether it does.
    TakeOver {
        vote: Vote,
        room: usize,
    },
    /// The proposal follows. Gives [`Submitted`].
    Propose,
    /// Gives [`Admission`].
    Join(Applicant),
    /// Gives [`VoterChange`].
    SetVoter {
        node: NodeId,
        is_voter: bool,
    },
    /// Gives the description, if this node leads.
    Describe,
    /// The call follows. The answer is the server's.
    Call,
    Early,
}

/// It serves to find a cluster, its leader and impostors, and as the vote before an election.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Status {
    pub id: RaftId,
    pub process: u64,
    /// `None` for a node with an empty log that has not found a cluster.
    pub cluster: Option<String>,
    /// False while it checks whether its log may be used.
    pub is_open: bool,
    /// The nodes of its `controller.quorum.voters`.
    pub listed: Vec<NodeId>,
    pub last_log: Option<LogId>,
    /// A leader that it is, or has heard from lately.
    pub leader: Option<Vote>,
    pub seats: BTreeMap<RaftId, Seat>,
}

impl Status {
    /// Its vote, if it is the leader itself.
    pub(super) fn office(&self) -> Option<Vote> {
        self.leader.filter(|vote| vote.leader_id.node_id == self.id)
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Appended {
    Stored,
    Conflict,
    HigherVote(Vote),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Submitted {
    Committed {
        index: u64,
        outcomes: Outcomes,
    },
    /// Nothing was stored.
    NotLeader,
    /// Nothing was stored, and another try would not help.
    Declined(String),
    /// It may have been stored. Only the log can tell.
    InDoubt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Applicant {
    pub id: RaftId,
    pub process: u64,
    pub address: String,
    /// Its own setting lists it.
    pub wants_vote: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Admission {
    /// The node has joined once it has applied this entry.
    Seated(Option<LogId>),
    /// Says what is awaited.
    Wait(String),
    Refused(String),
}

/// `None` means that another node leads, or soon will.
pub(super) type VoterChange = Option<Result<Voters, AdminError>>;

pub(super) fn encode(head: &impl Serialize, rest: &[u8]) -> Vec<u8> {
    let mut body = serde_json::to_vec(head).expect("a message serializes");
    body.extend_from_slice(rest);
    body
}

/// The first value, and what follows it.
pub(super) fn decode<T: DeserializeOwned>(body: &Bytes) -> Result<(T, Bytes), String> {
    let mut values = serde_json::Deserializer::from_slice(body).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, body.slice(values.byte_offset()..))),
        Some(Err(error)) => {
            // It may quote any amount of the message.
            let error = error.to_string();
            let error = printable(&error[..error.floor_char_boundary(300)]);
            Err(format!(
                "a message cannot be read ({error}); if the nodes run different releases, upgrade the older"
            ))
        }
        None => Err("a message is empty".to_owned()),
    }
}
