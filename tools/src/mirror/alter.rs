//! `mirror alter`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use doppel_cluster::{MirrorSettings, read_properties};
use doppel_net::admin::AlterMirror;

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
    /// A properties file of settings to change; those that it leaves out stay
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// A setting to return to its default; wins over the file
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
}

pub async fn run(client: &mut Client, args: AlterArgs, json: bool) -> Result<()> {
    let mut set = BTreeMap::from_iter(args.config);
    if let Some(path) = &args.config_file {
        let file = read_properties(path)?;
        let mut values = file.values.clone();
        values.retain(|key, _| !set.contains_key(key) && !args.delete_config.contains(key));
        // The node checks them too, but only here can an error name its line.
        MirrorSettings::check_each(&values).map_err(|error| file.locate(error))?;
        file.warnings().iter().for_each(output::warn);
        set.extend(values);
    }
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
