//! The machine in a simulated world, on a virtual clock.

mod crashes;
mod elections;
mod log;
mod model;
mod replicas;
mod scenarios;
mod source;
mod world;
