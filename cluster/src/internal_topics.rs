//! The topics that the node keeps its own state in. Clients may read them, and never write them.

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub const MIRROR_STATE_TOPIC: &str = "__mirror_state";
/// Kafka's name for its metadata log, which no topic may have.
pub const KAFKA_METADATA_TOPIC: &str = "__cluster_metadata";

pub fn is_internal_topic(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, MIRROR_STATE_TOPIC].contains(&name)
}
