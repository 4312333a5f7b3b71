//! What alignment asks of the local logs.

use bytes::Bytes;
use doppel_mirror::{AlignHost, LogOutline};
use doppel_replica::Refused;
use doppel_runtime::{Offset, PartitionId};

use super::MirrorHost;

fn asked<T: Copy>(partitions: &[PartitionId], with: T) -> Vec<Result<(PartitionId, T), Refused>> {
    partitions.iter().map(|&id| Ok((id, with))).collect()
}

fn in_words<T>(result: Result<T, Refused>) -> Result<T, String> {
    result.map_err(|refused| refused.message)
}

impl AlignHost for MirrorHost {
    async fn outlines(&self, partitions: &[PartitionId]) -> Vec<Result<LogOutline, String>> {
        let node = &self.0.node;
        let outlines = node.on_partitions(asked(partitions, ()), async |partition, ()| {
            let log = partition.log()?;
            let outline = LogOutline::of(log);
            log.written().await?;
            Ok(outline)
        });
        outlines.await.into_iter().map(in_words).collect()
    }

    async fn local_batch(&self, partition: PartitionId, offset: Offset) -> Result<Bytes, String> {
        let node = &self.0.node;
        let read = node.on_partitions(asked(&[partition], offset), async |partition, offset| {
            let log = partition.log()?;
            let (pieces, _) = log.read(offset..Offset(i64::MAX), 0, true).await?;
            Ok(Bytes::from(pieces.concat()))
        });
        in_words(read.await.remove(0))
    }

    async fn set_closed(&self, partitions: &[PartitionId], closed: bool) -> Result<(), String> {
        let node = &self.0.node;
        let set = node.on_partitions(asked(partitions, closed), async |partition, closed| {
            partition.set_closed(closed);
            drop(partition.append_turn().await);
            Ok(())
        });
        set.await.into_iter().try_for_each(in_words)
    }
}
