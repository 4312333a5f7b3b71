//! doppel against Apache Kafka and its clients. docs/testing.md says how to run these.

mod peer;
#[path = "../protocol/mod.rs"]
mod protocol;
#[path = "../rig/mod.rs"]
mod rig;

mod acl_sync;
mod admin;
mod alignment;
mod applications;
mod authorization;
mod byte_for_byte;
mod cluster;
mod comparison;
mod crashes;
mod differential;
mod failover;
mod fault_run;
mod features;
mod groups;
mod java_clients;
#[cfg(feature = "kcat-tests")]
mod kcat;
mod lifecycle;
mod many_partitions;
mod missed_records;
#[cfg(feature = "monitoring-tests")]
mod monitoring;
mod offsets;
mod positions;
mod refresh;
mod releases;
mod retention;
mod runbooks;
mod security;
mod share;
mod source_outage;
mod swap;
mod the_judge;
mod throttles;
mod topic_settings;
mod transactions;

/// What the scenarios of `protocol` run on in this program.
type Broker = peer::shared::LoneBroker;
