//! What the file system under a folder is like. These calls block.

use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, OFlags, accessat, fcntl_setfl, statfs, statvfs};
use rustix::io::Errno;

use crate::limits::BLOCK_BYTES;

/// The kernel's numbers for tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

#[derive(Clone, Copy, Debug)]
pub struct FileSystem {
    pub size_bytes: u64,
    /// For a user other than root.
    pub free_bytes: u64,
    /// Whether its files end with the machine's next restart.
    pub is_in_memory: bool,
}

impl FileSystem {
    pub fn under(folder: &Path) -> io::Result<Self> {
        let space = statvfs(folder)?;
        Ok(Self {
            size_bytes: space.f_blocks.saturating_mul(space.f_frsize),
            free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
            is_in_memory: IN_MEMORY.contains(&(statfs(folder)?.f_type as u32)),
        })
    }

    /// Fails unless this process may make files in the folder. A full disk passes.
    pub fn check_writable(folder: &Path) -> io::Result<()> {
        let rights = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
        Ok(accessat(CWD, folder, rights, AtFlags::EACCESS)?)
    }

    /// Fails unless the folder takes one more block.
    pub fn check_room(folder: &Path) -> io::Result<()> {
        tempfile::tempfile_in(folder)?.write_all(&[0; BLOCK_BYTES])
    }

    /// Tries it on a file without a name.
    pub fn has_direct_io(folder: &Path) -> io::Result<bool> {
        match fcntl_setfl(tempfile::tempfile_in(folder)?, OFlags::DIRECT) {
            Ok(()) => Ok(true),
            Err(Errno::INVAL) => Ok(false),
            Err(other) => Err(other.into()),
        }
    }
}
