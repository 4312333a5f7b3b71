//! A shard's files: O_DIRECT through the ring, or buffered where the file system lacks it.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;
use std::time::Instant;

use glommio::io::{BufferedFile, DmaFile, OpenOptions};

use super::os_error;
use crate::buffer::Memory;
use crate::disk::{Disk, FILE_MODE, File, Io, Mapping, Open, blocking, whole_write};
use crate::{Frozen, Latencies};

/// The real disk, from a shard.
pub struct ShardDisk;

/// How long a shard's writes to files, and its syncs of them, have taken.
#[derive(Default)]
pub struct DiskTimes {
    pub writes: Latencies,
    pub syncs: Latencies,
}

thread_local! {
    static TIMES: DiskTimes = DiskTimes::default();
}

impl DiskTimes {
    pub fn of_this_shard<R>(look: impl FnOnce(&Self) -> R) -> R {
        TIMES.with(look)
    }
}

/// Runs a call that the ring lacks on the shard's blocking thread.
fn off_thread<T: Send + 'static>(
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Io<'static, T> {
    let path = path.to_owned();
    Box::pin(glommio::executor().spawn_blocking(move || call(&path)))
}

impl Disk for ShardDisk {
    fn open<'a>(&'a self, path: &'a Path, how: Open) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            let mut options = OpenOptions::new();
            options.read(true).write(true).mode(FILE_MODE);
            options.create(how != Open::Existing);
            options.truncate(how == Open::Empty);
            match options.dma_open(path).await.map_err(os_error) {
                Ok(file) => Ok(Rc::new(ShardFile::Direct(file)) as Rc<dyn File>),
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    static SAID: Once = Once::new();
                    SAID.call_once(|| {
                        tracing::warn!(
                            "the file system of {path:?} lacks O_DIRECT, so writes go through \
                             the page cache and cost more; ext4 and XFS have it"
                        );
                    });
                    let file = options.buffered_open(path).await.map_err(os_error)?;
                    off_thread(path, |path| {
                        blocking::forget_cached(std::fs::File::open(path)?)
                    })
                    .await?;
                    Ok(Rc::new(ShardFile::Buffered(file)) as Rc<dyn File>)
                }
                Err(error) => Err(error),
            }
        })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        off_thread(path, blocking::create_folder)
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let folder = BufferedFile::open(path).await.map_err(os_error)?;
            folder.fdatasync().await.map_err(os_error)?;
            folder.close().await.map_err(os_error)
        })
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        off_thread(path, blocking::list)
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        off_thread(path, |path| std::fs::remove_file(path))
    }

    fn remove_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        off_thread(path, |path| std::fs::remove_dir(path))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        let to = to.to_owned();
        off_thread(from, move |from| std::fs::rename(from, to))
    }

    fn map<'a>(&'a self, path: &'a Path) -> Io<'a, Mapping> {
        off_thread(path, blocking::map)
    }
}

enum ShardFile {
    Direct(DmaFile),
    Buffered(BufferedFile),
}

/// The two kinds share most method names, but no trait.
macro_rules! either {
    ($self:ident, $file:ident => $call:expr) => {
        Box::pin(async move {
            match $self {
                ShardFile::Direct($file) => $call.await.map_err(os_error),
                ShardFile::Buffered($file) => $call.await.map_err(os_error),
            }
        })
    };
}

impl File for ShardFile {
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()> {
        Box::pin(async move {
            let began = Instant::now();
            let written = match self {
                Self::Direct(file) => file.write_rc_at(blocks.for_direct_write(), position).await,
                Self::Buffered(file) => file.write_at(blocks.to_vec(), position).await,
            };
            TIMES.with(|times| times.writes.record(began.elapsed()));
            whole_write(written.map_err(os_error)?, blocks.len())
        })
    }

    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen> {
        Box::pin(async move {
            let read = match self {
                Self::Direct(file) => file.read_at_aligned(position, bytes).await,
                Self::Buffered(file) => file.read_at(position, bytes).await,
            };
            Ok(Frozen::new(Memory::Read(read.map_err(os_error)?), None))
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async move {
            let began = Instant::now();
            let synced = match self {
                Self::Direct(file) => file.fdatasync().await,
                Self::Buffered(file) => file.fdatasync().await,
            };
            TIMES.with(|times| times.syncs.record(began.elapsed()));
            synced.map_err(os_error)
        })
    }

    fn size(&self) -> Io<'_, u64> {
        either!(self, file => file.file_size())
    }

    fn allocate(&self, size: u64) -> Io<'_, ()> {
        either!(self, file => file.pre_allocate(size, false))
    }

    fn truncate(&self, size: u64) -> Io<'_, ()> {
        either!(self, file => file.truncate(size))
    }
}
