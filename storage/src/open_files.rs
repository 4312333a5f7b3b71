//! A shard's share of the process's file descriptors.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use doppel_runtime::{Disk, File, Open};
use hashlink::LruCache;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Half of the share keeps recent segments open. The other half is for the operations under way,
/// whose files the cache may have let go.
pub(crate) struct OpenFiles {
    disk: Rc<dyn Disk>,
    recent: RefCell<LruCache<PathBuf, Rc<dyn File>>>,
    in_use: Semaphore,
}

/// Hold one at a time: waiting for a second could deadlock.
pub(crate) struct InUse<'a> {
    pub(crate) file: Rc<dyn File>,
    _permit: SemaphorePermit<'a>,
}

impl OpenFiles {
    pub(crate) fn new(disk: Rc<dyn Disk>, descriptors: usize) -> Self {
        let half = (descriptors / 2).max(1);
        Self {
            disk,
            recent: RefCell::new(LruCache::new(half)),
            in_use: Semaphore::new(half),
        }
    }

    pub(crate) async fn open(&self, path: &Path, how: Open) -> io::Result<InUse<'_>> {
        let _permit = self.permit().await;
        let cached = self.recent.borrow_mut().get(path).cloned();
        let file = match cached {
            Some(file) => file,
            None => self.disk.open(path, how).await?,
        };
        let mut recent = self.recent.borrow_mut();
        if !recent.contains_key(path) {
            recent.insert(path.to_owned(), file.clone());
        }
        Ok(InUse { file, _permit })
    }

    /// Runs an operation that opens one file at a time by itself.
    pub(crate) async fn with_descriptor<T>(&self, operation: impl Future<Output = T>) -> T {
        let _permit = self.permit().await;
        operation.await
    }

    pub(crate) async fn remove(&self, path: &Path) -> io::Result<()> {
        self.close(path);
        self.disk.remove(path).await
    }

    pub(crate) fn close(&self, path: &Path) {
        self.recent.borrow_mut().remove(path);
    }

    pub(crate) fn close_if(&self, test: impl Fn(&Path) -> bool) {
        remove_if(&mut self.recent.borrow_mut(), test);
    }

    async fn permit(&self) -> SemaphorePermit<'_> {
        self.in_use.acquire().await.expect("it is never closed")
    }
}

pub(crate) fn remove_if<T>(cache: &mut LruCache<PathBuf, T>, test: impl Fn(&Path) -> bool) {
    let paths = cache.iter().map(|(path, _)| path);
    for path in Vec::from_iter(paths.filter(|path| test(path)).cloned()) {
        cache.remove(&path);
    }
}
