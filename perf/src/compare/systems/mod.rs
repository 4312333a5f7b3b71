//! The systems that are compared, and what each must do in its turn.

mod doppel;
mod follower;
mod mirror_maker;

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::doppel::Doppel;
pub use self::follower::Follower;
pub use self::mirror_maker::MirrorMaker;
use super::logs::Unit;
use super::patience::until;
use super::scenario::Topic;
use super::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Doppel,
    #[value(name = "mirrormaker2")]
    #[serde(rename = "mirrormaker2")]
    MirrorMaker2,
    KafkaFollower,
    Ceiling,
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A system whose copy can be read with Kafka's protocol: all but the ceiling.
pub trait Destination: Send {
    /// Does all that comes before the clock. Afterwards the idle topics exist here.
    fn prepare(&mut self, source: &mut Source, idle: &[Topic]) -> Result<()>;

    /// Has the copying of `topic` begin, beside the idle ones.
    fn begin(&mut self, source: &mut Source, topic: &Topic, idle: &[Topic]) -> Result<()>;

    /// Ends the copying, and deletes the copy.
    fn clear(&mut self, source: &mut Source, topic: &Topic) -> Result<()>;

    /// What the system itself has to say about a turn that failed.
    fn complaint(&mut self) -> Option<String>;

    fn address(&self) -> String;

    fn pids(&self) -> Vec<u32>;

    fn keeps(&self) -> Unit {
        Unit::Batches
    }
}

/// Kafka renames a partition's folder at once, and deletes it later.
pub fn wait_until_deleted(log_dir: &Path, topic: &str) -> Result<()> {
    let prefix = format!("{topic}-");
    until(&format!("the files of {topic} are gone"), || {
        let mut names = fs::read_dir(log_dir)?.flatten().map(|it| it.file_name());
        Ok(!names.any(|name| name.to_string_lossy().starts_with(&prefix)))
    })
}
