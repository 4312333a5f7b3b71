//! A temporary folder that goes away even if it is never dropped, as a cluster that tests share
//! in a `static` never is.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

use crate::process::run_to_end;

/// Waits for its input to close. The pause lets the servers, which see the same, halt first.
const JANITOR: &str = r#"read -r _; sleep 1; umount --lazy -- "$0"; rm -rf -- "$0""#;
const SHARED_MEMORY: &str = "/dev/shm";
/// Without these the kernel would go on preparing the file system after it is mounted.
const EXT4_OPTIONS: &str = "nodiscard,lazy_itable_init=0,lazy_journal_init=0";
/// Enough for three brokers with 10,000 partitions each.
const INODES: &str = "300000";

#[derive(Debug)]
pub struct Scratch {
    dir: TempDir,
    janitor: Child,
    mounted: bool,
}

impl Scratch {
    pub fn new_in(parent: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("doppel-scratch-")
            .tempdir_in(std::path::absolute(parent)?)
            .with_context(|| format!("cannot make a folder in {parent:?}"))?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR])
            .arg(dir.path())
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            dir,
            janitor,
            mounted: false,
        })
    }

    /// A folder with an ext4 of its own, on a loop device over memory. It needs root.
    pub fn on_memory_disk(bytes: u64) -> Result<Self> {
        // Once it is mounted the image needs no name, and its memory is freed with the mount.
        let mut image = NamedTempFile::with_prefix_in("doppel-disk-", SHARED_MEMORY)?;
        // Written, not just reserved, so that no later write pays for a new page.
        let zeros = vec![0; 1 << 22];
        for _ in 0..bytes.div_ceil(zeros.len() as u64) {
            let written = image.write_all(&zeros);
            written.with_context(|| format!("cannot put {bytes} bytes in {SHARED_MEMORY}"))?;
        }
        let mut scratch = Self::new_in(&std::env::temp_dir())?;
        let options = ["-q", "-F", "-b", "4096", "-N", INODES, "-E", EXT4_OPTIONS];
        run_to_end(Command::new("mkfs.ext4").args(options).arg(image.path()))?;
        let paths = [image.path(), scratch.path()];
        run_to_end(Command::new("mount").args(["-o", "loop"]).args(paths))?;
        scratch.mounted = true;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.mounted
            && let Err(error) = run_to_end(Command::new("umount").arg("--lazy").arg(self.path()))
        {
            eprintln!("warning: {error:#}");
        }
        // These can fail only if the janitor is gone already.
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}
