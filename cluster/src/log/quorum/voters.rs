//! Adds and removes voters on request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use doppel_net::admin::{AdminError, Voters};
use doppel_runtime::NodeId;
use doppel_runtime::limits::VOTERS;
use tokio::time::{sleep, timeout};

use super::Quorum;
use super::messages::{Request, VoterChange};
use super::propose::RETRY;
use super::roster::{self, Change};
use super::survey::{Survey, addresses_of};
use crate::log::description::{named, voters};
use crate::log::raft_types::{RaftId, Roster, Seat, node_of};

/// Kafka's error codes.
const REQUEST_TIMED_OUT: i16 = 7;
const BROKER_NOT_AVAILABLE: i16 = 8;
const INVALID_REQUEST: i16 = 42;
const BROKER_ID_NOT_REGISTERED: i16 = 102;

impl Quorum {
    pub(in crate::log) async fn set_voter(
        &self,
        node: NodeId,
        is_voter: bool,
    ) -> Result<Voters, AdminError> {
        let attempts = async {
            loop {
                let leader = self.await_leader().await;
                let answer = match leader == self.id {
                    true => self.change_voter(node, is_voter).await,
                    false => {
                        let request = Request::SetVoter { node, is_voter };
                        self.ask_leader(leader, None, &request).await.flatten()
                    }
                };
                match answer {
                    Some(answer) => return answer,
                    None => sleep(RETRY).await,
                }
            }
        };
        let waited = self.settings.patience();
        timeout(waited, attempts).await.unwrap_or_else(|_| {
            let cause = format!(
                "the change was not confirmed in {waited:?}, and may still take effect. Make sure that a \
                 majority of the voters ({}) run and can reach each other, then repeat it",
                self.named_voters()
            );
            Err(refusal(REQUEST_TIMED_OUT, cause))
        })
    }

    pub(super) async fn change_voter(&self, node: NodeId, wanted: bool) -> VoterChange {
        let _turn = self.seating.lock().await;
        self.settle().await?;
        let membership = self.membership();
        let roster = membership.membership();
        let Some(id) = roster::newest(roster, node) else {
            return Some(Err(stranger(
                node,
                roster.nodes().map(|(&id, _)| node_of(id)),
            )));
        };
        let before = BTreeSet::from_iter(roster.voter_ids());
        let mut after = before.clone();
        if wanted != before.iter().any(|&voter| node_of(voter) == node) {
            after.retain(|&voter| node_of(voter) != node);
            after.extend(wanted.then_some(id));
        }
        if after != before
            && let Err(refusal) = self.check_voters(roster, &after, node, wanted).await
        {
            return Some(Err(refusal));
        }
        if !after.contains(&self.id) {
            let _turn = self.proposing.lock().await;
            self.hand_over(0).await;
            return None;
        }
        if after != before {
            self.change(Change::ReplaceAllVoters(after.clone())).await?;
        }
        // A node with a new disk has two seats, and one of them must not bring the vote back.
        let seat = roster.get_node(&id)?;
        if !wanted && seat.awaits_vote {
            let mut seats = BTreeMap::from_iter(roster.nodes().map(|(&id, it)| (id, it.clone())));
            seats.retain(|&other, _| node_of(other) != node);
            let (addr, awaits_vote) = (seat.addr.clone(), false);
            seats.insert(id, Seat { addr, awaits_vote });
            self.change(Change::ReplaceAllNodes(seats)).await?;
        }
        let voters = voters(self.membership().membership());
        Some(Ok(answer(voters, after != before)))
    }

    /// Refuses voters that could not commit anything at the moment.
    async fn check_voters(
        &self,
        roster: &Roster,
        voters: &BTreeSet<RaftId>,
        node: NodeId,
        is_added: bool,
    ) -> Result<(), AdminError> {
        if voters.is_empty() {
            return Err(last_voter(node));
        } else if voters.len() > VOTERS {
            let cause = format!("there are {VOTERS} voters, which is the limit; remove one first");
            return Err(refusal(INVALID_REQUEST, cause));
        }
        let committed = self.files.machine.last_applied();
        let absent = |survey: &Survey| {
            let is_present = |id| {
                let mut answers = survey.in_cluster(&self.peers.cluster);
                answers.any(|it| it.id == id && it.last_log >= committed)
            };
            let absent = voters
                .iter()
                .filter(|&&id| id != self.id && !is_present(id));
            Vec::from_iter(absent.map(|&id| node_of(id)))
        };
        let is_safe = |survey: &Survey| {
            let absent = absent(survey);
            2 * absent.len() < voters.len() && !absent.contains(&node)
        };
        let began = Instant::now();
        let absent = loop {
            let addresses = addresses_of(&self.settings, roster, voters.iter().copied());
            let survey = Survey::of(
                addresses,
                &self.settings,
                self.settings.request_timeout,
                is_safe,
            )
            .await;
            if is_safe(&survey) {
                return Ok(());
            } else if began.elapsed() > self.settings.election_timeout {
                break absent(&survey);
            }
            sleep(self.settings.heartbeat()).await;
        };
        let remedy = match is_added {
            true => "Try again once it runs and has caught up",
            false => "Start what is down first, or remove that instead",
        };
        let cause = format!(
            "the voters would be {}, and too few of them can vote now: no answer with the current metadata \
             came from {}. {remedy}",
            named(voters.iter().copied().map(node_of)),
            named(absent),
        );
        Err(refusal(BROKER_NOT_AVAILABLE, cause))
    }
}

pub(in crate::log) fn set_voter_alone(
    own: NodeId,
    node: NodeId,
    wanted: bool,
) -> Result<Voters, AdminError> {
    match (node == own, wanted) {
        (true, true) => Ok(answer(vec![own], false)),
        (true, false) => Err(last_voter(node)),
        (false, _) => Err(stranger(node, [own])),
    }
}

fn answer(voters: Vec<NodeId>, changed: bool) -> Voters {
    let warning = match voters.len() {
        count @ (1 | 2) => Some(format!(
            "with {count} voter{}, the metadata cannot change while any voter is down; use 3 or 5",
            if count == 1 { "" } else { "s" }
        )),
        count if count % 2 == 0 => Some(format!(
            "{count} voters survive no more failures than {}; use an odd number",
            count - 1
        )),
        _ => None,
    };
    Voters {
        voters,
        changed,
        warnings: Vec::from_iter(warning),
    }
}

fn stranger(node: NodeId, members: impl IntoIterator<Item = NodeId>) -> AdminError {
    let cause = format!(
        "node {node} is not in the cluster, which has {}. A node joins when it starts with \
         controller.quorum.voters",
        named(members)
    );
    refusal(BROKER_ID_NOT_REGISTERED, cause)
}

fn last_voter(node: NodeId) -> AdminError {
    let cause = format!("node {node} is the only voter; add another first");
    refusal(INVALID_REQUEST, cause)
}

fn refusal(code: i16, message: String) -> AdminError {
    AdminError { code, message }
}
