//! The test applications in Java, Go and JavaScript. Each takes one JSON command a line and writes
//! one JSON event a line; `tests/kafka/applications/messages.rs` declares both.
//!
//! They are built from the checkout, so only tests can use them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::{ClientLog, run_to_end};
use crate::{cache, kafka};

/// A running application. Dropping it sends SIGKILL.
#[derive(Debug)]
pub struct Application {
    child: Child,
    commands: ChildStdin,
    log: ClientLog,
}

impl Application {
    /// Kafka's own clients, and Kafka Streams.
    pub fn java<E: DeserializeOwned + Send + 'static>(events: Sender<E>) -> Result<Self> {
        Self::java_package("application", events)
    }

    /// The clients of the fault run.
    pub fn for_faults<E: DeserializeOwned + Send + 'static>(events: Sender<E>) -> Result<Self> {
        Self::java_package("faults", events)
    }

    fn java_package<E>(package: &str, events: Sender<E>) -> Result<Self>
    where
        E: DeserializeOwned + Send + 'static,
    {
        let sources = sources(&format!("java/doppel/{package}"))?;
        Self::start(kafka::application_command(package, &sources)?, events)
    }

    pub fn sarama<E: DeserializeOwned + Send + 'static>(events: Sender<E>) -> Result<Self> {
        let sources = sources("sarama")?;
        let program = cache::entry("sarama", &sources, |work, output| {
            write_all(&sources, work)?;
            let mut go = Command::new("go");
            go.current_dir(work).args(["build", "-trimpath", "-o"]);
            run_to_end(go.arg(output)).context("it needs the Go that harness/sarama/go.mod names")
        })?;
        Self::start(Command::new(program), events)
    }

    pub fn kafkajs<E: DeserializeOwned + Send + 'static>(events: Sender<E>) -> Result<Self> {
        let sources = sources("kafkajs")?;
        let folder = cache::entry("kafkajs", &sources, |_, output| {
            fs::create_dir(output)?;
            write_all(&sources, output)?;
            let mut npm = Command::new("npm");
            npm.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"]);
            run_to_end(npm.current_dir(output)).context("it needs Node.js 18 or later, and npm")
        })?;
        let mut node = Command::new("node");
        node.arg(folder.join("main.js"));
        Self::start(node, events)
    }

    /// `events` is dropped when the process ends, or writes a line that is no event.
    fn start<E>(mut command: Command, events: Sender<E>) -> Result<Self>
    where
        E: DeserializeOwned + Send + 'static,
    {
        let log = ClientLog::new()?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.writer()?)
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let output = child.stdout.take().context("no pipe from the process")?;
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                match serde_json::from_str(&line) {
                    Ok(event) => drop(events.send(event)),
                    Err(error) => return eprintln!("{line:?} is no event: {error}"),
                }
            }
        });
        Ok(Self {
            commands: child.stdin.take().context("no pipe to the process")?,
            child,
            log,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The end of the process's log.
    pub fn tail(&self) -> String {
        self.log.tail()
    }

    pub fn send(&mut self, command: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(command)? + "\n";
        let sent = self.commands.write_all(line.as_bytes());
        sent.context("the application has ended")
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log of the application ends:\n{}\n", self.log.tail());
        }
        // These can fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The files of a folder in `harness`, as (name, text).
fn sources(folder: &str) -> Result<Vec<(String, String)>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let mut files = Vec::new();
    for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {folder:?}"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_file() && !name.starts_with('.') {
            let text = fs::read_to_string(entry.path());
            files.push((
                name,
                text.with_context(|| format!("cannot read {entry:?}"))?,
            ));
        }
    }
    files.sort();
    Ok(files)
}

fn write_all(files: &[(String, String)], folder: &Path) -> std::io::Result<()> {
    let mut files = files.iter();
    files.try_for_each(|(name, text)| fs::write(folder.join(name), text))
}
