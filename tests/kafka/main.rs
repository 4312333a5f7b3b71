//! doppel against Apache Kafka.
