//! A seeded disk in memory, for tests. Operations complete out of order, and the power can fail.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::Poll;

use fastrand::Rng;

use super::sim_file::SimFile;
use super::sim_state::{Contents, Entry, Inode, Relink, is_folder, relink};
use super::{Disk, File, Io, Mapping, Open};
use crate::limits::BLOCK_BYTES;

#[derive(Default)]
pub(super) struct Machine {
    rng: Rng,
    pub(super) contents: Contents,
    boot: u64,
    tickets: u64,
    steps_left: Option<u64>,
    pub(super) full: bool,
    pub(super) fail_next_sync: bool,
    fail_next_folder_sync: bool,
    pub(super) fail_next_write: Option<PathBuf>,
    pub(super) ignore_syncs: bool,
}

impl Machine {
    pub(super) fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    fn relink(&mut self, change: Relink) {
        relink(&mut self.contents.entries, &change);
        let ticket = self.ticket();
        self.contents.unsynced_entries.insert(ticket, change);
    }

    fn create(&mut self, path: &Path, entry: Entry) -> io::Result<()> {
        if !is_folder(&self.contents.entries, path.parent().unwrap_or(path)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if self.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.relink(vec![(path.to_owned(), Some(entry))]);
        Ok(())
    }

    pub(super) fn inode(&self, path: &Path) -> io::Result<usize> {
        match self.contents.entries.get(path) {
            Some(Entry::File(inode)) => Ok(*inode),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// One boot's view of the disk, whose only folder at first is `/`. It runs on any executor.
#[derive(Clone)]
pub struct SimDisk {
    machine: Rc<RefCell<Machine>>,
    boot: u64,
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let machine = Machine {
            rng: Rng::with_seed(seed),
            ..Machine::default()
        };
        Self {
            machine: Rc::new(RefCell::new(machine)),
            boot: 0,
        }
    }

    /// Everything fails after this many more steps. An operation takes one or two.
    pub fn halt_after(&self, steps: u64) {
        self.machine.borrow_mut().steps_left = Some(steps);
    }

    pub fn is_halted(&self) -> bool {
        let machine = self.machine.borrow();
        machine.boot != self.boot || machine.steps_left == Some(0)
    }

    /// Cuts the power and gives the next boot's view. This view fails from now on.
    #[must_use]
    pub fn lose_power(&self) -> Self {
        self.next_boot(Contents::lose_power)
    }

    /// Like [`Self::lose_power`] for `kill -9`: nothing is lost yet, and nothing is synced.
    #[must_use]
    pub fn kill(&self) -> Self {
        self.next_boot(Contents::kill)
    }

    /// While full, the disk refuses new entries and writes that grow a file.
    pub fn set_full(&self, full: bool) {
        self.machine.borrow_mut().full = full;
    }

    /// The next sync of a file fails and forgets the file's unsynced writes, as Linux may.
    pub fn fail_next_sync(&self) {
        self.machine.borrow_mut().fail_next_sync = true;
    }

    /// The next sync of a folder fails, and makes nothing durable.
    pub fn fail_next_folder_sync(&self) {
        self.machine.borrow_mut().fail_next_folder_sync = true;
    }

    /// Calls off the failures that are still to come, and makes room. Reads no longer see what a failed sync
    /// has forgotten, as is always so with O_DIRECT.
    pub fn heal(&self) {
        let machine = &mut *self.machine.borrow_mut();
        (machine.full, machine.fail_next_write) = (false, None);
        (machine.fail_next_sync, machine.fail_next_folder_sync) = (false, false);
        for inode in &mut machine.contents.inodes {
            inode.content.clone_from(&inode.durable);
            (inode.unsynced.values()).for_each(|change| change.apply(&mut inode.content));
        }
    }

    /// Reads of the block that holds this byte fail with EIO, until it is written again.
    pub fn spoil_block(&self, path: &Path, position: usize) {
        let mut machine = self.machine.borrow_mut();
        let inode = machine.inode(path).expect("the file to spoil exists");
        (machine.contents.inodes[inode].bad_blocks).insert(position - position % BLOCK_BYTES);
    }

    /// Every file with its content, without taking a step.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let machine = self.machine.borrow();
        let file = |path: &PathBuf| {
            let content = &machine.contents.inodes[machine.inode(path).ok()?].content;
            Some((path.clone(), content.clone()))
        };
        machine.contents.entries.keys().filter_map(file).collect()
    }

    /// Another disk that holds the same, synced or not, and has no faults to come.
    #[must_use]
    pub fn copy(&self, seed: u64) -> Self {
        let (copy, machine) = (Self::new(seed), self.machine.borrow());
        let mut theirs = copy.machine.borrow_mut();
        (theirs.contents, theirs.tickets) = (machine.contents.clone(), machine.tickets);
        drop(theirs);
        copy
    }

    /// The next write to this file fails, and changes nothing.
    pub fn fail_next_write(&self, path: &Path) {
        self.machine.borrow_mut().fail_next_write = Some(path.to_owned());
    }

    /// Makes every sync of a file do nothing, to prove that a test depends on them.
    pub fn ignore_syncs(&self) {
        self.machine.borrow_mut().ignore_syncs = true;
    }

    /// How often this file has been synced.
    pub fn syncs_of(&self, path: &Path) -> usize {
        let machine = self.machine.borrow();
        let inode = machine.inode(path).expect("the file exists");
        machine.contents.inodes[inode].syncs
    }

    /// Changes a file behind its user's back.
    pub fn damage(&self, path: &Path, change: impl Fn(&mut Vec<u8>)) {
        let mut machine = self.machine.borrow_mut();
        let inode = machine.inode(path).expect("the file to damage exists");
        let inode = &mut machine.contents.inodes[inode];
        change(&mut inode.content);
        change(&mut inode.durable);
    }

    fn next_boot(&self, end: impl FnOnce(&mut Contents, &mut Rng)) -> Self {
        let machine = &mut *self.machine.borrow_mut();
        end(&mut machine.contents, &mut machine.rng);
        machine.boot += 1;
        machine.steps_left = None;
        Self {
            machine: self.machine.clone(),
            boot: machine.boot,
        }
    }

    /// Lets other tasks overtake this one, then takes a step unless the machine has halted.
    pub(super) async fn step(&self) -> io::Result<RefMut<'_, Machine>> {
        let mut turns = {
            let rng = &mut self.machine.borrow_mut().rng;
            let longest = if rng.u8(..8) == 0 { 60 } else { 4 };
            rng.u8(..longest)
        };
        poll_fn(|task| {
            if turns == 0 {
                return Poll::Ready(());
            }
            turns -= 1;
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        if self.is_halted() {
            return Err(io::Error::other("the simulated machine has halted"));
        }
        let mut machine = self.machine.borrow_mut();
        machine.steps_left = machine.steps_left.map(|steps| steps - 1);
        Ok(machine)
    }
}

impl Disk for SimDisk {
    fn open<'a>(&'a self, path: &'a Path, how: Open) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            let (inode, existed) = {
                let mut machine = self.step().await?;
                match machine.inode(path) {
                    Ok(inode) => (inode, true),
                    Err(error) if how == Open::Existing => return Err(error),
                    Err(_) => {
                        let inode = machine.contents.inodes.len();
                        machine.create(path, Entry::File(inode))?;
                        machine.contents.inodes.push(Inode::default());
                        (inode, false)
                    }
                }
            };
            let disk = self.clone();
            let file = SimFile { disk, inode };
            if existed && how == Open::Empty {
                file.truncate(0).await?;
            }
            Ok(Rc::new(file) as Rc<dyn File>)
        })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let mut machine = self.step().await?;
            if is_folder(&machine.contents.entries, path) {
                return Ok(());
            }
            machine.create(path, Entry::Folder)
        })
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let begun = self.step().await?.ticket();
            let machine = &mut *self.step().await?;
            if std::mem::take(&mut machine.fail_next_folder_sync) {
                return Err(io::Error::other("simulated I/O error"));
            }
            let contents = &mut machine.contents;
            if !is_folder(&contents.entries, path) {
                return Err(io::ErrorKind::NotFound.into());
            }
            contents.unsynced_entries.retain(|&ticket, change| {
                let covered = ticket < begun && change[0].0.parent() == Some(path);
                if covered {
                    relink(&mut contents.durable_entries, change);
                }
                !covered
            });
            Ok(())
        })
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        Box::pin(async move {
            let machine = self.step().await?;
            let paths = machine.contents.entries.keys();
            let inside = paths.filter(|entry| entry.parent() == Some(path));
            let names = inside.filter_map(|entry| entry.file_name()?.to_str());
            Ok(names.map(str::to_owned).collect())
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let mut machine = self.step().await?;
            machine.inode(path)?;
            machine.relink(vec![(path.to_owned(), None)]);
            Ok(())
        })
    }

    fn remove_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let mut machine = self.step().await?;
            let entries = &machine.contents.entries;
            if !is_folder(entries, path) {
                return Err(io::ErrorKind::NotFound.into());
            }
            if entries.keys().any(|entry| entry.parent() == Some(path)) {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
            // They are the old folder's, and must not turn up in a new one of its name.
            let unsynced = &mut machine.contents.unsynced_entries;
            unsynced.retain(|_, change| change[0].0.parent() != Some(path));
            machine.relink(vec![(path.to_owned(), None)]);
            Ok(())
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let mut machine = self.step().await?;
            let file = Entry::File(machine.inode(from)?);
            machine.relink(vec![(from.to_owned(), None), (to.to_owned(), Some(file))]);
            Ok(())
        })
    }

    fn map<'a>(&'a self, path: &'a Path) -> Io<'a, Mapping> {
        Box::pin(async move {
            let machine = self.step().await?;
            let inode = &machine.contents.inodes[machine.inode(path)?];
            inode.check_readable(0..inode.content.len())?;
            Ok(Box::new(inode.content.clone()) as Mapping)
        })
    }
}
