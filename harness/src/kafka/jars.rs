//! Kafka's jars and the harness's classes, in the cache folder.

use std::fs;
use std::hash::Hash;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::jvm::output_of;
use super::release::Release;
use crate::cache::entry;

const POM: &str = include_str!("../../java/pom.xml");

macro_rules! sources {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../java/doppel/", $name)))),*]
    };
}

const SOURCES: &[(&str, &str)] = sources!(
    "Admins.java",
    "Consumers.java",
    "Driver.java",
    "Filler.java",
    "KeyStores.java",
    "LogReader.java",
    "MirrorMakers.java",
    "Producers.java",
    "Sharers.java",
    "Tether.java",
    "Tools.java",
    "Wire.java"
);

/// The folder that holds a release's jars and all that they depend on.
pub(super) fn jars(release: Release) -> Result<PathBuf> {
    let name = format!("{}-{}", release.artifact, release.version);
    entry(&name, POM, |work, output| {
        fs::write(work.join("pom.xml"), POM)?;
        output_of(
            Command::new("mvn")
                .current_dir(work)
                .args(["--batch-mode", "--quiet", "dependency:copy-dependencies"])
                .arg(format!("-Dkafka.artifact={}", release.artifact))
                .arg(format!("-Dkafka.version={}", release.version))
                .arg(format!("-DoutputDirectory={}", output.display())),
        )
    })
}

/// The folder that holds the classes of `harness/java/doppel`.
pub(super) fn classes() -> Result<PathBuf> {
    compile("driver", SOURCES, Release::MAIN)
}

/// The folder that holds the classes of some (name, text) pairs, built against a release's jars.
pub(super) fn compile<S: AsRef<str> + Hash>(
    name: &str,
    sources: &[(S, S)],
    against: Release,
) -> Result<PathBuf> {
    let jars = jars(against)?;
    entry(name, (sources, &jars), |work, output| {
        let mut javac = Command::new("javac");
        javac.args(["--release", "17", "-proc:none", "-Xlint:all", "-Werror"]);
        javac.arg("-cp").arg(jars.join("*")).arg("-d").arg(output);
        for (name, text) in sources {
            let file = work.join(name.as_ref());
            fs::write(&file, text.as_ref())?;
            javac.arg(file);
        }
        output_of(&mut javac)
    })
}
