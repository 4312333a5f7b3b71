//! Lets the fault run cut a real node's power. `kill -9` alone loses no write, synced or not.
//!
//! With `DOPPEL_UNDO_LOG=FILE`, a debug build notes there what each write replaces, and when each write
//! and sync begins and ends. After a kill, the writes that no sync covered can so be taken back. The
//! file only lasts for one fault run, and has a line for each event:
//!
//! ```text
//! empty INODE
//! write ID INODE POSITION LENGTH OLD    OLD is Base64, without its trailing zeros
//! sync ID INODE
//! done ID
//! ```

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{File, Io};
use crate::Frozen;

static LOG: LazyLock<Option<std::fs::File>> = LazyLock::new(|| {
    let path = std::env::var_os("DOPPEL_UNDO_LOG")?;
    let file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(&path);
    file.inspect_err(|error| tracing::error!("cannot open DOPPEL_UNDO_LOG {path:?}: {error}"))
        .ok()
});

/// Gives `file` back as it is, unless there is an undo log.
pub(crate) fn watched(file: Rc<dyn File>, path: &Path) -> Rc<dyn File> {
    if !cfg!(debug_assertions) || LOG.is_none() {
        return file;
    }
    // One that has been removed meanwhile has nothing to take back.
    let Ok(found) = std::fs::metadata(path) else {
        return file;
    };
    let inode = found.ino();
    // The number may have been that of a removed file.
    if found.len() == 0 && note(&format!("empty {inode}")).is_err() {
        return file;
    }
    Rc::new(Watched { file, inode })
}

/// The line break comes first, since a kill may have cut the line before short. The full stop shows that this one is whole.
fn note(line: &str) -> io::Result<()> {
    let mut log = LOG.as_ref().expect("only then is a file watched");
    log.write_all(format!("\n{line} .").as_bytes())
}

struct Watched {
    file: Rc<dyn File>,
    inode: u64,
}

impl File for Watched {
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()> {
        Box::pin(async move {
            let (id, inode, length) = (fastrand::u64(..), self.inode, blocks.len());
            let old = self.file.read_at(position, length).await?;
            let used = old.iter().rposition(|&it| it != 0).map_or(0, |it| it + 1);
            let old = BASE64_STANDARD.encode(&old[..used]);
            note(&format!("write {id} {inode} {position} {length} {old}"))?;
            self.file.write_at(blocks, position).await?;
            note(&format!("done {id}"))
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async move {
            let id = fastrand::u64(..);
            note(&format!("sync {id} {}", self.inode))?;
            self.file.sync().await?;
            note(&format!("done {id}"))
        })
    }

    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen> {
        self.file.read_at(position, bytes)
    }

    fn size(&self) -> Io<'_, u64> {
        self.file.size()
    }

    fn allocate(&self, size: u64) -> Io<'_, ()> {
        self.file.allocate(size)
    }

    fn truncate(&self, size: u64) -> Io<'_, ()> {
        self.file.truncate(size)
    }
}
