//! A page's blocks of commands, which a test runs in their order.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use doppel_harness::Port;
use tempfile::TempDir;

use crate::rig::{DOPPEL, Outcome, eventually, run, scratch_dir};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/runbooks");
pub const APPLICATIONS: &str = "applications.md";
pub const DISASTER_RECOVERY: &str = "disaster-recovery.md";
pub const DRILL: &str = "drill.md";
pub const FROM_MIRROR_MAKER: &str = "from-mirrormaker.md";
pub const MIGRATION: &str = "migration.md";

pub fn text_of(page: &str) -> String {
    fs::read_to_string(Path::new(FOLDER).join(page)).unwrap()
}

#[derive(Debug)]
struct Block {
    heading: String,
    script: String,
}

pub struct Page {
    blocks: VecDeque<Block>,
    /// The commands' working folder, and the first on their `PATH`.
    dir: TempDir,
    /// Nothing listens here. A command that names no cluster fails on it.
    nowhere: Port,
}

impl Page {
    /// Each pair is an address, a folder or a date of the page, and what takes its place.
    pub fn open(page: &str, places: &[(&str, &str)]) -> Self {
        let mut blocks = blocks(&text_of(page));
        for block in &mut blocks {
            for (written, real) in places {
                block.script = block.script.replace(written, real);
            }
        }
        let dir = scratch_dir();
        symlink(DOPPEL, dir.path().join("doppel")).unwrap();
        let nowhere = Port::reserve().unwrap();
        Self {
            blocks,
            dir,
            nowhere,
        }
    }

    /// Puts a script on the `PATH` that runs `command` with its own arguments.
    pub fn install(&self, name: &str, command: &Command) {
        let quoted = |word: &OsStr| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"));
        let words = [command.get_program()].into_iter();
        let words = Vec::from_iter(words.chain(command.get_args()).map(quoted));
        // Written by a child: a file that this process has open for writing may be inherited by
        // another test's fork, and cannot be run meanwhile.
        let script = format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" "));
        run(Command::new("tee").arg(self.file(name)), &script).succeeds();
        fs::set_permissions(self.file(name), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs the next block, which must stand under `heading`. Each of its commands must succeed.
    #[track_caller]
    pub fn run(&mut self, heading: &str) -> Outcome {
        let outcome = self.attempt(heading).succeeds();
        self.blocks.pop_front();
        outcome
    }

    /// Runs the next block, which stays the next.
    #[track_caller]
    pub fn attempt(&self, heading: &str) -> Outcome {
        run(&mut self.shell(heading), "")
    }

    /// Runs the next block again and again, until its output passes `test`.
    #[track_caller]
    pub fn repeat(&mut self, heading: &str, mut test: impl FnMut(&Outcome) -> bool) {
        eventually(&format!("{heading:?} is done"), || {
            let outcome = self.attempt(heading).succeeds();
            anyhow::ensure!(test(&outcome), "{outcome:#?}");
            Ok(())
        });
        self.blocks.pop_front();
    }

    /// Starts the next block, which ends in a program that runs until its standard input closes.
    #[track_caller]
    pub fn spawn(&mut self, heading: &str) -> Terminal {
        let log = self.file("terminal.log");
        let file = File::create(&log).unwrap();
        let mut shell = self.shell(heading);
        shell.stdout(file.try_clone().unwrap()).stderr(file);
        let shell = shell.stdin(Stdio::piped()).spawn().unwrap();
        self.blocks.pop_front();
        Terminal { shell, log }
    }

    /// Fails if the page has commands that were not run.
    #[track_caller]
    pub fn finish(self) {
        assert!(self.blocks.is_empty(), "not run: {:#?}", self.blocks);
    }

    #[track_caller]
    fn shell(&self, heading: &str) -> Command {
        let block = self.blocks.front().expect("the page has no more commands");
        assert_eq!(block.heading, heading);
        let has_example = block.script.contains(":9092") || block.script.contains(" /var/lib/");
        assert!(!has_example, "a place was not replaced in {block:#?}");
        let path = std::env::var_os("PATH").unwrap();
        let path = [self.dir.path().to_owned()]
            .into_iter()
            .chain(std::env::split_paths(&path));
        let mut shell = Command::new("bash");
        shell
            .args(["-euo", "pipefail", "-c", &block.script])
            .current_dir(&self.dir)
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("DOPPEL_BOOTSTRAP_SERVER", self.nowhere.address());
        shell
    }
}

fn blocks(markdown: &str) -> VecDeque<Block> {
    let (mut blocks, mut heading) = (VecDeque::new(), "");
    let mut lines = markdown.lines();
    while let Some(line) = lines.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            assert_eq!(language, "sh", "a block under {heading:?} would not be run");
            let script = lines.by_ref().take_while(|line| line.trim() != "```");
            blocks.push_back(Block {
                heading: heading.to_owned(),
                script: script.flat_map(|line| [line, "\n"]).collect(),
            });
        } else if line.starts_with('#') {
            heading = line.trim_start_matches(['#', ' ']);
        }
    }
    blocks
}

/// A block that is running. Dropping it closes its standard input, and waits for its end.
pub struct Terminal {
    shell: Child,
    log: PathBuf,
}

impl Terminal {
    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.shell.try_wait().unwrap(), None, "it has ended");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It can fail only if the process is gone already.
        let _ = self.shell.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("\tat ")));
            let tail = &lines[lines.len().saturating_sub(40)..];
            eprintln!("The terminal's output ends:\n{}\n", tail.join("\n"));
        }
    }
}
