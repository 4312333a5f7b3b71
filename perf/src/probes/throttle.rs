//! Not built yet.

use std::path::Path;

use anyhow::{Result, bail};

/// Not built yet
#[derive(Debug, clap::Args)]
pub struct ThrottleArgs {}

pub fn run(_: ThrottleArgs, _binary: &Path, _json: bool) -> Result<()> {
    bail!("this measurement is not built yet")
}
