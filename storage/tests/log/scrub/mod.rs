//! Damage to what has long been stored: how it is found, what readers get meanwhile, and its repair.

mod crashes;
mod flips;
mod repairs;
mod sample;
mod sizes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{Offset, SimDisk};
use doppel_storage::batch::Header;
use doppel_storage::{Log, Mended, StorageError, Store};

use crate::bench::open;

/// One round over a log. Gives the files that it has written again.
async fn scrub(log: &Rc<Log>) -> Result<usize, StorageError> {
    let (mut rewritten, mut next) = (log.scrub_files().await?.rewritten_files, Some(Offset(0)));
    while let Some(offset) = next {
        let step = log.scrub(offset).await?.expect("nothing else uses the log");
        assert!(step.next.is_none_or(|next| next > offset));
        (rewritten, next) = (rewritten + step.rewritten_files, step.next);
    }
    Ok(rewritten)
}

/// What a copy that holds `batches` gives for an offset: a few of them.
fn copy_of(batches: &[Bytes]) -> impl AsyncFn(Offset) -> Result<Bytes, String> {
    async move |offset| {
        let is_before = |batch: &&Bytes| Header::parse(batch).unwrap().next_offset() <= offset;
        let some = batches.iter().skip_while(is_before).take(3);
        Ok(Vec::from_iter(some.cloned()).concat().into())
    }
}

/// Scrubs and repairs until that mends nothing more. Gives why the copy was of no use for what is left.
async fn repair(
    log: &Rc<Log>,
    copy: impl AsyncFn(Offset) -> Result<Bytes, String>,
) -> Result<Vec<String>, StorageError> {
    for _ in 0..20 {
        scrub(log).await?;
        let (mut refusals, mut has_mended) = (Vec::new(), false);
        for damage in log.damage() {
            let repair = log.plan_repair(&damage).await?.expect("it has not changed");
            match repair.fetch(&copy).await {
                Ok(replacement) => has_mended |= log.mend(&replacement).await? != Mended::Confirmed,
                Err(cause) => refusals.push(cause),
            }
        }
        if !has_mended {
            return Ok(refusals);
        }
    }
    panic!("the repairs never end: {:?}", log.damage());
}

/// Opens partition 0, and mends what keeps it offline.
async fn open_mending(
    store: &Rc<Store>,
    segment_bytes: u64,
    copy: impl AsyncFn(Offset) -> Result<Bytes, String>,
) -> Result<Rc<Log>, StorageError> {
    for _ in 0..20 {
        let error = match open(store, 0, segment_bytes).await {
            Ok(log) => return Ok(log),
            Err(error) => error,
        };
        let repair = store.plan_repair(&error).await?.ok_or(error.clone())?;
        let replacement = repair.fetch(&copy).await.map_err(|_| error)?;
        store.mend(&replacement).await?;
    }
    panic!("the repairs never end");
}

fn segments(disk: &SimDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = disk.files();
    files.retain(|path, _| {
        path.starts_with("/t-0") && path.extension().is_some_and(|it| it == "log")
    });
    files
}

/// The segments' batches end to end, with the zeros that may follow them left out.
fn stored_bytes(disk: &SimDisk) -> Vec<u8> {
    let mut all = Vec::from_iter(segments(disk).into_values()).concat();
    all.truncate(
        all.iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |at| at + 1),
    );
    all
}
