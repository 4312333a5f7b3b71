//! A server process whose output goes to a log file, and which dies with its handle.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most of a log that is read at once, from its end.
const LOG_READ_BYTES: u64 = 16 * 1024 * 1024;
const TAIL_LINES: usize = 40;

/// One server through all its runs. They share a log.
#[derive(Debug)]
pub(crate) struct Process {
    name: String,
    log: NamedTempFile,
    /// Where the latest run's output begins in the log.
    run_start: u64,
    child: Option<Child>,
    pid: u32,
}

impl Process {
    pub fn new(name: String, log_dir: &Path) -> Result<Self> {
        let log = tempfile::Builder::new()
            .prefix("doppel-")
            .suffix(".log")
            .append(true)
            .tempfile_in(log_dir)
            .context("cannot create a log file; set TMPDIR to a writable folder")?;
        Ok(Self {
            name,
            log,
            run_start: 0,
            child: None,
            pid: 0,
        })
    }

    /// Kills the current run, if there is one, and begins another. Its standard input is a pipe
    /// that closes when this process ends, for whatever reason.
    pub fn spawn(&mut self, command: &mut Command) -> Result<()> {
        self.kill()?;
        let log = self.log.as_file();
        self.run_start = log.metadata()?.len();
        let child = command
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        self.pid = child.id();
        self.child = Some(child);
        Ok(())
    }

    /// Waits until the current run has logged a whole line that contains `text`.
    pub fn wait_for_line(&mut self, text: &str, timeout: Duration) -> Result<()> {
        let deadline = Instant::now() + timeout;
        loop {
            let exit = self.exit_status()?;
            let output = self.read_from(self.run_start)?;
            let mut lines = output.split_inclusive('\n');
            if lines.any(|line| line.ends_with('\n') && line.contains(text)) {
                return Ok(());
            }
            if let Some(status) = exit {
                return Err(self.failure(&format!("ended before it was ready ({status})")));
            }
            if Instant::now() > deadline {
                return Err(self.failure(&format!("was not ready in {timeout:?}")));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Writes a line to the process's input, behind a tag. Gives the rest of the line that it
    /// logs with that tag.
    pub fn ask(&self, question: &str, timeout: Duration) -> Result<String> {
        let input = self.child.as_ref().and_then(|child| child.stdin.as_ref());
        let mut input = input.with_context(|| format!("{} is not running", self.name))?;
        let tag = format!("answer-{:016x} ", fastrand::u64(..));
        let (start, deadline) = (
            self.log.as_file().metadata()?.len(),
            Instant::now() + timeout,
        );
        input.write_all(format!("{tag}{question}\n").as_bytes())?;
        while Instant::now() < deadline {
            let output = self.read_from(start)?;
            let rest = output.split_once(&tag).map(|(_, rest)| rest);
            if let Some((answer, _)) = rest.and_then(|rest| rest.split_once('\n')) {
                return Ok(answer.to_owned());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(self.failure(&format!("did not answer in {timeout:?}")))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Fails unless the process is alive.
    pub fn check_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("has ended ({status})"))),
        }
    }

    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut child) = self.child.take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    /// Sends a signal that should end the process, and waits for that.
    pub fn stop_with(&mut self, signal: Signal, timeout: Duration) -> Result<ExitStatus> {
        self.signal(signal)?;
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(status) = self.exit_status()? {
                self.child = None;
                return Ok(status);
            }
            if Instant::now() > deadline {
                return Err(self.failure(&format!("did not shut down in {timeout:?}")));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn log(&self) -> Result<String> {
        self.read_from(0)
    }

    /// An error that says what the process did and shows the end of its log.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        anyhow!("{} {what}. Its log ends:\n{}", self.name, self.tail())
    }

    pub fn tail(&self) -> String {
        tail(&self.log().unwrap_or_else(|error| error.to_string()))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        let pid = Pid::from_raw(self.pid.try_into()?).context("the process has no ID")?;
        Ok(kill_process(pid, signal)?)
    }

    fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        match &mut self.child {
            Some(child) => Ok(child.try_wait()?),
            None => bail!("{} is not running", self.name),
        }
    }

    fn read_from(&self, position: u64) -> Result<String> {
        let mut file = File::open(self.log.path())?;
        let earliest = file.metadata()?.len().saturating_sub(LOG_READ_BYTES);
        file.seek(SeekFrom::Start(position.max(earliest)))?;
        let mut bytes = Vec::new();
        file.take(LOG_READ_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log of {} ends:\n{}\n", self.name, self.tail());
        }
        // It can fail only if the process is gone already.
        let _ = self.kill();
    }
}

/// The standard error of a client. It has no name, so it goes away even if it is never dropped.
#[derive(Debug)]
pub(crate) struct ClientLog(File);

impl ClientLog {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile();
        file.map(Self)
            .context("cannot create a log file; set TMPDIR to a writable folder")
    }

    pub fn writer(&self) -> Result<File> {
        Ok(self.0.try_clone()?)
    }

    pub fn tail(&self) -> String {
        // Opened anew, since the writer shares this handle's position.
        match std::fs::read(format!("/proc/self/fd/{}", self.0.as_raw_fd())) {
            Ok(bytes) => tail(&String::from_utf8_lossy(&bytes)),
            Err(error) => error.to_string(),
        }
    }
}

fn tail(log: &str) -> String {
    // Java's stack frames would push the causes out.
    let lines: Vec<&str> = log.lines().filter(|l| !l.starts_with("\tat ")).collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

/// Runs a system tool to its end. A failure shows what it printed.
pub fn run_to_end(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        said.trim()
    );
    Ok(())
}
