//! Decides who has a seat and who votes. No I/O happens here.
//!
//! Each decision is stored with the members, so a new leader can finish what another began.

use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::NodeId;
use openraft::ChangeMembers;

use super::is_voter;
use super::messages::Applicant;
use crate::log::raft_types::{RaftId, Roster, Seat, node_of};

pub(super) type Change = ChangeMembers<RaftId, Seat>;

pub(super) fn selves(roster: &Roster, node: NodeId) -> impl Iterator<Item = (RaftId, &Seat)> {
    let all = roster.nodes().map(|(&id, seat)| (id, seat));
    all.filter(move |&(id, _)| node_of(id) == node)
}

/// The node's incarnation that joined last.
pub(super) fn newest(roster: &Roster, node: NodeId) -> Option<RaftId> {
    let newest =
        selves(roster, node).max_by_key(|&(id, seat)| (seat.awaits_vote, is_voter(roster, id)));
    newest.map(|(id, _)| id)
}

/// Seats an applicant as a learner, or notes its address. Its node's other learners go. A voter of its node
/// stays until the applicant can take its vote.
pub(super) fn seat(roster: &Roster, applicant: &Applicant) -> Option<Change> {
    let (id, node) = (applicant.id, node_of(applicant.id));
    let awaits_vote = match selves(roster, node).count() {
        0 => applicant.wants_vote,
        _ if is_voter(roster, id) => false,
        _ => selves(roster, node).any(|(id, seat)| seat.awaits_vote || is_voter(roster, id)),
    };
    let before = BTreeMap::from_iter(roster.nodes().map(|(&id, seat)| (id, seat.clone())));
    let mut after = before.clone();
    after.retain(|&other, _| node_of(other) != node || is_voter(roster, other));
    let addr = applicant.address.clone();
    after.insert(id, Seat { addr, awaits_vote });
    (after != before).then_some(Change::ReplaceAllNodes(after))
}

/// The next step towards one set of voters and one seat for each node. `is_ready` says whether a learner
/// answers and has caught up.
pub(super) fn next_step(
    roster: &Roster,
    most_voters: usize,
    is_ready: impl Fn(RaftId) -> bool,
) -> Option<Change> {
    let voters = match &roster.get_joint_config()[..] {
        [voters] => voters,
        sets => return sets.last().cloned().map(Change::ReplaceAllVoters),
    };
    let has_voter = |id| voters.iter().any(|&voter| node_of(voter) == node_of(id));
    let is_superseded = |&(&id, seat): &(&RaftId, &Seat)| {
        has_voter(id) && !voters.contains(&id) && !seat.awaits_vote
    };
    let superseded = BTreeSet::from_iter(roster.nodes().filter(is_superseded).map(|(&id, _)| id));
    if !superseded.is_empty() {
        return Some(Change::RemoveNodes(superseded));
    }
    let mut waiting = roster.nodes().filter(|(_, seat)| seat.awaits_vote);
    waiting.find_map(|(&id, seat)| {
        if voters.contains(&id) || (voters.len() >= most_voters && !has_voter(id)) {
            let (addr, awaits_vote) = (seat.addr.clone(), false);
            return Some(Change::SetNodes([(id, Seat { addr, awaits_vote })].into()));
        }
        let others = voters
            .iter()
            .filter(|&&voter| node_of(voter) != node_of(id));
        is_ready(id).then(|| Change::ReplaceAllVoters(others.copied().chain([id]).collect()))
    })
}
