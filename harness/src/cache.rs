//! What the harness fetches or builds once, into the user's cache folder.
//!
//! An entry is named after a hash of its inputs and appears by a rename, so it is whole or absent.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The entry for `inputs`. `build` gets a folder to work in, and the path at which to put it.
pub(crate) fn entry<T>(
    name: &str,
    inputs: impl Hash,
    build: impl FnOnce(&Path, &Path) -> Result<T>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let root = root()?;
    let path = root.join(format!("{name}-{:016x}", hasher.finish()));
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&root).with_context(|| {
        format!("cannot create {root:?}; set XDG_CACHE_HOME to a writable folder")
    })?;
    // One lock for all entries, since Maven's own repository is not safe for two writers.
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;
    if !path.exists() {
        let work = tempfile::tempdir_in(&root)?;
        let output = work.path().join("output");
        build(work.path(), &output).with_context(|| format!("cannot prepare {name}"))?;
        fs::rename(output, &path)?;
    }
    Ok(path)
}

fn root() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder for the cache; set XDG_CACHE_HOME")?;
    Ok(base.join("doppel"))
}
