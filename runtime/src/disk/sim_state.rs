//! What a simulated disk holds, and what a power loss leaves of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub(super) enum Change {
    Write { position: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl Change {
    pub(super) fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Self::Write { position, bytes } => {
                let end = position + bytes.len();
                content.resize(content.len().max(end), 0);
                content[*position..end].copy_from_slice(bytes);
            }
            Self::Resize(size) => content.resize(*size, 0),
        }
    }

    /// Each sector ends up old, new or as noise. Noise is harsher than most real disks are.
    fn tear(&self, content: &mut Vec<u8>, rng: &mut Rng) {
        let Self::Write { position, bytes } = self else {
            return;
        };
        let harm = rng.f32() * rng.f32();
        for (index, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
            let mut bytes = sector.to_vec();
            if rng.f32() < harm {
                if rng.bool() {
                    continue;
                }
                rng.fill(&mut bytes);
            }
            let position = position + index * SECTOR_BYTES;
            Self::Write { position, bytes }.apply(content);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    /// What reads see.
    pub(super) content: Vec<u8>,
    pub(super) durable: Vec<u8>,
    /// By ticket: changes that have begun, and changes that are complete but not synced.
    pub(super) in_flight: BTreeMap<u64, Change>,
    pub(super) unsynced: BTreeMap<u64, Change>,
    pub(super) syncs: usize,
    /// Where each starts.
    pub(super) bad_blocks: BTreeSet<usize>,
}

impl Inode {
    pub(super) fn check_readable(&self, bytes: Range<usize>) -> io::Result<()> {
        match self.bad_blocks.range(bytes).next() {
            Some(_) => Err(io::Error::from_raw_os_error(libc::EIO)),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    Folder,
    File(usize),
}

pub(super) type Entries = BTreeMap<PathBuf, Entry>;

/// Entries of one folder that change together. `None` removes one.
pub(super) type Relink = Vec<(PathBuf, Option<Entry>)>;

pub(super) fn relink(entries: &mut Entries, change: &Relink) {
    for (path, entry) in change {
        match entry {
            Some(entry) => entries.insert(path.clone(), *entry),
            None => {
                // A folder that is made again under this name is another one.
                if entries.get(path) == Some(&Entry::Folder) {
                    entries.retain(|inside, _| !inside.starts_with(path));
                }
                entries.remove(path)
            }
        };
    }
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) inodes: Vec<Inode>,
    pub(super) entries: Entries,
    pub(super) durable_entries: Entries,
    pub(super) unsynced_entries: BTreeMap<u64, Relink>,
}

pub(super) fn is_folder(entries: &Entries, path: &Path) -> bool {
    path.parent().is_none() || entries.get(path) == Some(&Entry::Folder)
}

impl Contents {
    /// The process dies. The kernel completes or drops its writes, and syncs nothing.
    pub(super) fn kill(&mut self, rng: &mut Rng) {
        for inode in &mut self.inodes {
            for (ticket, change) in std::mem::take(&mut inode.in_flight) {
                if rng.bool() {
                    change.apply(&mut inode.content);
                    inode.unsynced.insert(ticket, change);
                }
            }
        }
    }

    /// Whatever was not synced is dropped, kept or torn, in any order.
    pub(super) fn lose_power(&mut self, rng: &mut Rng) {
        let loss = rng.f32();
        for inode in &mut self.inodes {
            let unsynced = std::mem::take(&mut inode.unsynced).into_values();
            let in_flight = std::mem::take(&mut inode.in_flight).into_values();
            let mut changes: Vec<Change> = unsynced.chain(in_flight).collect();
            rng.shuffle(&mut changes);
            for change in changes {
                if rng.f32() >= loss {
                    change.apply(&mut inode.durable);
                } else if rng.bool() {
                    change.tear(&mut inode.durable, rng);
                }
            }
            inode.content.clone_from(&inode.durable);
        }
        for change in std::mem::take(&mut self.unsynced_entries).values() {
            if rng.f32() >= loss {
                relink(&mut self.durable_entries, change);
            }
        }
        let survivors = self.durable_entries.clone();
        let reachable = |path: &Path| path.ancestors().skip(1).all(|up| is_folder(&survivors, up));
        self.durable_entries.retain(|path, _| reachable(path));
        self.entries.clone_from(&self.durable_entries);
    }
}
