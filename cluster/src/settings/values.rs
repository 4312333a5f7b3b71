//! Values that have been checked against a table of declarations, and their typed reading.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::SettingsError;
use super::declaration::Setting;

#[derive(Clone)]
pub(super) struct Values {
    declared: &'static [Setting],
    given: BTreeMap<&'static str, String>,
}

impl Values {
    /// Checks the keys that are declared, and returns the others.
    pub(super) fn check<'a>(
        declared: &'static [Setting],
        config: &'a BTreeMap<String, String>,
    ) -> Result<(Self, Vec<&'a str>), SettingsError> {
        let (mut given, mut others) = (BTreeMap::new(), Vec::new());
        for (key, value) in config {
            match declared.iter().find(|setting| setting.name == key) {
                // `key=` is how a template leaves out an optional setting.
                Some(setting) if setting.default.is_none() && value.trim().is_empty() => {}
                Some(setting) => _ = given.insert(setting.name, setting.check(value)?),
                None => others.push(key.as_str()),
            }
        }
        Ok((Self { declared, given }, others))
    }

    /// The value, if the user gave one.
    pub(super) fn given(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }

    pub(super) fn default_of(&self, name: &str) -> Option<&'static str> {
        let setting = self.declared.iter().find(|setting| setting.name == name);
        setting
            .expect("only declared settings are read")
            .default
            .as_deref()
    }

    /// The given value, or else the default.
    pub(super) fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        let text = self.given(name).or_else(|| self.default_of(name))?;
        Some(text.parse().ok().expect("a setting's bounds fit its field"))
    }

    pub(super) fn get<T: FromStr>(&self, name: &str) -> T {
        self.optional(name)
            .expect("the setting is declared with a default")
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_secret =
            |name| (self.declared.iter()).any(|it| it.name == name && it.kind.is_secret());
        let shown = self.given.iter().filter(|(name, _)| !is_secret(**name));
        f.debug_map().entries(shown).finish()
    }
}

/// Gathers the keys that do nothing, by reason, for one warning.
#[derive(Default)]
pub(super) struct Ignored(BTreeMap<String, Vec<String>>);

impl Ignored {
    pub(super) fn add(&mut self, reason: &str, key: &str) {
        self.0
            .entry(reason.to_owned())
            .or_default()
            .push(key.escape_debug().to_string());
    }

    pub(super) fn warning(self) -> Option<String> {
        let clause = |(reason, keys): (_, Vec<String>)| format!("{} ({reason})", keys.join(", "));
        let clauses: Vec<String> = self.0.into_iter().map(clause).collect();
        (!clauses.is_empty())
            .then(|| format!("these settings have no effect: {}", clauses.join("; ")))
    }
}
