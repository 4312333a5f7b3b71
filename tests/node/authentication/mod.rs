//! TLS and SASL on listeners, between nodes and to a source.

mod cluster;
mod listeners;
mod mirrors;
mod sessions;

use std::path::PathBuf;

use doppel_harness::security::{Authority, Identity, Subject};
use tempfile::TempDir;

use crate::rig::{DOPPEL, Outcome, run, scratch_dir};

/// A CA with a certificate for every node, and a folder for settings files.
struct Site {
    authority: Authority,
    server: Identity,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        let authority = Authority::new().unwrap();
        let server = authority.issue(&Subject::server()).unwrap();
        Self {
            authority,
            server,
            folder: scratch_dir(),
        }
    }

    /// A client's file that trusts the CA.
    fn file(&self, lines: &[&str]) -> PathBuf {
        let trust = format!(
            "ssl.truststore.location={}",
            self.authority.certificate().display()
        );
        let (_, path) = tempfile::NamedTempFile::new_in(&self.folder)
            .unwrap()
            .keep()
            .unwrap();
        std::fs::write(&path, [&[trust.as_str()], lines].concat().join("\n")).unwrap();
        path
    }

    fn plain_login(&self, user: &str, password: &str) -> PathBuf {
        let (user, password) = (
            format!("sasl.username={user}"),
            format!("sasl.password={password}"),
        );
        self.file(&[
            "security.protocol=SASL_SSL",
            "sasl.mechanism=PLAIN",
            &user,
            &password,
        ])
    }
}

/// Runs `doppel` with the words of `line`, through one listener.
fn through(address: &str, file: &std::path::Path, line: &str) -> Outcome {
    let mut command = std::process::Command::new(DOPPEL);
    command
        .args(line.split(' '))
        .args(["--bootstrap-server", address]);
    run(command.arg("--command-config").arg(file), "")
}

#[track_caller]
fn await_log(node: &doppel_harness::Node, part: &str) {
    crate::rig::eventually(&format!("the log has {part:?}"), || {
        anyhow::ensure!(node.log()?.contains(part));
        Ok(())
    });
}
