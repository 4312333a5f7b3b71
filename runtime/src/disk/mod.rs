//! The one interface for all file I/O, so that tests can put a simulated disk under the real code.

pub(crate) mod blocking;
mod file_system;
pub(crate) mod resume;
mod sim;
mod sim_file;
mod sim_state;
pub(crate) mod undo;

use std::io;
use std::path::Path;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::file_system::FileSystem;
pub use self::sim::SimDisk;
use crate::Frozen;

/// Records and settings are for the node's own user alone.
pub(crate) const FILE_MODE: u32 = 0o600;

/// A disk operation under way. One that is dropped may still take effect.
pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

/// A whole file in memory, read-only.
pub type Mapping = Box<dyn AsRef<[u8]> + Send>;

/// What to expect of a file that is being opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// It must exist.
    Existing,
    /// Create it if it does not exist.
    Create,
    /// Create it, or empty it.
    Empty,
}

/// Folders and their entries. A new, renamed or removed entry lasts through a power loss only
/// once its folder has been synced.
pub trait Disk {
    fn open<'a>(&'a self, path: &'a Path, how: Open) -> Io<'a, Rc<dyn File>>;

    /// Succeeds if the folder exists already. Its parent must.
    fn create_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;

    /// The sorted names in a folder. A folder that does not exist has none.
    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>>;

    /// Removes a file.
    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;

    /// Removes a folder that is empty.
    fn remove_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()>;

    /// Renames a file, replacing any that has the new name. For a move to another folder, sync the
    /// new folder first.
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()>;

    /// Maps a file that is only ever replaced, never changed in place.
    fn map<'a>(&'a self, path: &'a Path) -> Io<'a, Mapping>;
}

/// An open file. Reads and writes start at a block boundary and cover whole blocks.
pub trait File {
    /// Writes all of `blocks` or fails. Writes in flight must not share a block.
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()>;

    /// Gives fewer than `bytes` only at the end of the file.
    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen>;

    /// Makes the writes and size changes that have completed durable.
    fn sync(&self) -> Io<'_, ()>;

    fn size(&self) -> Io<'_, u64>;

    /// Grows the file to at least `size`, with space that reads as zeros.
    fn allocate(&self, size: u64) -> Io<'_, ()>;

    fn truncate(&self, size: u64) -> Io<'_, ()>;
}

/// Raises the soft limit on open files to the hard one, as the JVM does, and returns the limit.
pub fn raise_open_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    let limit = match setrlimit(Resource::Nofile, raised) {
        Ok(()) => maximum,
        Err(_) => current,
    };
    limit.map_or(usize::MAX, |limit| limit as usize)
}
