//! Tells a client that has come to the wrong node who leads, so that it need not ask for metadata
//! (KIP-951).

use std::collections::BTreeSet;

use doppel_cluster::{Image, MemberState, Topic};
use doppel_net::NodeEndpoint;
use doppel_runtime::{LeaderEpoch, NodeId};

#[derive(Default)]
pub(super) struct LeaderHints(BTreeSet<NodeId>);

impl LeaderHints {
    pub(super) fn give(&mut self, topic: &Topic, index: i32) -> Option<(NodeId, LeaderEpoch)> {
        let partition = topic.partition(index)?;
        self.0.insert(partition.leader);
        Some((partition.leader, partition.leader_epoch))
    }

    /// Of the leaders that have been named.
    pub(super) fn endpoints(&self, image: &Image) -> Vec<NodeEndpoint> {
        let members = self.0.iter().filter_map(|&id| image.member(id));
        let live = members.filter(|member| member.state != MemberState::Fenced);
        let endpoints = live.map(|member| NodeEndpoint {
            id: member.id(),
            host: member.registration.address.host.clone(),
            port: member.registration.address.port,
            rack: member.registration.rack.clone(),
        });
        endpoints.collect()
    }
}
