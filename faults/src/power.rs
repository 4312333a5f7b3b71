//! Turns a kill into a power cut, by the node's undo log (`runtime/src/disk/undo.rs`).
//!
//! Each sector of a write that no sync covered is taken back or stays, by chance. Files' names and sizes
//! stay as they are: the simulated disk of the storage tests covers those.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use doppel_harness::files_in;
use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

struct Write<'a> {
    id: &'a str,
    position: u64,
    length: usize,
    old: &'a str,
    /// The line that says that it is complete.
    done_in: Option<usize>,
}

impl Write<'_> {
    fn overlaps(&self, other: &Write) -> bool {
        let end = |it: &Write| it.position + it.length as u64;
        self.position < end(other) && other.position < end(self)
    }
}

/// Says how many sectors it has changed. The node must have ended.
pub(crate) fn cut_power(data: &Path, undo_log: &Path, rng: &mut Rng) -> Result<usize> {
    let text = fs::read_to_string(undo_log);
    let text =
        text.context("a node keeps no undo log; a power cut needs a build with debug assertions")?;
    let paths: HashMap<u64, PathBuf> = (files_in(data)?.into_iter())
        .map(|path| Ok((path.metadata()?.ino(), path)))
        .collect::<Result<_>>()?;
    let (loss, mut changed) = ([1.0, 1.0, 0.5, 0.1][rng.usize(..4)], 0);
    for (inode, writes) in unsynced(&text) {
        let Some(path) = paths.get(&inode) else {
            continue;
        };
        let file = File::options().read(true).write(true).open(path)?;
        let size = file.metadata()?.len();
        for write in writes.iter().rev() {
            let mut old = BASE64_STANDARD.decode(write.old)?;
            old.resize(
                write
                    .length
                    .min(size.saturating_sub(write.position) as usize),
                0,
            );
            for (at, sector) in (write.position..)
                .step_by(SECTOR_BYTES)
                .zip(old.chunks(SECTOR_BYTES))
            {
                let mut new = vec![0; sector.len()];
                file.read_exact_at(&mut new, at)?;
                if new != sector && rng.f64() < loss {
                    file.write_all_at(sector, at)?;
                    changed += 1;
                }
            }
        }
        file.sync_all()?;
    }
    // All that is left has outlived the cut.
    fs::write(undo_log, "")?;
    Ok(changed)
}

/// For each inode, oldest first, the writes that were not complete when a sync began that has ended.
fn unsynced(text: &str) -> BTreeMap<u64, Vec<Write<'_>>> {
    let mut writes = BTreeMap::<u64, Vec<Write>>::new();
    // For a sync also the line of its beginning.
    let mut under_way = HashMap::<&str, (u64, Option<usize>)>::new();
    let mut take = |number: usize, line| -> Option<()> {
        match Vec::from_iter(str::split(line, ' '))[..] {
            ["empty", inode, "."] => _ = writes.remove(&inode.parse().ok()?),
            ["write", id, inode, position, length, old, "."] => {
                let (inode, position, length) = (
                    inode.parse().ok()?,
                    position.parse().ok()?,
                    length.parse().ok()?,
                );
                under_way.insert(id, (inode, None));
                let write = Write {
                    id,
                    position,
                    length,
                    old,
                    done_in: None,
                };
                // One whose caller left has no line for its end, but two in flight never share a block.
                let earlier = writes.entry(inode).or_default();
                for it in earlier.iter_mut().filter(|it| it.overlaps(&write)) {
                    it.done_in.get_or_insert(number);
                }
                earlier.push(write);
            }
            ["sync", id, inode, "."] => {
                _ = under_way.insert(id, (inode.parse().ok()?, Some(number)))
            }
            ["done", id, "."] => {
                let (inode, began) = under_way.remove(id)?;
                let writes = writes.get_mut(&inode)?;
                match began {
                    Some(began) => writes.retain(|it| it.done_in.is_none_or(|done| done > began)),
                    None => writes.iter_mut().rfind(|it| it.id == id)?.done_in = Some(number),
                }
            }
            ["killed", "."] => {
                let all = writes.values_mut().flatten();
                all.for_each(|it| it.done_in = it.done_in.or(Some(number)));
            }
            _ => {}
        }
        Some(())
    };
    for (number, line) in text.lines().enumerate() {
        take(number, line);
    }
    writes
}

/// Notes that the writes under way have ended with their process, so that a later sync covers them.
pub(crate) fn note_kill(undo_log: &Path) -> Result<()> {
    match File::options().append(true).open(undo_log) {
        Ok(mut file) => Ok(std::io::Write::write_all(&mut file, b"\nkilled .")?),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// In a folder and all below it. One that does not exist has none.
#[test]
fn a_sync_covers_only_the_writes_that_were_complete_when_it_began() {
    let lines = [
        "write covered 7 0 4096  .",
        "done covered .",
        "write overlapping 7 4096 4096  .",
        "write elsewhere 8 0 4096  .",
        "done elsewhere .",
        "sync first 7 .",
        "done overlapping .",
        "done first .",
        "sync unfinished 7 .",
        "write interrupted 9 0 4096  .",
        "write cut-short 7 0 40",
        "killed .",
        "sync after 9 .",
        "done after .",
    ];
    let text = lines.join("\n");
    let left = Vec::from_iter(unsynced(&text).values().flatten().map(|it| it.id));
    assert_eq!(left, ["overlapping", "elsewhere"]);
}
