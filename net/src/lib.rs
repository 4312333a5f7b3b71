//! Kafka framing and client connections.
