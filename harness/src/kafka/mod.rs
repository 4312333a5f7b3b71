//! Apache Kafka, run from pinned jars. It needs a JDK, 17 or later, and Maven.

mod cache;
mod cluster;
mod driver;
mod jvm;
mod release;
mod scratch;

pub use cluster::{Kafka, KafkaBuilder};
pub use driver::Driver;
pub use jvm::run_tool;
pub use release::Release;
