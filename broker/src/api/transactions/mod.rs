//! The APIs of producers and their transactions.

mod add_offsets_to_txn;
pub(super) mod add_partitions_to_txn;
mod describe_producers;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod repeats;
mod txn_offset_commit;
pub(super) mod verify;
pub(super) mod write_txn_markers;

use doppel_coordinator::Producer;
use doppel_runtime::ProducerId;
use kafka_protocol::{ResponseError, messages};

use super::table::{Api, api};

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(InitProducerId, 0..=5, init_producer_id::answer, ""),
    api!(AddPartitionsToTxn, 0..=5, add_partitions_to_txn::answer, ""),
    api!(AddOffsetsToTxn, 0..=4, add_offsets_to_txn::answer, ""),
    api!(EndTxn, 0..=5, end_txn::answer, "The answer waits up to a second for the markers."),
    api!(WriteTxnMarkers, 1..=1, write_txn_markers::answer, "A running mirror's topics refuse it."),
    api!(TxnOffsetCommit, 0..=5, txn_offset_commit::answer, ""),
    api!(DescribeProducers, 0..=0, describe_producers::answer, ""),
    api!(DescribeTransactions, 0..=0, describe_transactions::answer, ""),
    api!(ListTransactions, 0..=2, list_transactions::answer, ""),
];

fn producer(id: messages::ProducerId, epoch: i16) -> Producer {
    let id = ProducerId(id.0);
    Producer { id, epoch }
}

/// The code on the wire, for a client that may be older than `PRODUCER_FENCED`.
fn error_code<T>(result: Result<T, ResponseError>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ResponseError::ProducerFenced) if !knows_fenced => {
            ResponseError::InvalidProducerEpoch.code()
        }
        Err(error) => error.code(),
    }
}
