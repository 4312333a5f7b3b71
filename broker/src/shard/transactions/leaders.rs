//! Sends a parcel to a leader, for as long as it is the leader.

use std::pin::pin;
use std::time::Duration;

use doppel_cluster::Image;
use doppel_runtime::{LeaderEpoch, Network, NodeId, PartitionId, ShardNetwork};

use super::courier::{Courier, Pace, Parcel, Undelivered};
use crate::shard::Shard;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A partition under one leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Led {
    pub(super) partition: PartitionId,
    pub(super) node: NodeId,
    pub(super) elected_in: LeaderEpoch,
}

impl Led {
    /// `None` while it has no leader.
    pub(super) fn in_image(image: &Image, partition: PartitionId) -> Option<Self> {
        let metadata = (image.partition(partition)).filter(|it| it.leader != NodeId::NONE)?;
        Some(Self {
            partition,
            node: metadata.leader,
            elected_in: metadata.elected_in,
        })
    }
}

impl Shard {
    /// `all` are led by one other node. A node that has frozen is replaced long before a request to it fails.
    pub(super) async fn send_to_leader<P: Parcel>(
        &self,
        courier: &Courier<P>,
        all: &[Led],
        pace: Pace,
        parcel: P,
    ) -> Result<P::Answer, Undelivered> {
        let node = all[0].node;
        let member = self.with_image(|image| image.member(node).cloned());
        let unknown = || Undelivered::Unsent(format!("node {node} is not registered"));
        let member = member.ok_or_else(unknown)?;
        let security = &self.node.settings.quorum.security.replication;
        let mut sent = pin!(courier.send((&member, security), pace, parcel));
        loop {
            if let Some(answer) = ShardNetwork::timeout(POLL_INTERVAL, &mut sent).await {
                return answer;
            }
            let holds =
                |image: &Image, led: &Led| Led::in_image(image, led.partition) == Some(*led);
            if !self.with_image(|image| all.iter().any(|led| holds(image, led))) {
                let cause = format!("node {node} has lost the lead");
                return Err(Undelivered::Unanswered(cause));
            }
        }
    }
}
