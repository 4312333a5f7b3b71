//! The fault run: a source and a mirror of three processes each, Kafka's Java clients, faults and an
//! operator's commands, all from one seed. Afterwards a checker judges what the clients saw against the
//! logs. It uses none of the broker's code, and is no part of the `doppel` binary.

mod check;
mod clients;
mod ending;
mod history;
mod logs;
mod machine;
mod nemesis;
mod operator;
mod plan;
mod power;
mod run;
mod site;
mod stage;
pub mod switchboard;
mod wire;

pub use check::{Finding, Kind};
pub use plan::{FaultKind, Options, Source, Step};
pub use run::{Report, run};
