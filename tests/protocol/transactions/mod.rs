//! Transactional producers, and the calls that look at them.

pub mod client;
mod coordinator;
mod inspection;
mod offsets;
mod validation;
mod writes;

use kafka_protocol::messages::ApiKey;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[
    ApiKey::AddPartitionsToTxn,
    ApiKey::AddOffsetsToTxn,
    ApiKey::EndTxn,
    ApiKey::WriteTxnMarkers,
    ApiKey::TxnOffsetCommit,
    ApiKey::DescribeProducers,
    ApiKey::DescribeTransactions,
    ApiKey::ListTransactions,
];
