//! The JVM that runs Kafka's Java clients. `harness/java/doppel/Driver.java` lists its calls.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::cache;
use super::jvm::{Jvm, java};
use super::release::Release;

const HEAP_MIB: u32 = 1024;
const TAIL_LINES: usize = 30;

/// A running driver. It answers one call at a time, and ends with its handle.
#[derive(Debug)]
pub struct Driver {
    child: Child,
    calls: ChildStdin,
    answers: BufReader<ChildStdout>,
    log: NamedTempFile,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer<T> {
    Ok(T),
    Error(String),
}

impl Driver {
    pub fn start() -> Result<Self> {
        Self::start_with(Release::MAIN, Jvm::QuickStart { heap_mib: HEAP_MIB })
    }

    /// A driver that can also run MirrorMaker 2, in a JVM set up as MirrorMaker's own is.
    pub fn start_for_mirror_maker() -> Result<Self> {
        cache::jars(Release::MIRROR_MAKER).with_context(|| {
            format!(
                "Maven cannot resolve org.apache.kafka:connect-mirror:{}; check its settings",
                Release::MIRROR_MAKER.version
            )
        })?;
        Self::start_with(Release::MIRROR_MAKER, Jvm::MIRROR_MAKER)
    }

    fn start_with(release: Release, jvm: Jvm) -> Result<Self> {
        let log = NamedTempFile::with_prefix("doppel-driver-")?;
        let mut child = java(release, jvm)?
            .arg("doppel.Driver")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.as_file().try_clone()?)
            .spawn()
            .context("cannot run java; install a JDK (17 or later)")?;
        Ok(Self {
            calls: child.stdin.take().context("no pipe to the driver")?,
            answers: BufReader::new(child.stdout.take().context("no pipe from the driver")?),
            child,
            log,
        })
    }

    /// Makes a call. If Java throws, the error reads `ExceptionClass: message`.
    pub fn call<T: DeserializeOwned>(&mut self, name: &str, mut arguments: Value) -> Result<T> {
        arguments["call"] = name.into();
        let mut line = String::new();
        let sent = self.calls.write_all(format!("{arguments}\n").as_bytes());
        if sent.is_err() || self.answers.read_line(&mut line)? == 0 {
            bail!("the Java driver has ended. Its log ends:\n{}", self.tail());
        }
        match serde_json::from_str(&line).with_context(|| format!("bad answer to {name}"))? {
            Answer::Ok(result) => Ok(result),
            Answer::Error(message) => Err(anyhow!(message)),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The end of the driver's log.
    pub fn tail(&self) -> String {
        let log = std::fs::read_to_string(self.log.path()).unwrap_or_else(|e| e.to_string());
        let lines: Vec<&str> = log.lines().filter(|l| !l.starts_with("\tat ")).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log of the Java driver ends:\n{}\n", self.tail());
        }
        // These can fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
