//! TxnOffsetCommit, v0 to v5. v2 adds leader epochs, v3 the group's member, and v4
//! `TRANSACTION_ABORTABLE`. v5 adds the group's partition to the transaction.

use std::sync::Arc;

use doppel_coordinator::Producer;
use doppel_coordinator::group::GroupCoordinator;
use doppel_coordinator::transaction::Version;
use doppel_replica::{Partition, Refused};
use doppel_runtime::now_ms;
use doppel_storage::Stamp;
use kafka_protocol::ResponseError::{
    self, CoordinatorLoadInProgress, CoordinatorNotAvailable, InvalidGroupId,
    InvalidProducerIdMapping, KafkaStorageError, NetworkException, NotCoordinator,
    NotLeaderOrFollower, UnknownTopicOrPartition,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::producer;
use super::verify::{ATTEMPTS, Writer, verify};
use crate::api::Caller;
use crate::shard::Shard;
use crate::shard::hosting::{Intent, settle};

/// The coordinator's batches are not numbered.
const NO_SEQUENCE: i32 = -1;

pub(super) async fn answer(
    Caller { shard, version, .. }: Caller<'_>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let (request, image) = (Arc::new(request), shard.image());
    let exists = |topic: &str, index| {
        image
            .topic(topic)
            .is_some_and(|it| it.partition(index).is_some())
    };
    let mut topics = request.topics.iter();
    if !topics.any(|topic| {
        topic
            .partitions
            .iter()
            .any(|it| exists(&topic.name, it.partition_index))
    }) {
        return refusal(&request, exists, UnknownTopicOrPartition);
    }
    if request.group_id.is_empty() {
        return refusal(&request, exists, InvalidGroupId);
    }
    for _ in 0..ATTEMPTS {
        let code = match commit(shard, &request, version).await {
            Ok(response) => return response,
            Err(refused) if refused.is_unverified() => continue,
            Err(refused) => match refused.code {
                NotLeaderOrFollower | KafkaStorageError => NotCoordinator,
                // Every producer retries this, and does not look for the group again.
                NetworkException => CoordinatorLoadInProgress,
                code => code,
            },
        };
        return refusal(&request, exists, code);
    }
    refusal(&request, exists, CoordinatorNotAvailable)
}

async fn commit(
    shard: &Shard,
    request: &Arc<TxnOffsetCommitRequest>,
    version: i16,
) -> Result<TxnOffsetCommitResponse, Refused> {
    let partition = shard.coordinator_of::<GroupCoordinator>(&request.group_id);
    let partition = partition.map_err(|refused| Refused::new(CoordinatorNotAvailable, refused))?;
    let writer = Writer {
        transactional_id: &request.transactional_id,
        producer: producer(request.producer_id, request.producer_epoch),
        protocol: match version {
            5.. => Version::EpochBump,
            _ => Version::Classic,
        },
        knows_abortable: version >= 4,
    };
    let guards = verify(shard, writer, vec![Ok((partition, Some(NO_SEQUENCE)))]);
    let (guard, Producer { id, epoch }) = (guards.await.remove(0)?, writer.producer);
    // Where verification is off, these could get a batch that no marker can end.
    if id.0 < 0 || epoch < 0 {
        return Err(Refused::new(
            InvalidProducerIdMapping,
            "it names no producer",
        ));
    }
    let (stamp, request) = (
        Stamp {
            id,
            epoch,
            sequence: NO_SEQUENCE,
        },
        request.clone(),
    );
    let taken = shard.node.on_owner(partition, async move |shard| {
        // A marker needs the coordinator too, so none comes between the check and the append.
        let step = async |groups: &mut GroupCoordinator, partition: &Partition| {
            partition.check_verified(stamp, guard)?;
            Ok(groups.commit_in_transaction(&request, now_ms()))
        };
        shard.check_intent(partition, Intent::Write)?;
        shard.coordinate_here(partition, step).await
    });
    let taken = taken.await;
    settle(taken.map_err(|gone| Refused::new(NotCoordinator, gone))?).await?
}

/// As in Kafka, the partitions that do not exist come first, with their own error.
fn refusal(
    request: &TxnOffsetCommitRequest,
    exists: impl Fn(&str, i32) -> bool,
    code: ResponseError,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        let (known, unknown): (Vec<_>, Vec<_>) =
            indexes.partition(|&index| exists(&topic.name, index));
        let unknown = unknown
            .into_iter()
            .map(|index| (index, UnknownTopicOrPartition));
        let codes = unknown.chain(known.into_iter().map(|index| (index, code)));
        let partitions = codes.map(|(index, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code.code())
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
