//! A temporary folder that goes away even if it is never dropped, as a cluster that tests share
//! in a `static` never is.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;

/// Waits for its input to close. The pause lets the servers, which see the same, halt first.
const JANITOR: &str = r#"read -r _; sleep 1; rm -rf -- "$0""#;

#[derive(Debug)]
pub(super) struct Scratch {
    dir: TempDir,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("doppel-kafka-").tempdir()?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR])
            .arg(dir.path())
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { dir, janitor })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // These can fail only if the janitor is gone already.
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}
