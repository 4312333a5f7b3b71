//! `mirror create`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use doppel_cluster::{MirrorSettings, read_properties};
use doppel_net::admin::CreateMirror;
use doppel_net::printable;

use super::CreateArgs;
use crate::client::Client;
use crate::output;

pub async fn run(client: &mut Client, args: CreateArgs, json: bool) -> Result<()> {
    let mut flags = BTreeMap::from_iter(args.config);
    flags.extend(
        args.source
            .map(|source| ("bootstrap.servers".to_owned(), source)),
    );
    let config = match &args.config_file {
        Some(path) => over_file(path, flags)?,
        None => flags,
    };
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

/// The file's settings with the flags' on top. The node checks them too, but only here can an
/// error name its line.
fn over_file(path: &Path, flags: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let file = read_properties(path)?;
    let mut config = file.values.clone();
    config.extend(flags.clone());
    MirrorSettings::parse(&config).map_err(|error| match error.key() {
        Some(key) if flags.contains_key(key) => error,
        _ => file.locate(error),
    })?;
    file.warnings().iter().for_each(output::warn);
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named_with_its_line_unless_a_flag_replaces_it() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, "bootstrap.servers=a:1\nfetch.min.bytes=many").unwrap();
        let error = over_file(&path, BTreeMap::new()).unwrap_err().to_string();
        assert!(error.contains("2: fetch.min.bytes"), "{error}");
        let flags = [("fetch.min.bytes".to_owned(), "5".to_owned())].into();
        let values: Vec<_> = over_file(&path, flags).unwrap().into_values().collect();
        assert_eq!(values, ["a:1", "5"]);
    }
}
