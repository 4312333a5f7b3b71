//! What a client may expect of one broker. tests/node runs these scenarios on doppel, and
//! tests/kafka runs them on Kafka, which shows that they expect the right thing.
//!
//! Kafka's broker is shared, so each scenario names its topics after itself.

mod configs;
mod fetch;
mod frames;
mod librdkafka;
mod produce;
pub mod versions;
