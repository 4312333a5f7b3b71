// Producers and transactions.

/// The memory for the transactional IDs of one partition of `__transaction_state`, and for their
/// partitions. Past it, new ones are refused.
pub const TRANSACTION_STATE_BYTES: usize = 32 * MIB;
/// The transactional IDs that a coordinator aborts or expires in one step.
pub const TRANSACTIONS_AT_ONCE: usize = 256;
/// The producers whose first batch a partition is verifying. Past it, all are verified again.
pub const VERIFICATIONS: usize = 4096;
/// The refused records that one Produce response names.
pub const RECORD_ERRORS: usize = 10_000;
/// A batch that is larger than this, as sent or once decompressed, is validated off the shard.
pub const SHARD_VALIDATION_BYTES: usize = 2 * MIB;
/// The producers and partitions that a response lists for what its request names more than once.
pub const REPEATED_ENTRIES: usize = 10_000;
