//! Recovery of any folder ends in a log or in an error. A log that opens is the same after another power
//! loss, and keeps what is appended to it.

use doppel_runtime::{LeaderEpoch, Offset, SimDisk};
use doppel_storage::batch::{Builder, Codec};

use super::files::{pack, unpack};
use super::machine::{append, boot, compact, look_at, on_shard};
use crate::batches::forge;

/// Folders that the storage code has written: each step stopped at a few places, and shut down cleanly.
pub fn seeds() -> Vec<Vec<u8>> {
    let halts = (0..600).step_by(23).map(Some).chain([None]);
    halts.map(|halt| on_shard(history(halt))).collect()
}

async fn history(halt_after: Option<u64>) -> Vec<u8> {
    let disk = SimDisk::new(1);
    let log = boot(&disk).await.unwrap();
    let batches = Vec::from_iter(forge::drafts().iter().map(|it| forge::finish(it)));
    for batch in &batches[..9] {
        append(&log, batch).await.unwrap();
    }
    log.sync().await.unwrap();
    let disk = disk.lose_power();
    let log = boot(&disk).await.unwrap();
    halt_after.inspect(|&steps| disk.halt_after(steps));
    let _halted = async {
        append(&log, &batches[9]).await?;
        log.sync().await?;
        log.cut(Some(Offset(13)), "1").await?;
        compact(&log, 5000).await?;
        log.raise_start(Offset(3));
        log.seal_expired(Offset(i64::MAX)).await?;
        log.remove_expired(Offset(i64::MAX)).await?;
        log.advance_to(Offset(40)).await?;
        log.store().close().await
    }
    .await;
    pack(&disk.kill()).await
}

pub fn check(input: &[u8]) -> bool {
    on_shard(async {
        let Some(disk) = unpack(input).await else {
            return false;
        };
        let Ok(log) = boot(&disk).await else {
            // Whatever it did before it gave up must not make the next start worse than an error.
            let _ = boot(&disk.lose_power()).await;
            return false;
        };
        let offsets = log.start_offset()..log.end_offset();
        let seen = look_at(&log).await;

        let disk = disk.lose_power();
        let log = boot(&disk).await.expect("it has opened before");
        assert_eq!(log.start_offset()..log.end_offset(), offsets);
        let Ok(mut seen) = seen else {
            return false;
        };
        assert_eq!(look_at(&log).await.as_ref(), Ok(&seen));
        if offsets.end.0 > i64::MAX - 4 {
            return false;
        }

        let builder = Builder::new(Codec::None).at(offsets.end, LeaderEpoch(i32::MAX));
        let batch = forge::data(builder, "new");
        if append(&log, &batch).await.and(log.sync().await).is_err() {
            return false;
        }
        seen.batches.push(batch.into());
        let log = boot(&disk.lose_power())
            .await
            .expect("it has opened before");
        assert_eq!(look_at(&log).await.map(|it| it.batches), Ok(seen.batches));
        let _ = compact(&log, 9000).await;
        true
    })
}
