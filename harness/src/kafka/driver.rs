//! The JVM that runs Kafka's Java clients. `harness/java/doppel/Driver.java` lists its calls.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::jars;
use super::jvm::{Jvm, java, java_with_tools};
use super::release::Release;
use crate::process::ClientLog;

const JVM: Jvm = Jvm::QuickStart { heap_mib: 1024 };

/// A running driver. It answers one call at a time, and ends with its handle.
#[derive(Debug)]
pub struct Driver {
    child: Child,
    calls: ChildStdin,
    answers: BufReader<ChildStdout>,
    log: ClientLog,
}

/// How one of Kafka's tools ended. Its log is part of `stderr`.
#[derive(Debug, Deserialize)]
pub struct ToolOutcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer<T> {
    Ok(T),
    Error(String),
}

impl Driver {
    pub fn start() -> Result<Self> {
        Self::start_with(java(Release::MAIN, JVM)?)
    }

    /// A driver with these (name, value) pairs in its environment.
    pub fn start_in(environment: &[(&str, &str)]) -> Result<Self> {
        let mut java = java(Release::MAIN, JVM)?;
        java.envs(environment.iter().copied());
        Self::start_with(java)
    }

    /// A driver that can also run the main classes of Kafka's command-line tools.
    pub fn start_for_tools() -> Result<Self> {
        Self::start_for_tools_of(Release::MAIN)
    }

    /// The same with the clients and tools of the main release or a later one.
    pub fn start_for_tools_of(release: Release) -> Result<Self> {
        Self::start_with(java_with_tools(release, JVM)?)
    }

    /// Like [`Driver::start_for_tools`], in a JVM set up for throughput as a broker's is.
    pub fn start_for_speed() -> Result<Self> {
        Self::start_with(java_with_tools(Release::MAIN, Jvm::BROKER)?)
    }

    /// A driver that can also run MirrorMaker 2, in a JVM set up as MirrorMaker's own is.
    pub fn start_for_mirror_maker() -> Result<Self> {
        jars::jars(Release::MIRROR_MAKER).with_context(|| {
            format!(
                "Maven cannot resolve org.apache.kafka:connect-mirror:{}; check its settings",
                Release::MIRROR_MAKER.version
            )
        })?;
        Self::start_with(java(Release::MIRROR_MAKER, Jvm::MIRROR_MAKER)?)
    }

    fn start_with(mut java: Command) -> Result<Self> {
        let log = ClientLog::new()?;
        let mut child = java
            .arg("doppel.Driver")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.writer()?)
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

    /// Runs a tool's main class, such as `org.apache.kafka.tools.TopicCommand`, to its end. Fails
    /// only if the tool is missing or takes longer than `timeout`.
    pub fn run_tool(
        &mut self,
        class: &str,
        args: &[&str],
        input: &str,
        timeout: Duration,
    ) -> Result<ToolOutcome> {
        let seconds = timeout.as_secs();
        let arguments = json!({"class": class, "args": args, "input": input, "seconds": seconds});
        self.call("runTool", arguments)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The end of the driver's log.
    pub fn tail(&self) -> String {
        self.log.tail()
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
