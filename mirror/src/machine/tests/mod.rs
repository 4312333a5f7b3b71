//! The machine in a simulated world, on a virtual clock.

mod crashes;
mod model;
mod scenarios;
mod source;
mod world;
