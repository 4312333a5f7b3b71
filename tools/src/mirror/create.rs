//! `mirror create`.

use std::collections::BTreeMap;

use anyhow::Result;
use doppel_net::admin::CreateMirror;
use doppel_net::printable;

use super::CreateArgs;
use super::settings::gather;
use crate::client::Client;
use crate::output;

pub async fn run(client: &mut Client, args: CreateArgs, json: bool) -> Result<()> {
    let mut flags = BTreeMap::from_iter(args.config);
    flags.extend(
        args.source
            .map(|source| ("bootstrap.servers".to_owned(), source)),
    );
    let config = gather(args.config_file.as_deref(), flags, &[])?;
    let request = CreateMirror {
        name: args.name,
        config,
    };
    let answer = client.admin(&request).await?;
    answer.warnings.iter().for_each(output::warn);
    if json {
        return output::print_json(&answer);
    }
    let (name, source) = (&request.name, printable(&answer.source_cluster_id));
    if answer.created {
        output::print(format_args!("Created mirror {name} of cluster {source}."))?;
        output::note(format_args!(
            "It mirrors nothing until `doppel mirror start {name}`."
        ));
        Ok(())
    } else {
        output::print(format_args!(
            "Mirror {name} of cluster {source} exists already."
        ))
    }
}
