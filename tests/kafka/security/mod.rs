//! TLS and SASL, to a real Kafka and from real clients.

mod clients;
mod java_logins;
#[cfg(feature = "kcat-tests")]
mod librdkafka;
mod refusals;
mod renewal;
mod search;
mod secrets;
mod site;
mod sources;
