//! What `doppel cluster` is told of the nodes and the partitions' replicas.

use std::collections::{BTreeMap, BTreeSet};

use doppel_cluster::{
    Election, Feature, Image, MemberState, NodeSettings, Partition, Topic, TopicSettings,
};
use doppel_net::admin::{
    AdminError, CatchUp, ClusterState, DescribeNodes, Liveness, Moving, NodeState,
    PartitionReplicas,
};
use doppel_runtime::NodeId;

use super::controller::Controller;

/// Short, since these calls matter most while the cluster has no controller.
const CONTROLLER_WAIT_MS: i32 = 2000;

impl Controller {
    pub(crate) async fn answer_catch_up(&self, _: CatchUp) -> Result<bool, AdminError> {
        Ok(self.node.catch_up(Some(CONTROLLER_WAIT_MS)).await.is_ok())
    }

    pub(crate) async fn describe_nodes(
        &self,
        request: DescribeNodes,
        listener: &str,
    ) -> Result<ClusterState, AdminError> {
        let is_current = self.answer_catch_up(CatchUp {}).await?;
        let members = self.describe_quorum().await.members.into_iter();
        let voters = BTreeSet::from_iter(members.filter(|it| it.is_voter).map(|it| it.node));
        let image = self.image();
        let (mut nodes, settings) = (nodes(&image, listener), self.node.settings.under(&image));
        let mut partitions = Vec::new();
        for topic in image.topics() {
            for (partition, index) in topic.partitions.iter().zip(0..) {
                for id in &partition.replicas {
                    let Some(node) = nodes.get_mut(id) else {
                        continue;
                    };
                    node.replicas += 1;
                    node.leaders += usize::from(*id == partition.leader);
                }
                let described = describe(&image, &settings, topic, index, partition);
                if request.all_partitions || described.is_troubled() {
                    partitions.push(described);
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(ClusterState {
            cluster_id: self.node.folders.cluster_id.to_string(),
            answered_by: self.node.id(),
            controller: self.active_controller().filter(|_| is_current),
            voters: voters.into_iter().collect(),
            nodes: nodes.into_values().collect(),
            features: (Feature::ALL.map(|it| (it.name().to_owned(), image.level(it)))).into(),
            partition_count: image.partition_count(),
            partitions,
        })
    }
}

fn nodes(image: &Image, listener: &str) -> BTreeMap<NodeId, NodeState> {
    let nodes = image.members().map(|member| {
        let registration = &member.registration;
        let node = NodeState {
            id: member.id(),
            state: match member.state {
                MemberState::Active => Liveness::Active,
                MemberState::Leaving => Liveness::Leaving,
                MemberState::Fenced => Liveness::Fenced,
            },
            address: (registration.address_on(listener))
                .unwrap_or(&registration.address)
                .to_string(),
            peer_address: registration.peer_address.as_ref().map(ToString::to_string),
            rack: registration.rack.clone(),
            features: registration.features.clone(),
            leaders: 0,
            replicas: 0,
        };
        (node.id, node)
    });
    nodes.collect()
}

fn describe(
    image: &Image,
    settings: &NodeSettings,
    topic: &Topic,
    index: i32,
    partition: &Partition,
) -> PartitionReplicas {
    let moving = partition.reassignment.as_deref();
    let min_isr = || TopicSettings::resolve(settings, &topic.configs).min_insync_replicas;
    PartitionReplicas {
        topic: topic.name.to_string(),
        partition: index,
        leader: Some(partition.leader).filter(|&it| it != NodeId::NONE),
        replicas: partition.replicas.clone(),
        under_replicated: partition.is_under_replicated(),
        under_min_isr: partition.is_under_min_isr(min_isr),
        in_sync_replicas: partition.isr().collect(),
        unclean_successor: image.winner(Election::Unclean, partition),
        moving: moving.map(|it| Moving {
            from: it.from.clone(),
            to: it.to.clone(),
        }),
    }
}
