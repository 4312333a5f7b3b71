//! How a mirror's partitions stand, as their leaders say.

use doppel_cluster::{Desired, NameList, Topic};
use doppel_mirror::STATE_TOPIC;
use doppel_net::admin::{PartitionState, PartitionStatus};
use doppel_replica::Partition;
use doppel_runtime::limits::{LEADER_WAIT_MS, STATUS_WAIT_MS};
use doppel_runtime::{PartitionId, ShardId};
use serde::{Deserialize, Serialize};

use super::MirrorHost;
use super::leaders::{Question, Setback, not_leading};
use crate::shard::Shard;

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Status {
    mirror: String,
    /// Whether a new leader must have read the stored state first.
    is_read: bool,
}

impl Question for Status {
    const NAME: &'static str = "MirrorStatus";
    type Answer = PartitionStatus;

    async fn answer(
        &self,
        shard: &Shard,
        partition: &Partition,
    ) -> Result<PartitionStatus, Setback> {
        match shard.mirrors.status(&self.mirror, partition.id) {
            None => Err(not_leading(shard.node.id())),
            Some(it) if self.is_read && it.is_unread && it.state != PartitionState::Failed => {
                let unread = || format!("its state is being read from {STATE_TOPIC}");
                Err(Setback::Passing(it.error_message.unwrap_or_else(unread)))
            }
            Some(status) => Ok(status),
        }
    }
}

/// Has a failed partition try again.
#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Recover(Status);

impl Question for Recover {
    const NAME: &'static str = "RecoverMirror";
    type Answer = ();

    async fn answer(&self, shard: &Shard, partition: &Partition) -> Result<(), Setback> {
        self.0.answer(shard, partition).await?;
        shard.mirrors.recover(partition.id);
        Ok(())
    }
}

impl MirrorHost {
    pub(super) async fn all_statuses(
        &self,
        mirror: &str,
        topics: Option<NameList>,
        is_read: bool,
    ) -> Vec<PartitionStatus> {
        let image = self.0.image();
        let covered = image.topics_of(mirror);
        let covered =
            covered.filter(|it| topics.as_ref().is_none_or(|list| list.matches(&it.name)));
        let partitions =
            covered.flat_map(|topic| topic.partition_ids().map(move |id| (&**topic, id)));
        self.statuses_of(mirror, partitions.collect(), is_read)
            .await
    }

    pub(super) async fn statuses_of(
        &self,
        mirror: &str,
        partitions: Vec<(&Topic, PartitionId)>,
        is_read: bool,
    ) -> Vec<PartitionStatus> {
        let ids = Vec::from_iter(partitions.iter().map(|it| it.1));
        let patience_ms = if is_read {
            LEADER_WAIT_MS
        } else {
            STATUS_WAIT_MS
        };
        let mirror = mirror.to_owned();
        let answers = self.ask_leaders(Status { mirror, is_read }, &ids, patience_ms);
        let all = partitions.into_iter().zip(answers.await);
        all.map(|((topic, id), it)| it.unwrap_or_else(|cause| unknown(topic, id.index, cause)))
            .collect()
    }

    pub(super) async fn recover_all(
        &self,
        mirror: &str,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), String>> {
        let (mirror, is_read) = (mirror.to_owned(), true);
        let question = Recover(Status { mirror, is_read });
        self.ask_leaders(question, partitions, LEADER_WAIT_MS).await
    }
}

/// Nobody who waits for a state takes this one for it.
fn unknown(topic: &Topic, index: i32, cause: String) -> PartitionStatus {
    let tie = topic.mirror.as_ref().expect("it is a mirror's");
    PartitionStatus {
        mirror: tie.name.clone(),
        topic: topic.name.to_string(),
        partition: index,
        state: match tie.desired {
            Desired::Mirroring => PartitionState::LogAlignment,
            Desired::Paused => PartitionState::Pausing,
            Desired::Stopped => PartitionState::Stopping,
        },
        error_message: Some(cause),
        is_unread: true,
        leader: None,
        shard: ShardId(0),
        source_offset: None,
        destination_offset: None,
        log_start_offset: None,
        lag: None,
        lag_ms: None,
        last_known_lag: None,
        last_fetch_at: None,
        failover_offset: None,
        retry_attempt: 0,
        missed_ranges: Vec::new(),
        damaged_ranges: Vec::new(),
        awaited_replicas: Vec::new(),
        aborted_transactions: Vec::new(),
        open_transactions: Vec::new(),
        failovers: Vec::new(),
    }
}
