//! What `check` asks about this node's disks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use doppel_mirror::CheckHost;
use doppel_runtime::PartitionId;

use super::MirrorHost;

impl CheckHost for MirrorHost {
    async fn free_bytes(&self) -> Result<u64, String> {
        let folders = self.0.node.folders.clone();
        let free = tokio::task::spawn_blocking(move || free_bytes(&folders.paths)).await;
        let free = free.map_err(|error| error.to_string())?;
        free.map_err(|error| error.to_string())
    }

    async fn log_bytes(&self, partitions: Vec<PartitionId>) -> Vec<u64> {
        let items = partitions.into_iter().map(|id| Ok((id, ()))).collect();
        let node = &self.0.node;
        let sizes = node.on_partitions(items, async |partition, ()| {
            Ok(partition.log()?.size_bytes())
        });
        Vec::from_iter(sizes.await.into_iter().map(|size| size.unwrap_or(0)))
    }
}

/// Folders on one disk share its room.
fn free_bytes(folders: &[PathBuf]) -> io::Result<u64> {
    let mut disks = BTreeMap::new();
    for folder in folders {
        let disk = rustix::fs::statvfs(folder)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        disks.insert(std::fs::metadata(folder)?.dev(), free);
    }
    Ok(disks.into_values().fold(0, u64::saturating_add))
}
