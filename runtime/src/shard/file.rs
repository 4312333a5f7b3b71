//! A shard's open file: O_DIRECT through the ring, or buffered where the file system lacks it.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;
use std::time::Instant;

use glommio::io::{BufferedFile, DmaFile, OpenOptions};

use super::cancel::to_its_end;
use super::disk::off_thread;
use super::{ShardNetwork, os_error};
use crate::buffer::Memory;
use crate::disk::resume::{read_whole, repeat, repeat_sync, write_whole};
use crate::disk::{FILE_MODE, File, Io, Open, blocking};
use crate::{Frozen, Latencies};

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

/// Each operation keeps the descriptor open, so its number never comes to mean another file.
pub(super) struct ShardFile(Rc<Kind>);

enum Kind {
    Direct(DmaFile),
    Buffered(BufferedFile),
}

impl ShardFile {
    pub(super) async fn open(path: &Path, how: Open) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(FILE_MODE);
        options.create(how != Open::Existing);
        options.truncate(how == Open::Empty);
        let kind = match options.dma_open(path).await.map_err(os_error) {
            Ok(file) => Kind::Direct(file),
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
                Kind::Buffered(file)
            }
            Err(error) => return Err(error),
        };
        Ok(Self(Rc::new(kind)))
    }
}

/// The two kinds share most method names, but no trait.
macro_rules! either {
    ($kind:ident, $file:ident => $call:expr) => {
        async || match &*$kind {
            Kind::Direct($file) => $call.await.map_err(os_error),
            Kind::Buffered($file) => $call.await.map_err(os_error),
        }
    };
}

impl Kind {
    async fn write_some(&self, blocks: &Frozen, position: u64) -> io::Result<usize> {
        let written = match self {
            Self::Direct(file) => file.write_rc_at(blocks.for_direct_write(), position).await,
            Self::Buffered(file) => file.write_at(blocks.to_vec(), position).await,
        };
        written.map_err(os_error)
    }

    async fn read_some(&self, position: u64, bytes: usize) -> io::Result<Frozen> {
        let read = match self {
            Self::Direct(file) => file.read_at_aligned(position, bytes).await,
            Self::Buffered(file) => file.read_at(position, bytes).await,
        };
        Ok(Frozen::new(Memory::Read(read.map_err(os_error)?), None))
    }
}

impl File for ShardFile {
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()> {
        let kind = self.0.clone();
        to_its_end(async move {
            let began = Instant::now();
            let write = async |blocks: &Frozen, at| {
                repeat::<ShardNetwork, _>(async || kind.write_some(blocks, at).await).await
            };
            let written = write_whole(blocks, position, write).await;
            TIMES.with(|times| times.writes.record(began.elapsed()));
            written
        })
    }

    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen> {
        let kind = self.0.clone();
        to_its_end(async move {
            let read = async |at, bytes| {
                repeat::<ShardNetwork, _>(async || kind.read_some(at, bytes).await).await
            };
            read_whole(position, bytes, read).await
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        let kind = self.0.clone();
        to_its_end(async move {
            let began = Instant::now();
            let synced = repeat_sync::<ShardNetwork>(either!(kind, file => file.fdatasync())).await;
            TIMES.with(|times| times.syncs.record(began.elapsed()));
            synced
        })
    }

    fn size(&self) -> Io<'_, u64> {
        let kind = self.0.clone();
        to_its_end(async move {
            repeat::<ShardNetwork, _>(either!(kind, file => file.file_size())).await
        })
    }

    fn allocate(&self, size: u64) -> Io<'_, ()> {
        let kind = self.0.clone();
        to_its_end(async move {
            repeat::<ShardNetwork, _>(either!(kind, file => file.pre_allocate(size, false))).await
        })
    }

    fn truncate(&self, size: u64) -> Io<'_, ()> {
        let kind = self.0.clone();
        to_its_end(async move {
            repeat::<ShardNetwork, _>(either!(kind, file => file.truncate(size))).await
        })
    }
}
