//! What a client may expect of one broker. tests/node runs these scenarios on doppel, and
//! tests/kafka runs them on Kafka, which shows that they expect the right thing.
//!
//! Kafka's broker is shared, so each scenario names its topics after itself.

pub mod admin;
mod configs;
pub mod features;
mod fetch;
mod frames;
mod groups;
mod librdkafka;
mod produce;
pub mod quotas;
pub mod retention;
mod sasl;
pub mod share;
pub mod transactions;
mod versions;

/// The APIs that a scenario tries at every version.
pub fn covered() -> Vec<kafka_protocol::messages::ApiKey> {
    let lists = [
        versions::COVERED,
        groups::COVERED,
        transactions::COVERED,
        retention::COVERED,
        admin::COVERED,
        features::COVERED,
        sasl::COVERED,
        share::COVERED,
    ];
    lists.concat()
}
