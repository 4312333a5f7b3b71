//! The folder that a measurement writes in, and the room that it must leave on that disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use doppel_harness::Scratch;
use doppel_runtime::FileSystem;
use doppel_runtime::limits::PREALLOCATION_BYTES;

/// What stays free, unless that is more than a quarter of what was.
const RESERVE_BYTES: u64 = 2_000_000_000;
/// A partition's folder and small files.
const PARTITION_BYTES: u64 = 32 * 1024;

/// It is removed when it is dropped, or when this process ends.
pub struct Folder {
    own: Scratch,
    parent: PathBuf,
    reserve_bytes: u64,
}

impl Folder {
    /// The default is the current folder, as for a node's data.
    pub fn new_in(parent: Option<&Path>) -> Result<Self> {
        let parent = parent.unwrap_or(Path::new("."));
        let own = Scratch::new_in(parent).with_context(|| {
            format!("cannot write in {parent:?}; name another folder with --dir")
        })?;
        Ok(Self {
            reserve_bytes: RESERVE_BYTES.min(free_bytes(parent)? / 4),
            parent: parent.into(),
            own,
        })
    }

    pub fn path(&self) -> &Path {
        self.own.path()
    }

    pub fn is_in_memory(&self) -> bool {
        FileSystem::under(self.path()).is_ok_and(|disk| disk.is_in_memory)
    }

    /// Fails unless a node could store this much here.
    pub fn check_room(&self, bytes: u64, partitions: usize) -> Result<()> {
        // A node preallocates ahead of what it has written.
        let fixed = PREALLOCATION_BYTES as u64 + partitions as u64 * PARTITION_BYTES;
        let needed = (bytes.saturating_add(bytes / 2)).saturating_add(fixed + self.reserve_bytes);
        let free = free_bytes(self.path())?;
        ensure!(
            needed <= free,
            "the benchmark needs {} MB in {:?}, which has {} MB free; lower --size or name another folder with --dir",
            needed / 1_000_000,
            self.parent,
            free / 1_000_000
        );
        Ok(())
    }

    /// Fails once the disk is down to its reserve, whoever has filled it.
    pub fn check_reserve(&self) -> Result<()> {
        let free = free_bytes(self.path())?;
        ensure!(
            free >= self.reserve_bytes,
            "the benchmark stopped with only {} MB free in {:?}; lower --size or name another folder with --dir",
            free / 1_000_000,
            self.parent
        );
        Ok(())
    }

    /// Deletes all that is in it and commits that, so that the next turn does not pay for it.
    pub fn clear(&self) -> Result<()> {
        let clear = || {
            for entry in fs::read_dir(self.path())? {
                match entry?.path() {
                    path if path.is_dir() => fs::remove_dir_all(path)?,
                    path => fs::remove_file(path)?,
                }
            }
            fs::File::open(self.path())?.sync_all()
        };
        clear().with_context(|| format!("cannot empty {:?}", self.path()))
    }
}

fn free_bytes(folder: &Path) -> Result<u64> {
    let disk = FileSystem::under(folder).with_context(|| format!("cannot inspect {folder:?}"))?;
    Ok(disk.free_bytes)
}

#[test]
fn a_disk_that_is_down_to_its_reserve_stops_the_run() {
    let parent = tempfile::tempdir().unwrap();
    let mut folder = Folder::new_in(Some(parent.path())).unwrap();
    folder.check_reserve().unwrap();
    folder.reserve_bytes = u64::MAX / 2;
    let error = folder.check_reserve().unwrap_err().to_string();
    assert!(
        error.contains("MB free") && error.contains("--dir"),
        "{error}"
    );
}
