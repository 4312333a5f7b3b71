//! `mirror alter`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use doppel_net::admin::AlterMirror;

use super::settings::gather;
use crate::args::key_value;
use crate::client::Client;
use crate::output;

#[derive(Debug, Args)]
pub struct AlterArgs {
    /// The mirror
    name: String,
    /// A mirror setting to change; wins over the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A properties file of settings to change; those that it leaves out stay, but one with
    /// security.protocol replaces all security settings
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// A setting to return to its default; wins over the file
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
}

pub async fn run(client: &mut Client, args: AlterArgs, json: bool) -> Result<()> {
    let flags = BTreeMap::from_iter(args.config);
    let set = gather(args.config_file.as_deref(), flags, &args.delete_config)?;
    let request = AlterMirror {
        name: args.name,
        set,
        delete: args.delete_config,
    };
    let answer = client.admin(&request).await?;
    answer.warnings.iter().for_each(output::warn);
    if json {
        return output::print_json(&answer);
    }
    let name = &request.name;
    output::print(match answer.changed {
        true => format!("Changed mirror {name}.\n"),
        false => format!("Mirror {name} is unchanged.\n"),
    })?;
    let rows = answer
        .config
        .into_iter()
        .map(|(key, value)| vec![key, value]);
    output::print(output::table(&["SETTING", "VALUE"], rows))
}
