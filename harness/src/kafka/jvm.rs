//! Java command lines.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::jars;
use super::release::Release;

const QUICK_START_FLAGS: &[&str] = &[
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Xms64m",
    // It takes a fifth of a broker's start.
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
];

/// What Kafka's `kafka-run-class.sh` passes, except the last.
const PRODUCTION_FLAGS: &[&str] = &[
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
    // A benchmark can account for the compilers' threads only if they stay.
    "-XX:-UseDynamicNumberOfCompilerThreads",
];

const FLAGS: &[&str] = &[
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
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

/// What a JVM is tuned for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Jvm {
    /// To start fast on few cores, at the cost of throughput.
    QuickStart { heap_mib: u32 },
    /// Throughput, with the flags of Kafka's own start scripts.
    Production { heap: [&'static str; 2] },
}

impl Jvm {
    pub const SMALL: Self = Self::QuickStart { heap_mib: 512 };
    /// As `kafka-server-start.sh` starts it.
    pub const BROKER: Self = Self::Production {
        heap: ["-Xms1G", "-Xmx1G"],
    };
    /// As `connect-mirror-maker.sh` starts it.
    pub const MIRROR_MAKER: Self = Self::Production {
        heap: ["-Xms256M", "-Xmx2G"],
    };
}

/// `java`, with a release's jars and the harness's classes. The main class comes next.
pub(super) fn java(release: Release, jvm: Jvm) -> Result<Command> {
    java_with(jars::classes()?, &[release], jvm)
}

/// Like [`java`], with the jars of all of Kafka's command-line tools.
pub(super) fn java_with_tools(release: Release, jvm: Jvm) -> Result<Command> {
    java_with(jars::classes()?, &[release, release.tools()], jvm)
}

fn java_with(classes: PathBuf, releases: &[Release], jvm: Jvm) -> Result<Command> {
    let mut class_path = vec![classes];
    for &release in releases {
        class_path.push(jars::jars(release)?.join("*"));
    }
    let class_path = std::env::join_paths(class_path)?;
    let mut command = Command::new("java");
    match jvm {
        Jvm::QuickStart { heap_mib } => command
            .args(QUICK_START_FLAGS)
            .arg(format!("-Xmx{heap_mib}m")),
        Jvm::Production { heap } => command.args(PRODUCTION_FLAGS).args(heap),
    };
    command.args(FLAGS).arg("-cp").arg(class_path);
    Ok(command)
}

/// Runs one of Kafka's own tools, such as `kafka.tools.DumpLogSegments`. Returns its standard
/// output followed by its standard error, or fails if its exit status is not 0.
pub fn run_tool(class: &str, args: &[&str]) -> Result<String> {
    output_of(java(Release::MAIN, Jvm::SMALL)?.arg(class).args(args))
}

/// What `connect-mirror-maker.sh` runs, tuned for a quick start. It ends when its standard input does.
pub fn mirror_maker_command() -> Result<Command> {
    let mut command = java(Release::MIRROR_MAKER, Jvm::SMALL)?;
    command.args([
        "doppel.Tether",
        "org.apache.kafka.connect.mirror.MirrorMaker",
    ]);
    Ok(command)
}

/// The command for the Java program in `doppel.<package>`, given its source files as (name, text).
pub(crate) fn application_command(package: &str, sources: &[(String, String)]) -> Result<Command> {
    let classes = jars::compile(&format!("java-{package}"), sources, Release::STREAMS)?;
    let mut command = java_with(classes, &[Release::STREAMS], Jvm::SMALL)?;
    command.arg(format!("doppel.{package}.Main"));
    Ok(command)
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
