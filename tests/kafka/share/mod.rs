//! Share groups under real clients. `applications/tools` has Kafka's tools for them.

mod crashes;
mod draining;
mod librdkafka;
mod mirroring;
mod newest;
mod plan;
pub mod queue;

use crate::applications::server::{Kind, Server};

fn doppel() -> Server {
    Server::start(Kind::Doppel)
}
