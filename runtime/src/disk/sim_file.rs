//! An open file of the simulated disk.

use std::io;

use super::sim::SimDisk;
use super::sim_state::Change;
use super::{File, Io};
use crate::Frozen;
use crate::buffer::Memory;
use crate::limits::BLOCK_BYTES;

pub(super) struct SimFile {
    pub(super) disk: SimDisk,
    pub(super) inode: usize,
}

fn blocks_of(change: &Change) -> std::ops::Range<usize> {
    match change {
        Change::Write { position, bytes } => *position..position + bytes.len(),
        Change::Resize(_) => 0..0,
    }
}

impl SimFile {
    async fn change(&self, change: Change) -> io::Result<()> {
        let begun = {
            let mut machine = self.disk.step().await?;
            let doomed = machine
                .fail_next_write
                .as_ref()
                .and_then(|path| machine.inode(path).ok());
            if doomed == Some(self.inode) {
                machine.fail_next_write = None;
                return Err(io::Error::other("simulated I/O error"));
            }
            let (ticket, full) = (machine.ticket(), machine.full);
            let inode = &mut machine.contents.inodes[self.inode];
            let blocks = blocks_of(&change);
            if full && blocks.end > inode.content.len() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let mut others = inode.in_flight.values().map(blocks_of);
            let shared = others.any(|other| other.start < blocks.end && blocks.start < other.end);
            assert!(!shared, "two writes in flight share a block");
            inode.in_flight.insert(ticket, change);
            ticket
        };
        let mut machine = self.disk.step().await?;
        let completed = machine.ticket();
        let inode = &mut machine.contents.inodes[self.inode];
        let change = inode.in_flight.remove(&begun).expect("it began above");
        change.apply(&mut inode.content);
        let written = blocks_of(&change);
        inode.bad_blocks.retain(|block| !written.contains(block));
        inode.unsynced.insert(completed, change);
        Ok(())
    }
}

impl File for SimFile {
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()> {
        let (position, bytes) = (position as usize, blocks.to_vec());
        assert!(position.is_multiple_of(BLOCK_BYTES) && bytes.len().is_multiple_of(BLOCK_BYTES));
        Box::pin(self.change(Change::Write { position, bytes }))
    }

    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen> {
        let position = position as usize;
        assert!(position.is_multiple_of(BLOCK_BYTES) && bytes.is_multiple_of(BLOCK_BYTES));
        Box::pin(async move {
            let machine = self.disk.step().await?;
            let inode = &machine.contents.inodes[self.inode];
            inode.check_readable(position..position + bytes)?;
            let content = &inode.content;
            let range = position.min(content.len())..(position + bytes).min(content.len());
            Ok(Frozen::new(Memory::Heap(content[range].to_vec()), None))
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async move {
            let begun = self.disk.step().await?.ticket();
            let machine = &mut *self.disk.step().await?;
            if machine.ignore_syncs {
                return Ok(());
            }
            let inode = &mut machine.contents.inodes[self.inode];
            inode.syncs += 1;
            let later = inode.unsynced.split_off(&begun);
            let covered = std::mem::replace(&mut inode.unsynced, later);
            if std::mem::take(&mut machine.fail_next_sync) {
                return Err(io::Error::other("simulated I/O error"));
            }
            for change in covered.values() {
                change.apply(&mut inode.durable);
            }
            Ok(())
        })
    }

    fn size(&self) -> Io<'_, u64> {
        Box::pin(async move {
            let machine = self.disk.step().await?;
            Ok(machine.contents.inodes[self.inode].content.len() as u64)
        })
    }

    fn allocate(&self, size: u64) -> Io<'_, ()> {
        Box::pin(async move {
            let mut machine = self.disk.step().await?;
            if machine.full {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let ticket = machine.ticket();
            let inode = &mut machine.contents.inodes[self.inode];
            // An empty write at the new end grows the file and can never shrink it.
            let growth = Change::Write {
                position: size as usize,
                bytes: Vec::new(),
            };
            growth.apply(&mut inode.content);
            inode.unsynced.insert(ticket, growth);
            Ok(())
        })
    }

    fn truncate(&self, size: u64) -> Io<'_, ()> {
        Box::pin(self.change(Change::Resize(size as usize)))
    }
}
