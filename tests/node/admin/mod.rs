//! Administration across restarts and crashes, beside mirrors, and where doppel differs from Kafka.

mod auto_creation;
mod deleting;
mod refusals;
mod restarts;
