//! Apache Kafka, run from pinned jars. It needs a JDK, 17 or later, and Maven.

mod builder;
mod cache;
mod cluster;
mod driver;
mod jvm;
mod release;

pub use builder::KafkaBuilder;
pub use cluster::Kafka;
pub use driver::Driver;
pub use jvm::run_tool;
pub use release::Release;
