//! Not built yet.

use std::path::Path;

use anyhow::{Result, bail};

/// Not built yet
#[derive(Debug, clap::Args)]
pub struct CatchUpArgs {}

pub fn run(_: CatchUpArgs, _binary: &Path, _json: bool) -> Result<()> {
    bail!("this measurement is not built yet")
}
