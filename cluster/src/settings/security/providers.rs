//! Kafka's config providers, which put a file's or the environment's values in place of `${NAME:PATH:KEY}`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use doppel_runtime::limits::STORE_BYTES;
use regex::Regex;

use super::{Config, Files};
use crate::quoted::Quoted;
use crate::settings::declaration::items;
use crate::settings::{Properties, SettingsError, decode_text};

pub(super) const KEY: &str = "config.providers";

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}").expect("the pattern is valid")
});

enum Provider {
    /// A key of a properties file. The folders that it may be in, if not all.
    File(Option<String>),
    /// A whole file of a folder.
    Directory(Option<String>),
    /// The names that it may have, if not all.
    Environment(Option<Regex>),
}

/// Replaces the variables, and takes the providers' own settings out.
pub(in crate::settings) fn expand(config: &mut Config, files: &Files) -> Result<(), SettingsError> {
    let own = Config::from_iter(config.extract_if(.., |key, _| key.starts_with(KEY)));
    let names = own.get(KEY).into_iter().flat_map(|it| items(it));
    let providers = names.map(|name| Ok((name, Provider::read(&own, name)?)));
    let providers: BTreeMap<_, _> = providers.collect::<Result<_, SettingsError>>()?;
    for (key, value) in config {
        let (mut expanded, mut done) = (String::new(), 0);
        for found in VARIABLE.captures_iter(value) {
            let (name, path, place) = (
                &found[1],
                found.get(2).map_or("", |it| it.as_str()),
                found.get_match(),
            );
            let Some(provider) = providers.get(name) else {
                if ["file", "env", "dir", "directory"].contains(&name) {
                    let problem = format!(
                        "it uses the provider {name}; add that to {KEY}, and set {KEY}.{name}.class"
                    );
                    return Err(SettingsError::security(key, problem));
                }
                // It may be part of a password.
                continue;
            };
            expanded += &value[done..place.start()];
            expanded += &provider.get(key, path, &found[3], files)?;
            done = place.end();
            if expanded.len() > STORE_BYTES {
                return Err(SettingsError::ValueTooLong {
                    key: key.clone(),
                    limit: STORE_BYTES,
                });
            }
        }
        *value = expanded + &value[done..];
    }
    Ok(())
}

impl Provider {
    fn read(own: &Config, name: &str) -> Result<Self, SettingsError> {
        let key = |end: &str| format!("{KEY}.{name}.{end}");
        let paths = own
            .get(&key("param.allowed.paths"))
            .filter(|it| !it.is_empty())
            .cloned();
        let class = own.get(&key("class")).and_then(|it| it.rsplit('.').next());
        Ok(match class {
            Some("FileConfigProvider") => Self::File(paths),
            Some("DirectoryConfigProvider") => Self::Directory(paths),
            Some("EnvVarConfigProvider") => {
                let key = key("param.allowlist.pattern");
                let pattern = own
                    .get(&key)
                    .map(|it| Regex::new(&format!("^(?:{it})$")))
                    .transpose();
                Self::Environment(
                    pattern.map_err(|_| {
                        SettingsError::security(&key, "it is not a regular expression")
                    })?,
                )
            }
            _ => {
                let problem = format!(
                    "{} must be Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider",
                    Quoted(&key("class"))
                );
                return Err(SettingsError::security(KEY, problem));
            }
        })
    }

    fn get(
        &self,
        key: &str,
        path: &str,
        name: &str,
        files: &Files,
    ) -> Result<String, SettingsError> {
        let fault = |problem: String| SettingsError::security(key, problem);
        let read = |path: &Path, allowed: &Option<String>| {
            let climbs = path
                .components()
                .any(|it| it == std::path::Component::ParentDir);
            match allowed
                .as_deref()
                .is_none_or(|all| !climbs && items(all).any(|it| path.starts_with(it)))
            {
                true => files.read(key, path),
                false => Err(fault(format!(
                    "{path:?} is not among its provider's allowed.paths"
                ))),
            }
        };
        match self {
            Self::File(allowed) => {
                let mut file = Properties::parse(path, &read(path.as_ref(), allowed)?)?;
                file.values
                    .remove(name)
                    .ok_or_else(|| fault(format!("{path:?} has no key {}", Quoted(name))))
            }
            Self::Directory(allowed) => {
                let text = decode_text(&read(&Path::new(path).join(name), allowed)?);
                Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
            }
            Self::Environment(allowed) if allowed.as_ref().is_some_and(|it| !it.is_match(name)) => {
                Err(fault(format!(
                    "{} does not match its provider's allowlist.pattern",
                    Quoted(name)
                )))
            }
            Self::Environment(_) => std::env::var(name).map_err(|_| {
                fault(format!(
                    "the environment variable {} is not set",
                    Quoted(name)
                ))
            }),
        }
    }
}
