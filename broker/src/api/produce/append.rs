//! Takes validated batches to their logs, by way of the coordinator where they open a transaction.

use doppel_coordinator::Producer;
use doppel_coordinator::transaction::Version;
use doppel_replica::{Produced, Refused};
use doppel_runtime::PartitionId;
use doppel_storage::{Guard, Stamp};
use kafka_protocol::ResponseError::{
    ConcurrentTransactions, CoordinatorNotAvailable, InvalidProducerEpoch,
    InvalidProducerIdMapping, InvalidRecord, InvalidTimestamp, InvalidTxnState, NetworkException,
    NotCoordinator, NotEnoughReplicas, OutOfOrderSequenceNumber, UnknownServerError,
};

use super::validate::{Batch, Rejection};
use crate::api::transactions::verify::{ATTEMPTS, Writer, verify};
use crate::shard::Shard;

const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS_PARTITIONS: i16 = 12;

/// What a request has for one partition. A rejected batch still goes to the partition, since Kafka
/// puts the transaction's errors first, and tells where the log starts.
pub(super) struct Offer {
    pub(super) partition: PartitionId,
    /// Set if the batch is transactional.
    pub(super) stamp: Option<Stamp>,
    pub(super) batch: Result<Batch, Rejection>,
}

pub(super) type Appended = Result<(PartitionId, Result<Produced, Rejection>), Refused>;

pub(super) async fn append_all(
    shard: &Shard,
    offers: Vec<Result<Offer, Refused>>,
    transactional_id: Option<&str>,
    version: i16,
    needs_all: bool,
) -> Vec<Appended> {
    let stamps = offers.iter().flatten().filter_map(|offer| offer.stamp);
    let mut producers = stamps.map(|Stamp { id, epoch, .. }| Producer { id, epoch });
    let Some((producer, transactional_id)) = producers.next().zip(transactional_id) else {
        let unguarded = |offer: Offer| (offer.partition, (offer.batch, Guard::NONE));
        return append(
            shard,
            offers.into_iter().map(|it| it.map(unguarded)).collect(),
            needs_all,
        )
        .await;
    };
    if producers.any(|other| other != producer) {
        let cause = "the transactional batches of a request must have one producer ID and epoch";
        return vec![Err(Refused::new(InvalidProducerIdMapping, cause)); offers.len()];
    }
    let writer = Writer {
        transactional_id,
        producer,
        protocol: match version {
            FIRST_THAT_ADDS_PARTITIONS.. => Version::EpochBump,
            _ => Version::Classic,
        },
        knows_abortable: version >= FIRST_WITH_ABORTABLE,
    };
    let mut appended = append_verified(shard, writer, offers.iter().collect()).await;
    for _ in 1..ATTEMPTS {
        let is_void = |it: &Appended| matches!(it, Ok((_, Err(it))) if it.refused.is_unverified());
        let void = appended
            .iter_mut()
            .zip(&offers)
            .filter(|(it, _)| is_void(it));
        let (results, again): (Vec<_>, Vec<_>) = void.unzip();
        for (result, anew) in results
            .into_iter()
            .zip(append_verified(shard, writer, again).await)
        {
            *result = anew;
        }
    }
    appended
}

async fn append_verified(
    shard: &Shard,
    writer: Writer<'_>,
    offers: Vec<&Result<Offer, Refused>>,
) -> Vec<Appended> {
    let offers = offers
        .into_iter()
        .map(|offer| offer.as_ref().map_err(Refused::clone));
    let write = |offer: &Offer| (offer.partition, offer.stamp.map(|stamp| stamp.sequence));
    let guards = verify(
        shard,
        writer,
        offers.clone().map(|it| it.map(write)).collect(),
    )
    .await;
    // A producer retries this code without looking for a leader, however old it is.
    let retriable = |refused: Refused| match refused.code {
        ConcurrentTransactions if writer.protocol == Version::EpochBump => refused,
        ConcurrentTransactions | CoordinatorNotAvailable | NotCoordinator | NetworkException => {
            Refused::new(NotEnoughReplicas, refused)
        }
        _ => refused,
    };
    let guarded = offers.zip(guards).map(|(offer, guard)| {
        let (offer, guard) = (offer?, guard.map_err(retriable)?);
        Ok((offer.partition, (offer.batch.clone(), guard)))
    });
    append(shard, guarded.collect(), true).await
}

type Guarded = Result<(PartitionId, (Result<Batch, Rejection>, Guard)), Refused>;

async fn append(shard: &Shard, batches: Vec<Guarded>, needs_all: bool) -> Vec<Appended> {
    let appended = shard
        .node
        .on_partitions(batches, move |partition, (batch, guard)| async move {
            let mut produced = match batch {
                Ok((header, body)) => partition
                    .produce(header, &body, guard, needs_all)
                    .await
                    .map_err(Rejection::from),
                Err(rejection) => Err(rejection),
            };
            if let Err(rejection) = &mut produced
                && let InvalidRecord
                | InvalidTimestamp
                | UnknownServerError
                | OutOfOrderSequenceNumber
                | InvalidProducerEpoch
                | InvalidTxnState = rejection.refused.code
            {
                rejection.log_start_offset = Some(partition.log()?.start_offset());
            }
            Ok((partition.id, produced))
        });
    appended.await
}
