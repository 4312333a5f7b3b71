//! The metrics in a real Prometheus, and the status page in Chromium.

mod browser;
mod page;
mod prometheus;

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use doppel_harness::Port;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::rig::scratch_dir;

fn shipped(name: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "../monitoring", name])
}

/// Another project's server on loopback. It ends with its handle, and so do its children.
struct Server {
    process: Child,
    port: Port,
    folder: TempDir,
}

impl Server {
    fn start(program: &str, prepare: impl FnOnce(&mut Command, &Port, &TempDir)) -> Self {
        let (port, folder) = (Port::reserve().unwrap(), scratch_dir());
        let (mut command, log) = (
            Command::new(program),
            File::create(folder.path().join("log")).unwrap(),
        );
        command
            .process_group(0)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        prepare(&mut command, &port, &folder);
        let process = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        Self {
            process,
            port,
            folder,
        }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
