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

    /// Of the leaders that have been named, for the clients of a listener.
    pub(super) fn endpoints(&self, image: &Image, listener: &str) -> Vec<NodeEndpoint> {
        let members = self.0.iter().filter_map(|&id| image.member(id));
        let live = members.filter(|member| member.state != MemberState::Fenced);
        let endpoints = live.filter_map(|member| {
            let address = member.registration.address_on(listener)?;
            Some(NodeEndpoint {
                id: member.id(),
                host: address.host.clone(),
                port: address.port,
                rack: member.registration.rack.clone(),
            })
        });
        endpoints.collect()
    }
}
