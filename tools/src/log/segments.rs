//! Finds the segment files that a path stands for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use doppel_storage::DIVERGED_FOLDER;

/// From `diverged/` down to a cut's own folder.
const LEVELS_IN_DIVERGED: usize = 2;

/// The logs at `path`, each as its segments in the order of their offsets. Every cut under
/// `diverged/` is a log of its own, since two cuts may hold the same offsets.
pub fn logs(path: &Path) -> Result<Vec<Vec<PathBuf>>> {
    let unreadable = || format!("cannot read {}", path.display());
    if fs::metadata(path).with_context(unreadable)?.is_file() {
        return Ok(vec![vec![path.to_owned()]]);
    }
    let whole_path = fs::canonicalize(path).with_context(unreadable)?;
    let mut above = whole_path.ancestors().take(LEVELS_IN_DIVERGED);
    let level = above.position(|it| it.ends_with(DIVERGED_FOLDER));
    let mut logs = Vec::new();
    collect(
        path,
        level.map_or(0, |it| LEVELS_IN_DIVERGED - it),
        &mut logs,
    )?;
    ensure!(
        !logs.is_empty(),
        "{} holds no .log file; name a segment, the folder of a partition that has records, or a \
         {DIVERGED_FOLDER} folder that has a cut",
        path.display()
    );
    Ok(logs)
}

fn collect(folder: &Path, levels_below: usize, logs: &mut Vec<Vec<PathBuf>>) -> Result<()> {
    let unreadable = || format!("cannot read {}", folder.display());
    let (mut segments, mut folders) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).with_context(unreadable)? {
        let path = entry.with_context(unreadable)?.path();
        if path.extension().is_some_and(|it| it == "log") && path.is_file() {
            segments.push(path);
        } else if levels_below > 0 && path.is_dir() {
            folders.push(path);
        }
    }
    if !segments.is_empty() {
        segments.sort();
        logs.push(segments);
    }
    folders.sort_by_cached_key(|it| by_final_number(it));
    folders
        .iter()
        .try_for_each(|it| collect(it, levels_below - 1, logs))
}

/// An order in which `orders-9` comes before `orders-10`.
fn by_final_number(path: &Path) -> (String, usize, PathBuf) {
    let text = path.to_string_lossy();
    let stem = text.trim_end_matches(|it: char| it.is_ascii_digit());
    (stem.to_owned(), text.len(), path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_diverged_is_searched_below_its_own_level() {
        let data = tempfile::tempdir().unwrap();
        let files = [
            "diverged/t-9/cut-2/05.log",
            "diverged/t-9/cut-2/07.log",
            "diverged/t-9/cut-10/05.log",
            "diverged/t-10/cut-1/00.log",
            "t-9/00.log",
        ]
        .map(|file| data.path().join(file));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let found = |folder: &str| logs(&data.path().join(folder));
        let cuts = [&files[..2], &files[2..3], &files[3..4]];
        assert_eq!(found("diverged").unwrap(), cuts);
        assert_eq!(found("diverged/t-9").unwrap(), cuts[..2]);
        assert_eq!(found("diverged/t-9/cut-2").unwrap(), cuts[..1]);
        assert_eq!(found("t-9").unwrap(), [&files[4..]]);
        assert!(found(".").unwrap_err().to_string().contains("no .log file"));
    }
}
