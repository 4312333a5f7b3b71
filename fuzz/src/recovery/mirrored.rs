//! A mirror stores any batch that the checker passes, whatever its other fields and its records say. The
//! log must give those back, also after a power loss, and go on through cleaning and a cut.

use bytes::Bytes;
use doppel_runtime::{Offset, SimDisk};
use doppel_storage::{StorageError, batch};

use super::machine::{append, boot, compact, look_at, on_shard};
use crate::batches::forge;
use crate::input::{join, pieces};

pub fn seeds() -> Vec<Vec<u8>> {
    vec![[vec![6], join(forge::drafts())].concat()]
}

/// The number of the batch to cut at, then drafts.
pub fn check(input: &[u8]) -> bool {
    let Some((&cut, drafts)) = input.split_first() else {
        return false;
    };
    let (mut batches, mut bases, mut next) = (Vec::new(), Vec::new(), Offset(0));
    for bytes in pieces(drafts).into_iter().map(forge::finish) {
        let header = batch::check(&bytes).map(|it| it.header);
        if let Some(header) = header.ok().filter(|it| it.base_offset >= next) {
            batches.push(Bytes::from(bytes).slice(..header.size));
            bases.push(header.base_offset);
            next = header.next_offset();
        }
    }
    if batches.is_empty() {
        return false;
    }
    on_shard(async {
        let disk = SimDisk::new(0);
        let log = boot(&disk).await.unwrap();
        for batch in &batches {
            append(&log, batch).await.unwrap();
        }
        log.sync().await.unwrap();
        let seen = look_at(&log).await.unwrap();
        assert_eq!(seen.batches, batches);

        let disk = disk.lose_power();
        let log = boot(&disk).await.unwrap();
        assert_eq!(look_at(&log).await.unwrap(), seen);
        if let Some(&offset) = bases.get(usize::from(cut)) {
            log.cut(Some(offset), "1").await.unwrap();
            assert_eq!(look_at(&log).await.unwrap().batches, batches[..cut.into()]);
        }
        // The second pass is past the horizon of the first.
        for now_ms in [5000, 9000] {
            // It stops at records that it cannot read.
            let outcome = compact(&log, now_ms).await;
            assert!(matches!(outcome, Ok(_) | Err(StorageError::Damaged { .. })));
            log.apply_retention(now_ms);
        }
        log.sync().await.unwrap();
        let seen = look_at(&log).await.unwrap();
        assert!(seen.batches.iter().all(|it| batch::check(it).is_ok()));
        let log = boot(&disk.lose_power()).await.unwrap();
        assert_eq!(look_at(&log).await.unwrap(), seen);
    });
    true
}
