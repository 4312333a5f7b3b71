//! The settings that `mirror create`, `mirror alter` and `bench` send.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use doppel_cluster::{
    MirrorSettings, SettingsError, SourceAccess, drop_foreign_keys, read_properties,
};

use crate::output;

type Config = BTreeMap<String, String>;

/// The file's settings without `deleted`, and the flags' on top, with what they point to in place of each store
/// and variable. The node checks them too, but only here can an error name its line.
pub fn gather(path: Option<&Path>, flags: Config, deleted: &[String]) -> Result<Config> {
    let file = path.map(read_properties).transpose()?.unwrap_or_default();
    let mut config = file.values.clone();
    config.retain(|key, _| !deleted.contains(key));
    config.extend(flags.clone());
    let mut resolve = || -> Result<_, SettingsError> {
        let mut warnings = SourceAccess::resolve_locally(&mut config)?;
        warnings.extend(drop_foreign_keys(&mut config, &file));
        let mut others = config.clone();
        SourceAccess::take(&mut others)?;
        MirrorSettings::check_each(&others)?;
        Ok(warnings)
    };
    let warnings = resolve().map_err(|error| match error.key() {
        Some(key) if flags.contains_key(key) => error,
        _ => file.locate(error),
    })?;
    file.warnings()
        .iter()
        .chain(&warnings)
        .for_each(output::warn);
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named_with_its_line_unless_a_flag_replaces_it() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, "bootstrap.servers=a:1\nfetch.min.bytes=many").unwrap();
        let error = gather(Some(&path), Config::new(), &[])
            .unwrap_err()
            .to_string();
        assert!(error.contains("2: fetch.min.bytes"), "{error}");
        let flags = [("fetch.min.bytes".to_owned(), "5".to_owned())].into();
        let values: Vec<_> = gather(Some(&path), flags, &[])
            .unwrap()
            .into_values()
            .collect();
        assert_eq!(values, ["a:1", "5"]);
    }
}
