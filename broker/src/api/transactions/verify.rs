//! Makes sure that the coordinator knows of a partition before a transaction first writes to it.

use doppel_coordinator::Producer;
use doppel_coordinator::transaction::{Partitions, Version};
use doppel_replica::Refused;
use doppel_runtime::PartitionId;
use doppel_storage::{Guard, Stamp};
use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, InvalidProducerEpoch, InvalidProducerIdMapping, InvalidTxnState,
    NetworkException, ProducerFenced, TransactionAbortable,
};

use crate::shard::Shard;
use crate::shard::transactions::Enlistment;

/// A write whose guard is void is verified again, up to this many times in all.
pub(in crate::api) const ATTEMPTS: usize = 3;

/// A producer that writes in a transaction.
#[derive(Clone, Copy)]
pub(in crate::api) struct Writer<'a> {
    pub(in crate::api) transactional_id: &'a str,
    pub(in crate::api) producer: Producer,
    pub(in crate::api) protocol: Version,
    /// Whether its request's version has `TRANSACTION_ABORTABLE`.
    pub(in crate::api) knows_abortable: bool,
}

/// Gives the guard for each write, which is named by its first sequence if it is transactional. Under
/// [`Version::EpochBump`] it adds the partitions.
pub(in crate::api) async fn verify(
    shard: &Shard,
    writer: Writer<'_>,
    writes: Vec<Result<(PartitionId, Option<i32>), Refused>>,
) -> Vec<Result<Guard, Refused>> {
    let Writer {
        producer, protocol, ..
    } = writer;
    let adds = protocol == Version::EpochBump;
    if !adds && !shard.node.settings.transactions.verifies_partitions {
        return Vec::from_iter(writes.into_iter().map(|write| write.map(|_| Guard::WAIVED)));
    }
    let begun = shard
        .node
        .on_partitions(writes, move |partition, sequence| async move {
            let Producer { id, epoch } = producer;
            let guard = match sequence {
                Some(sequence) => partition.begin_verification(
                    Stamp {
                        id,
                        epoch,
                        sequence,
                    },
                    adds,
                )?,
                None => Guard::NONE,
            };
            Ok((guard, partition.topic.clone(), partition.id.index))
        });
    let (begun, mut wanted) = (begun.await, Partitions::new());
    for (_, topic, index) in begun.iter().flatten().filter(|it| it.0 != Guard::NONE) {
        wanted.entry(topic.to_string()).or_default().insert(*index);
    }
    let missing = match wanted.is_empty() {
        true => Ok(wanted),
        false => {
            let enlistment = Enlistment {
                id: writer.transactional_id.to_owned(),
                producer,
                partitions: wanted,
                adds,
            };
            shard.enlist(enlistment).await
        }
    };
    let guards = begun.into_iter().map(|begun| {
        let (guard, topic, index) = begun?;
        match &missing {
            _ if guard == Guard::NONE => Ok(guard),
            Err(code) => Err(refusal(*code)),
            Ok(missing) if missing.get(&*topic).is_some_and(|it| it.contains(&index)) => {
                Err(Refused::new(
                    if writer.knows_abortable {
                        TransactionAbortable
                    } else {
                        InvalidTxnState
                    },
                    "the partition is not part of an open transaction; abort, and begin another",
                ))
            }
            Ok(_) => Ok(guard),
        }
    });
    guards.collect()
}

fn refusal(code: ResponseError) -> Refused {
    match code {
        ProducerFenced => Refused::new(
            InvalidProducerEpoch,
            "the transaction has timed out, or a newer producer has this transactional ID",
        ),
        InvalidProducerIdMapping => Refused::new(
            code,
            "the transactional ID does not have this producer ID; start a new producer",
        ),
        ConcurrentTransactions => {
            Refused::new(code, "the last transaction is still ending; try again")
        }
        NetworkException => Refused::new(
            code,
            "the transaction coordinator cannot be reached; try again",
        ),
        _ => Refused::new(code, format!("the transaction coordinator answered {code}")),
    }
}
