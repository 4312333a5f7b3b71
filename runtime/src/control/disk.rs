//! The control core's files: small, buffered, and written through its ring.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use super::{TokioNetwork, submitted};
use crate::Frozen;
use crate::buffer::Memory;
use crate::disk::resume::{repeat, repeat_sync};
use crate::disk::undo::watched;
use crate::disk::{Disk, FILE_MODE, File, Io, Mapping, Open, blocking};

/// The real disk, from the control core. The few calls that its ring lacks touch only metadata,
/// and are made in place.
pub struct ControlDisk;

fn ready<'a, T: 'a>(result: io::Result<T>) -> Io<'a, T> {
    Box::pin(std::future::ready(result))
}

/// For operations that are safe to repeat.
async fn in_ring<T>(call: impl AsyncFn() -> io::Result<T>) -> io::Result<T> {
    submitted(repeat::<TokioNetwork, T>(call)).await
}

impl Disk for ControlDisk {
    fn open<'a>(&'a self, path: &'a Path, how: Open) -> Io<'a, Rc<dyn File>> {
        Box::pin(async move {
            let plain = std::fs::OpenOptions::new()
                .read(true)
                .write(true)
                .mode(FILE_MODE)
                .create(how != Open::Existing)
                .truncate(how == Open::Empty)
                .open(path)?;
            blocking::forget_cached(&plain)?;
            let ring = tokio_uring::fs::File::from_std(plain.try_clone()?);
            Ok(watched(Rc::new(ControlFile { ring, plain }), path))
        })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        ready(blocking::create_folder(path))
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        Box::pin(async move {
            let folder = tokio_uring::fs::File::from_std(std::fs::File::open(path)?);
            submitted(repeat_sync::<TokioNetwork>(async || {
                folder.sync_all().await
            }))
            .await
        })
    }

    fn list<'a>(&'a self, path: &'a Path) -> Io<'a, Vec<String>> {
        ready(blocking::list(path))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        ready(std::fs::remove_file(path))
    }

    fn remove_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        ready(std::fs::remove_dir(path))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Io<'a, ()> {
        ready(std::fs::rename(from, to))
    }

    fn map<'a>(&'a self, path: &'a Path) -> Io<'a, Mapping> {
        ready(blocking::map(path))
    }
}

struct ControlFile {
    ring: tokio_uring::fs::File,
    plain: std::fs::File,
}

impl File for ControlFile {
    fn write_at(&self, blocks: Frozen, position: u64) -> Io<'_, ()> {
        let write = async move || self.ring.write_all_at(blocks.to_vec(), position).await.0;
        Box::pin(in_ring(write))
    }

    fn read_at(&self, position: u64, bytes: usize) -> Io<'_, Frozen> {
        Box::pin(async move {
            let mut whole = Vec::new();
            while whole.len() < bytes {
                let (at, left) = (position + whole.len() as u64, bytes - whole.len());
                let read = async || {
                    let (read, part) = self.ring.read_at(Vec::with_capacity(left), at).await;
                    read.map(|_| part)
                };
                match &in_ring(read).await?[..] {
                    [] => break,
                    part => whole.extend_from_slice(part),
                }
            }
            Ok(Frozen::new(Memory::Heap(whole), None))
        })
    }

    fn sync(&self) -> Io<'_, ()> {
        let sync = async || self.ring.sync_data().await;
        Box::pin(submitted(repeat_sync::<TokioNetwork>(sync)))
    }

    fn size(&self) -> Io<'_, u64> {
        ready(self.plain.metadata().map(|metadata| metadata.len()))
    }

    fn allocate(&self, size: u64) -> Io<'_, ()> {
        Box::pin(in_ring(async move || self.ring.fallocate(0, size, 0).await))
    }

    fn truncate(&self, size: u64) -> Io<'_, ()> {
        ready(self.plain.set_len(size))
    }
}
