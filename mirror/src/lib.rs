//! Cluster mirroring: what a mirror adds to a fetcher.
//!
//! - `control`, on the control core: the commands, the syncs, and the watch on each source's leaders.
//! - `shard`: each mirrored partition's driver, which does what its state machine says.
//! - `machine`: that state machine, without I/O.
//! - `verify`, on the control core: the comparison of two logs.
//!
//! The broker supplies the rest through [`ControlHost`] and [`ShardHost`]. The crate is internal to
//! the `doppel` binary.

mod control;
mod machine;
mod shard;
#[cfg(test)]
mod simulation;
mod source_view;
mod state;
mod verify;

pub use control::*;
pub use shard::{
    FigureRound, MirrorFigures, PartitionLag, Progress, ShardHost, ShardMirrors, Standings,
};
pub use source_view::SourceView;
pub use state::{Admitted, STATE_TOPIC, StateError, StateRecord, StateTable, Tenure};
pub use verify::{BatchSource, ReadError};
