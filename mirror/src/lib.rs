//! Cluster mirroring: what a mirror adds to a fetcher.
//!
//! - `control`, on the control core: the commands, and the watch on each source's leaders.
//! - `shard`: each mirrored partition's driver, which does what its state machine says.
//! - `machine`: that state machine, without I/O.
//! - `verify`, on the control core: the comparison of two logs.
//!
//! The broker supplies the rest through [`ControlHost`] and [`ShardHost`]. The crate is internal to
//! the `doppel` binary.

mod control;
mod machine;
mod shard;
mod source_view;
mod state;
mod verify;

pub use control::*;
pub use shard::{Progress, ShardHost, ShardMirrors};
pub use source_view::SourceView;
pub use state::{STATE_TOPIC, StateError, StateRecord, StateTable};
pub use verify::{BatchSource, ReadError};
