//! Starts and stops doppel and Kafka processes on loopback, for the tests, `doppel demo` and
//! `doppel bench`. It blocks the calling thread and runs on no core of a node. It is internal to
//! the binary.

mod application;
mod cache;
mod files;
pub mod kafka;
mod node;
mod port;
mod process;
mod scratch;
pub mod security;
mod voters;

pub use application::Application;
pub use files::files_in;
pub use node::{Node, NodeBuilder};
pub use port::Port;
pub use process::run_to_end;
pub use scratch::Scratch;
pub use voters::Voters;
