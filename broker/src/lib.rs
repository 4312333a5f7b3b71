//! The node: start-up, shard and control loops, and the Kafka APIs.
