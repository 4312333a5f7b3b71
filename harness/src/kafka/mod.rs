//! Apache Kafka, run from pinned jars. It needs a JDK, 17 or later, and Maven.

mod builder;
mod cluster;
mod driver;
mod jars;
mod jvm;
mod release;

pub use builder::KafkaBuilder;
pub use cluster::Kafka;
pub use driver::{Driver, ToolOutcome};
pub(crate) use jvm::application_command;
pub use jvm::{mirror_maker_command, run_tool};
pub use release::Release;
