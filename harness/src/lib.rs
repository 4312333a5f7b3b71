//! Starts doppel and Kafka processes for benchmarks and tests.
