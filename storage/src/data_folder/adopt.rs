//! New folders take the ID of the cluster that their node joins.
//!
//! The main folder changes first and names the ID that it had, so that a start after a crash can tell
//! the folders which are still to change from another node's.

use std::path::PathBuf;

use doppel_runtime::{Disk, NodeId};

use super::meta::Meta;
use super::{DataFolders, FolderError};

impl DataFolders {
    /// Whether no partition had files at the start.
    pub fn hold_no_logs(&self) -> bool {
        self.found.is_empty()
    }

    pub async fn adopt_cluster_id(
        &mut self,
        disk: &dyn Disk,
        node: NodeId,
        cluster_id: &str,
    ) -> Result<(), FolderError> {
        if cluster_id == self.cluster_id {
            return Ok(());
        }
        let mut metas = Vec::new();
        for path in &self.paths {
            let meta = Meta::read(disk, path, node).await?;
            let mut meta = meta.ok_or_else(|| FolderError::Unreadable(path.clone()))?;
            if *path == self.main {
                let former = std::mem::replace(&mut meta.cluster_id, cluster_id.to_owned());
                meta.former_cluster_id = Some(former);
                meta.write(disk, path).await?;
            }
            metas.push(Some(meta));
        }
        finish(disk, &self.paths, &mut metas).await?;
        self.cluster_id = cluster_id.to_owned();
        Ok(())
    }
}

/// Completes a change of ID that the main folder has begun.
pub(super) async fn finish(
    disk: &dyn Disk,
    paths: &[PathBuf],
    metas: &mut [Option<Meta>],
) -> Result<(), FolderError> {
    let all = paths.iter().zip(metas);
    let all = all.filter_map(|(path, meta)| Some((path, meta.as_mut()?)));
    let (mut begun, others): (Vec<_>, Vec<_>) =
        all.partition(|(_, meta)| meta.former_cluster_id.is_some());
    let [(main_path, main)] = &mut begun[..] else {
        return Ok(());
    };
    let mut changed = 0;
    for (path, meta) in others {
        if Some(&meta.cluster_id) == main.former_cluster_id.as_ref() {
            meta.cluster_id = main.cluster_id.clone();
            meta.write(disk, path).await?;
        }
        changed += usize::from(meta.cluster_id == main.cluster_id);
    }
    // A disk that is not mounted yet must still be known when it is.
    if changed >= main.others.len() {
        main.former_cluster_id = None;
        main.write(disk, main_path).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use doppel_runtime::SimDisk;
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn a_crash_while_the_id_changes_leaves_folders_that_open() {
        let real = tempfile::tempdir().unwrap();
        let root = real.path().canonicalize().unwrap();
        let paths = ["a", "b", "c"].map(|name| root.join(name));
        let mut adopted = Vec::new();
        for steps in 0.. {
            let disk = SimDisk::new(steps);
            let is_done = block_on(async {
                for path in &paths {
                    for pair in Vec::from_iter(path.ancestors()).windows(2).rev() {
                        disk.create_folder(pair[0]).await.unwrap();
                        disk.sync_folder(pair[1]).await.unwrap();
                    }
                }
                let mut folders = DataFolders::open(&disk, &paths, NodeId(1)).await.unwrap();
                disk.halt_after(steps);
                let adoption = folders.adopt_cluster_id(&disk, NodeId(1), "joined");
                adoption.await.is_ok()
            });
            let folders = block_on(DataFolders::open(&disk.lose_power(), &paths, NodeId(1)));
            adopted.push(folders.unwrap().cluster_id == "joined");
            if is_done {
                break;
            }
        }
        assert_eq!((adopted[0], adopted.last()), (false, Some(&true)));
    }
}
