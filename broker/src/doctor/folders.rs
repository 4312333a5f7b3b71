//! The data folders, and the file systems under them.

use std::path::Path;

use doppel_cluster::NodeSettings;
use doppel_runtime::{ControlDisk, FileSystem};
use doppel_storage::{DataFolders, Inspected};

use super::{Finding, Verdict};

const CHECK: &str = "data folder";
/// One segment of the default size.
const LITTLE_ROOM_BYTES: u64 = 1 << 30;

/// `existing` is the folder, or the one in which it would be made.
pub(crate) fn volatility_warning(folder: &Path, existing: &Path) -> Option<String> {
    FileSystem::under(existing).ok()?.is_in_memory.then(|| {
        format!(
            "the data folder {folder:?} is on a tmpfs, so every record is lost when the machine restarts. Set \
             log.dirs to a folder on a disk"
        )
    })
}

/// Says whether a running node has the folders.
pub(super) async fn check(settings: &NodeSettings, findings: &mut Vec<Finding>) -> bool {
    match DataFolders::inspect(&ControlDisk, &settings.log_dirs, settings.node_id).await {
        Ok(folders) => {
            findings.extend(folders.iter().flat_map(judge));
            folders.iter().any(|it| it.is_locked)
        }
        Err(error) => {
            findings.push(Finding::new(CHECK, Verdict::Problem, error));
            false
        }
    }
}

fn judge(folder: &Inspected) -> Vec<Finding> {
    let Inspected { path, existing, .. } = folder;
    let mut warnings = Vec::from_iter(volatility_warning(path, existing));
    if path.iter().any(|part| part == "~") {
        warnings.push(format!("{path:?} has a folder named ~, since only a shell expands that. Give log.dirs the whole path"));
    }
    if folder.is_locked {
        warnings.push(format!(
            "a running node has {path:?}. To start a second one, set log.dirs to another folder"
        ));
    }
    match FileSystem::has_direct_io(existing) {
        Ok(true) => {}
        Ok(false) => warnings.push(format!(
            "the file system of {path:?} lacks O_DIRECT, so writes go through the page cache and cost more; \
             ext4 and XFS have it"
        )),
        Err(error) => warnings.push(format!(
            "cannot make a file in {existing:?}: {error}. Check the disk and its free space"
        )),
    }
    let free_bytes = FileSystem::under(existing).map_or(0, |it| it.free_bytes);
    if free_bytes < LITTLE_ROOM_BYTES {
        warnings.push(format!(
            "only {} MB are free for {path:?}, and writes stop on a full disk. Make room, or set log.dirs to \
             another folder",
            free_bytes / 1_000_000
        ));
    }
    if warnings.is_empty() {
        let age = if folder.is_set_up {
            "this node's"
        } else {
            "new"
        };
        let free = free_bytes as f64 / 1e9;
        let message = format!("{path:?} is {age}, takes O_DIRECT, and has {free:.1} GB free");
        return vec![Finding::new(CHECK, Verdict::Ok, message)];
    }
    Vec::from_iter(
        warnings
            .iter()
            .map(|it| Finding::new(CHECK, Verdict::Warning, it)),
    )
}
