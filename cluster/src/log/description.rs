//! The quorum as users see it.

use std::collections::BTreeSet;

use doppel_runtime::{NodeId, now_ms};
use openraft::{LogIdOptionExt, RaftMetrics};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::raft_types::{RaftId, Roster, Seat, node_of};
use crate::Endpoint;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumDescription {
    /// `None` if no leader could be asked.
    pub leader: Option<NodeId>,
    pub epoch: u64,
    /// The count of committed entries.
    pub high_watermark: u64,
    /// Sorted by node. One whose disk has just been replaced is there twice.
    pub members: Vec<QuorumMember>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuorumMember {
    pub node: NodeId,
    /// Names its copy of the log.
    pub directory: Uuid,
    pub is_voter: bool,
    /// Of its peer port.
    pub address: Option<Endpoint>,
    /// The count of entries that it is known to have.
    pub log_end: Option<u64>,
    /// In milliseconds since 1970, like the next.
    pub last_heard_ms: Option<i64>,
    pub last_caught_up_ms: Option<i64>,
}

impl QuorumDescription {
    /// `times` says when another member was last heard, and when it last had the whole log.
    pub(super) fn of(
        raft: &RaftMetrics<RaftId, Seat>,
        leads: bool,
        times: impl Fn(RaftId) -> (Option<i64>, Option<i64>),
    ) -> Self {
        let roster = raft.membership_config.membership();
        let own_end = raft.last_log_index.map_or(0, |last| last + 1);
        let member = |(&id, seat): (&RaftId, &Seat)| {
            let matched = raft.replication.as_ref().and_then(|all| *all.get(&id)?);
            let (log_end, (last_heard_ms, last_caught_up_ms)) = match id == raft.id {
                true => (Some(own_end), (Some(now_ms()), leads.then(now_ms))),
                false => (matched.map(|last| last.index + 1), times(id)),
            };
            QuorumMember {
                node: node_of(id),
                // Kafka gives the lowest IDs meanings of their own.
                directory: Uuid::from_u64_pair(u64::from_be_bytes(*b"doppel\0\0"), id),
                is_voter: roster.voter_ids().any(|voter| voter == id),
                address: Endpoint::parse(&seat.addr),
                log_end,
                last_heard_ms,
                last_caught_up_ms,
            }
        };
        let mut members = Vec::from_iter(roster.nodes().map(member));
        members.sort_by_key(|member| (member.node, !member.is_voter));
        Self {
            leader: leads.then(|| node_of(raft.id)),
            epoch: raft.current_term,
            high_watermark: raft.last_applied.next_index(),
            members,
        }
    }
}

pub(super) fn voters(roster: &Roster) -> Vec<NodeId> {
    Vec::from_iter(BTreeSet::from_iter(roster.voter_ids().map(node_of)))
}

/// A value of `controller.quorum.voters` that finds these voters.
pub(super) fn voters_setting(roster: &Roster) -> String {
    let entry = |id| Some((node_of(id), &roster.get_node(&id)?.addr));
    let entries = BTreeSet::from_iter(roster.voter_ids().filter_map(entry));
    let entries = Vec::from_iter(entries.iter().map(|(node, at)| format!("{node}@{at}")));
    match entries.is_empty() {
        true => "ID@HOST:PORT,...".to_owned(),
        false => doppel_net::printable(&entries.join(",")).into_owned(),
    }
}

/// Such as "node 1" or "nodes 1, 2, 3".
pub(super) fn named(nodes: impl IntoIterator<Item = NodeId>) -> String {
    let nodes = BTreeSet::from_iter(nodes);
    let list = Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(", ");
    match nodes.len() {
        0 => "no node".to_owned(),
        1 => format!("node {list}"),
        _ => format!("nodes {list}"),
    }
}
