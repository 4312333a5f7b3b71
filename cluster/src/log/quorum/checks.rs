//! What a message must satisfy before openraft sees it, since openraft trusts its peers and panics if they
//! break its rules.

use doppel_runtime::limits::{HOST_BYTES, QUORUM_MEMBERS};
use openraft::{EntryPayload, LogIdOptionExt};

use crate::log::raft_types::{Entry, LogId, RaftId, Roster, SnapshotMeta, Vote};

/// Terms, indexes and versions stay below it, so that counting on never overflows.
pub(super) const COUNT_LIMIT: u64 = 1 << 62;

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    match holds {
        true => Ok(()),
        false => Err(format!("a message breaks Raft's rules: {otherwise}")),
    }
}

/// The lowest vote above this one that is not for `own`. Nobody campaigns with it, so to take it is to
/// follow no leader, and to be free for any later candidate.
pub(super) fn successor(vote: Vote, own: RaftId) -> Vote {
    let next = vote.leader_id.node_id.saturating_add(1);
    Vote::new(vote.leader_id.term, next + u64::from(next == own))
}

pub(super) fn check_term(vote: Vote) -> Result<(), String> {
    require(vote.leader_id.term < COUNT_LIMIT, "its term is too high")
}

/// The vote of another node, which leads or else campaigns.
pub(super) fn check_sender(vote: Vote, leads: bool, own: RaftId) -> Result<(), String> {
    let id = vote.leader_id.node_id;
    check_term(vote)?;
    require(vote.leader_id.term > 0, "its term is 0")?;
    require(id != own && id as i32 >= 0, "its sender is no other node")?;
    require(vote.committed == leads, "its sender has the wrong role")
}

/// A log has these IDs in this order, or they are one.
pub(super) fn precedes(earlier: LogId, later: LogId) -> bool {
    earlier == later || (earlier.index < later.index && earlier.leader_id <= later.leader_id)
}

fn check_id(id: LogId, sender: Vote) -> Result<(), String> {
    require(id.index < COUNT_LIMIT, "an index is too high")?;
    require(
        id.leader_id <= sender.leader_id,
        "an entry is of a later leader",
    )
}

pub(super) fn check_entries(
    sender: Vote,
    mut previous: Option<LogId>,
    entries: &[Entry],
) -> Result<(), String> {
    previous.map_or(Ok(()), |id| check_id(id, sender))?;
    for entry in entries {
        let id = entry.log_id;
        check_id(id, sender)?;
        let follows = id.index == previous.next_index() && Some(id) > previous;
        require(follows, "its entries are out of order")?;
        if let EntryPayload::Membership(roster) = &entry.payload {
            check_roster(roster)?;
        }
        previous = Some(id);
    }
    Ok(())
}

pub(super) fn check_snapshot(sender: Vote, meta: &SnapshotMeta) -> Result<LogId, String> {
    let (last, members) = (meta.last_log_id, &meta.last_membership);
    let covers = members
        .log_id()
        .zip(last)
        .is_some_and(|(a, b)| precedes(a, b));
    require(covers, "its snapshot does not cover its members")?;
    check_roster(members.membership())?;
    let last = last.unwrap_or_default();
    check_id(last, sender).map(|()| last)
}

fn check_roster(roster: &Roster) -> Result<(), String> {
    let sets = roster.get_joint_config();
    let has_voters = matches!(sets.len(), 1 | 2) && sets.iter().all(|set| !set.is_empty());
    let are_seated = roster.voter_ids().all(|id| roster.get_node(&id).is_some());
    require(has_voters && are_seated, "its voters are not a quorum")?;
    let fit = roster.nodes().count() <= 2 * QUORUM_MEMBERS
        && (roster.nodes()).all(|(_, seat)| seat.addr.len() <= HOST_BYTES + "[]:65535".len());
    require(fit, "its members pass the limits")
}
