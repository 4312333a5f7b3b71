//! The calls that neither ring offers.

use std::os::fd::AsFd;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Advice, fadvise};

use super::Mapping;

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

pub(crate) fn list(path: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect::<io::Result<Vec<String>>>()?;
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn map(path: &Path) -> io::Result<Mapping> {
    let file = fs::File::open(path)?;
    // Populating it here keeps the page faults off the shard.
    // SAFETY: the file lies in the locked data folder, and is replaced by a rename, never changed
    // or truncated in place.
    let map = unsafe { memmap2::MmapOptions::new().populate().map(&file) }?;
    Ok(Box::new(map))
}

/// Makes reads show what the disk holds. After a failed sync the kernel keeps the pages that it
/// could not write, marked clean, and recovery would take them for durable.
pub(crate) fn forget_cached(file: impl AsFd) -> io::Result<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}
