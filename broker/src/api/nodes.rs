//! The cluster's nodes, as clients are told of them.

use doppel_cluster::{Endpoint, Image, MemberState, Partition};
use doppel_runtime::NodeId;
use kafka_protocol::messages::BrokerId;

use super::Access;

pub(super) const NO_BROKER: BrokerId = BrokerId(NodeId::NONE.0);

pub(super) struct Listed<'a> {
    pub(super) id: NodeId,
    pub(super) address: &'a Endpoint,
    pub(super) rack: Option<&'a str>,
    pub(super) is_fenced: bool,
}

pub(super) struct Nodes<'a> {
    here: NodeId,
    /// Sorted by ID.
    all: Vec<Listed<'a>>,
}

impl<'a> Nodes<'a> {
    /// For the clients of a listener. Nodes that lack it are left out.
    pub(super) fn of(image: &'a Image, access: &Access<'a>) -> Self {
        let (node, listener) = (&access.shard.node, access.listener);
        let here = node.id();
        // A lone node whose disk is too full for its registration still serves its readers.
        if node.peer_address.is_none() {
            let all = vec![Listed {
                id: here,
                address: &node.advertised[listener],
                rack: node.settings.rack.as_deref(),
                is_fenced: false,
            }];
            return Self { here, all };
        }
        let all = image.members().filter_map(|member| {
            Some(Listed {
                id: member.id(),
                address: member
                    .registration
                    .address_on(&node.settings.listeners[listener].name)?,
                rack: member.registration.rack.as_deref(),
                is_fenced: member.state == MemberState::Fenced,
            })
        });
        let all = all.collect();
        Self { here, all }
    }

    pub(super) fn all(&self) -> &[Listed<'a>] {
        &self.all
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Listed<'a>> {
        self.all.iter().filter(|it| !it.is_fenced)
    }

    pub(super) fn find_live(&self, id: NodeId) -> Option<&Listed<'a>> {
        let place = self.all.binary_search_by_key(&id, |it| it.id).ok()?;
        Some(&self.all[place]).filter(|it| !it.is_fenced)
    }

    /// Where clients are to send admin calls. Any node takes them, and one that stays with this node
    /// reads its own changes.
    pub(super) fn controller(&self) -> BrokerId {
        let live = self.find_live(self.here).or_else(|| self.live().next());
        live.map_or(NO_BROKER, |it| BrokerId(it.id.0))
    }

    pub(super) fn leader(&self, partition: &Partition) -> BrokerId {
        (self.find_live(partition.leader)).map_or(NO_BROKER, |it| BrokerId(it.id.0))
    }

    pub(super) fn offline(&self, partition: &Partition) -> Vec<BrokerId> {
        let replicas = partition.replicas.iter().copied();
        broker_ids(replicas.filter(|&id| self.find_live(id).is_none()))
    }
}

pub(super) fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}
