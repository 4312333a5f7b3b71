//! The real disk, from a shard.

use std::io;
use std::path::Path;
use std::rc::Rc;

use glommio::io::BufferedFile;

use super::cancel::to_its_end;
use super::file::ShardFile;
use super::{ShardNetwork, os_error};
use crate::disk::resume::{repeat, repeat_sync};
use crate::disk::undo::watched;
use crate::disk::{Disk, File, Io, Mapping, Open, blocking};

pub struct ShardDisk;

/// Runs a call that the ring lacks on the shard's blocking thread.
pub(super) fn off_thread<T: Send + 'static>(
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Io<'static, T> {
    let path = path.to_owned();
    let call = move || call(&path);
    to_its_end(async { glommio::executor().spawn_blocking(call).await })
}

impl Disk for ShardDisk {
    fn open<'a>(&'a self, path: &'a Path, how: Open) -> Io<'a, Rc<dyn File>> {
        let path = path.to_owned();
        to_its_end(async move {
            let file = repeat::<ShardNetwork, _>(async || ShardFile::open(&path, how).await);
            Ok(watched(Rc::new(file.await?), &path))
        })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        off_thread(path, blocking::create_folder)
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Io<'a, ()> {
        let path = path.to_owned();
        to_its_end(async move {
            let open = async || BufferedFile::open(&path).await.map_err(os_error);
            let folder = repeat::<ShardNetwork, _>(open).await?;
            repeat_sync::<ShardNetwork>(async || folder.fdatasync().await.map_err(os_error))
                .await?;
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
