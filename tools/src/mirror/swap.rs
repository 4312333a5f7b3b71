//! UNBUILT

use anyhow::Result;

use crate::client::Client;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _client: &mut Client, _json: bool) -> Result<()> {
    match command {}
}
