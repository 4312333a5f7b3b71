//! Java command lines, tuned to start fast on few cores and not for throughput.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::cache;
use super::release::Release;

const FLAGS: &[&str] = &[
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Xms64m",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    // These loggers write the lines that say a server is ready.
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaServer=info",
    "-Dorg.slf4j.simpleLogger.log.org.apache.zookeeper.server.NIOServerCnxnFactory=info",
    // It would listen on port 8080.
    "-Dzookeeper.admin.enableServer=false",
];

pub(super) const DEFAULT_HEAP_MIB: u32 = 512;

/// `java`, with a release's jars and the harness's classes. The main class comes next.
pub(super) fn java(release: Release, heap_mib: u32) -> Result<Command> {
    let class_path = std::env::join_paths([cache::classes()?, cache::jars(release)?.join("*")])?;
    let mut command = Command::new("java");
    command.args(FLAGS).arg(format!("-Xmx{heap_mib}m"));
    command.arg("-cp").arg(class_path);
    Ok(command)
}

/// Runs one of Kafka's own tools, such as `kafka.tools.DumpLogSegments`. Returns its standard
/// output followed by its standard error, or fails if its exit status is not 0.
pub fn run_tool(class: &str, args: &[&str]) -> Result<String> {
    output_of(java(Release::MAIN, DEFAULT_HEAP_MIB)?.arg(class).args(args))
}

pub(super) fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stdin(Stdio::null()).output().with_context(|| {
        format!("cannot run {program:?}; install a JDK (17 or later) and Maven")
    })?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let status = output.status;
    ensure!(status.success(), "{program:?} failed ({status}):\n{text}");
    Ok(text)
}
