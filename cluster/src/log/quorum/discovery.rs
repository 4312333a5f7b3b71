//! What a starting node concludes from the answers of the listed voters. No I/O happens here.

use std::collections::BTreeMap;

use doppel_net::printable;
use doppel_runtime::NodeId;

use super::members::duplicate;
use super::messages::Status;
use crate::log::description::named;
use crate::log::raft_types::{RaftId, node_of};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Join(String),
    /// This node founds a cluster of these voters.
    Found(Vec<RaftId>),
    /// Says what is awaited.
    Wait(String),
}

fn others<'a>(own: &'a Status, answers: &'a [Status]) -> impl Iterator<Item = &'a Status> {
    let is_listed = |it: &Status| own.listed.contains(&node_of(it.id));
    (answers.iter()).filter(move |it| it.process != own.process && is_listed(it))
}

/// The listed voters that answered, by their clusters.
fn clusters<'a>(answers: impl Iterator<Item = &'a Status>) -> BTreeMap<&'a str, Vec<NodeId>> {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for status in answers {
        if let Some(cluster) = &status.cluster {
            clusters
                .entry(&**cluster)
                .or_default()
                .push(node_of(status.id));
        }
    }
    clusters
}

/// For a node whose log is empty. It never votes in a cluster that it has not been given a seat in, and it
/// founds one only with every listed voter, so that no cluster exists which it has merely failed to reach.
pub(super) fn for_blank(own: &Status, answers: &[Status]) -> Finding {
    let clusters = clusters(others(own, answers).filter(|it| it.is_open));
    let is_clear = |nodes: &[NodeId]| clusters.len() == 1 || 2 * nodes.len() > own.listed.len();
    match clusters.iter().find(|(_, nodes)| is_clear(nodes)) {
        // It goes into a file.
        Some((&id, _)) if is_plain(id) => {
            return Finding::Join(id.to_owned());
        }
        _ if clusters.is_empty() => {}
        _ => {
            return Finding::Wait(format!(
                "the listed voters disagree: {}",
                memberships(&clusters)
            ));
        }
    }
    let mut founders = Vec::new();
    for &node in &own.listed {
        let answer = others(own, answers)
            .chain([own])
            .find(|it| node_of(it.id) == node);
        match answer {
            Some(status) if status.listed != own.listed => {
                return Finding::Wait(format!(
                    "node {node} has other nodes in controller.quorum.voters; give all the same"
                ));
            }
            Some(status) if status.cluster.is_none() => founders.push(status.id),
            _ => {
                return Finding::Wait(format!(
                    "a new cluster forms once all its voters run, and node {node} is not there yet; its entry must name its peer port, and not its client port"
                ));
            }
        }
    }
    match founders.first() {
        Some(&first) if first == own.id => Finding::Found(founders),
        _ => Finding::Wait(format!(
            "{} is about to form the cluster; if this lasts, check that all files give this node the same address",
            named(own.listed.first().copied())
        )),
    }
}

fn is_plain(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.chars().all(crate::names::is_name_char)
}

fn memberships(clusters: &BTreeMap<&str, Vec<NodeId>>) -> String {
    let each = |(id, nodes): (&&str, &Vec<NodeId>)| {
        format!(
            "cluster {} has {}",
            printable(id),
            named(nodes.iter().copied())
        )
    };
    Vec::from_iter(clusters.iter().map(each)).join(", and ")
}

/// Why a node must not run with its log. One stranger among the listed voters cannot drive out a member of
/// a cluster, but it does stop a lone node's log from growing into one.
pub(super) fn objection(own: &Status, answers: &[Status], is_running: bool) -> Option<String> {
    let node = node_of(own.id);
    let is_twin = |it: &Status| {
        node_of(it.id) == node
            && it.process != own.process
            && it.is_open
            && it.cluster == own.cluster
    };
    if !is_running && own.cluster.is_some() && answers.iter().any(is_twin) {
        return Some(duplicate(node));
    }
    let cluster = own.cluster.as_deref()?;
    let is_solitary = own.seats.keys().eq([&own.id]);
    let mut strangers = clusters(others(own, answers));
    strangers.remove(cluster);
    let is_outvoted = strangers
        .values()
        .any(|nodes| 2 * nodes.len() > own.listed.len());
    if is_outvoted || (is_solitary && !is_running && !strangers.is_empty()) {
        let cause = foreign(cluster, &memberships(&strangers));
        return Some(match is_solitary {
            true => format!(
                "{cause}. To grow a cluster from this data, empty the other nodes' folders instead, if they hold nothing that you need"
            ),
            false => cause,
        });
    }
    if is_solitary && !own.listed.contains(&node) {
        return Some(format!(
            "its data folder is that of a lone node, of cluster {cluster}, and controller.quorum.voters does \
             not list node {node}. To grow a cluster from this data, list it. To join another, use an empty folder"
        ));
    }
    let has_moved_on = |it: &&Status| {
        let has_other_leader = it
            .leader
            .is_some_and(|vote| vote.leader_id.node_id != own.id);
        it.cluster == own.cluster && (has_other_leader || it.last_log > own.last_log)
    };
    let ahead = others(own, answers)
        .find(has_moved_on)
        .filter(|_| is_solitary)?;
    Some(format!(
        "its metadata knows of no other node, but node {} has later metadata of the same cluster, so this is \
         an old copy. Start with an empty data folder, and the node will catch up",
        node_of(ahead.id)
    ))
}

pub(super) fn foreign(own: &str, others: &str) -> String {
    format!(
        "its data folder belongs to cluster {own}, but of the nodes in controller.quorum.voters, {others}. \
         Correct that setting or log.dirs, or start with an empty data folder"
    )
}
