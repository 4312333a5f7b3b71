//! Logs on disk: record batches, segments, indexes, epoch history, producer state, the journal and
//! recovery. docs/storage.md gives the formats and the reasons.
//!
//! A [`Store`] and its [`Log`]s belong to one shard. [`batch`], [`frames`] and the whole-file
//! functions run anywhere. The crate is internal to the `doppel` binary.

pub mod batch;
mod data_folder;
mod deletion;
mod epochs;
mod error;
pub mod frames;
mod handover;
mod index;
mod journal;
mod log;
mod open_files;
mod producers;
mod sealed;
mod store;
mod summary;
mod whole_file;
mod write_queue;

pub use data_folder::{DataFolders, FolderError, Inspected};
pub use deletion::DeletedLogs;
pub use epochs::EpochHistory;
pub use error::StorageError;
pub use handover::Released;
pub use index::{AbortedTransaction, Index};
pub use journal::{SyncedPoints, replay_journals};
pub use log::{
    Compaction, DIVERGED_FOLDER, Damage, Log, LogConfig, Mended, Past, Repair, Replacement, Run,
    Scrubbed, TimedOffset,
};
pub use producers::*;
pub use store::{Store, StoreOptions};
pub use whole_file::{read_file, read_sealed_file, replace_file};
pub use write_queue::{LiveWrites, Precedence};
