//! Running a command to its end.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::assert_names;
use super::wait::PATIENCE;

pub const DOPPEL: &str = env!("CARGO_BIN_EXE_doppel");

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command with `input` on its standard input. One that hangs is killed and fails the test.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Outcome {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut child = command
        .env_remove("RUST_LOG")
        .stdin(stdin)
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let deadline = Instant::now() + 3 * PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    let outcome = Outcome {
        command: format!("{command:?}"),
        status: child.wait().unwrap().code(),
        stdout: text_of(stdout),
        stderr: text_of(stderr),
    };
    let sound = outcome.status.is_some() && !outcome.stderr.contains("panicked");
    assert!(sound, "a command hung, crashed or panicked: {outcome:#?}");
    outcome
}

fn text_of(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Checks for status 1 (failed) or 2 (wrong usage), and for a message that names `parts`.
    #[track_caller]
    pub fn refuses(self, parts: &[&str]) -> Self {
        assert!(matches!(self.status, Some(1 | 2)), "{self:#?}");
        assert_eq!(self.stdout, "", "errors belong on stderr: {self:#?}");
        assert_names(&self.stderr, parts);
        self
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub fn lines(&self) -> Vec<String> {
        self.stdout.lines().map(str::to_owned).collect()
    }
}
