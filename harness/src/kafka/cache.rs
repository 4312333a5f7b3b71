//! Kafka's jars and the driver's classes, built once into the user's cache folder.
//!
//! An entry is named after a hash of its inputs and appears by a rename, so it is whole or absent.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::jvm::output_of;
use super::release::Release;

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
    "LogReader.java",
    "MirrorMakers.java",
    "Producers.java",
    "Tether.java",
    "Wire.java"
);

/// The folder that holds a release's jars and all that they depend on.
pub(super) fn jars(release: Release) -> Result<PathBuf> {
    let name = match release {
        Release::MIRROR_MAKER => format!("{}-{}", release.artifact, release.version),
        _ => format!("kafka-{}", release.version),
    };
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

/// The folder that holds the classes of `harness/java`.
pub(super) fn classes() -> Result<PathBuf> {
    let jars = jars(Release::MAIN)?;
    entry("driver", (SOURCES, &jars), |work, output| {
        let mut javac = Command::new("javac");
        javac.args(["--release", "17", "-proc:none", "-Xlint:all", "-Werror"]);
        javac.arg("-cp").arg(jars.join("*")).arg("-d").arg(output);
        for (name, text) in SOURCES {
            fs::write(work.join(name), text)?;
            javac.arg(work.join(name));
        }
        output_of(&mut javac)
    })
}

fn entry(
    name: &str,
    inputs: impl Hash,
    build: impl FnOnce(&Path, &Path) -> Result<String>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let root = root()?;
    let path = root.join(format!("{name}-{:016x}", hasher.finish()));
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&root).with_context(|| {
        format!("cannot create {root:?}; set XDG_CACHE_HOME to a writable folder")
    })?;
    // One lock for all entries, since Maven's own repository is not safe for two writers.
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;
    if !path.exists() {
        let work = tempfile::tempdir_in(&root)?;
        let output = work.path().join("output");
        build(work.path(), &output).with_context(|| format!("cannot prepare {name}"))?;
        fs::rename(output, &path)?;
    }
    Ok(path)
}

fn root() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder for Kafka's jars; set XDG_CACHE_HOME")?;
    Ok(base.join("doppel"))
}
