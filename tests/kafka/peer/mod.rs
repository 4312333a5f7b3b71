//! Kafka's side of the tests: its clusters, its clients, and the data that they write.

mod compare;
pub mod fixture;
mod java;
mod load;
mod producer;
pub mod shared;
mod sharers;

pub use compare::{Batch, Logs, assert_mirrored, assert_replicated, difference};
pub use java::{Consumed, EARLIEST, Isolation, Java, LATEST, MAX_TIMESTAMP};
pub use load::Load;
pub use producer::{CODECS, Producer, Record, records};
pub use sharers::{Delivery, Sharers, planned};
