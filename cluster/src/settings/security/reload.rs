//! Keeps a running node's certificates, and the keys that sign tokens, up to date.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use doppel_security::{ClientSecurity, ServerSecurity};

use super::files::{contents, digest};
use super::{Config, Files};
use crate::NodeSettings;

/// What a node's settings were made from.
pub(in crate::settings) struct Origin {
    config: Config,
    files: Vec<(PathBuf, u64)>,
}

impl Origin {
    pub(in crate::settings) fn new(config: &Config, files: Files) -> Self {
        Self {
            config: config.clone(),
            files: files.into_read(),
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.files.iter().map(|it| &it.0))
            .finish()
    }
}

pub struct Reloader {
    settings: Arc<NodeSettings>,
    files: Vec<(PathBuf, u64)>,
}

impl NodeSettings {
    fn servers(&self) -> impl Iterator<Item = &ServerSecurity> {
        self.listeners
            .iter()
            .map(|it| &it.security)
            .chain([&self.quorum.security.server])
    }

    fn clients(&self) -> [&ClientSecurity; 2] {
        [
            &self.quorum.security.replication,
            &self.quorum.security.client,
        ]
    }
}

impl Reloader {
    /// `None` if there is nothing to keep up.
    pub fn new(settings: &Arc<NodeSettings>) -> Option<Self> {
        let has_work = settings
            .servers()
            .any(|it| it.tls.is_some() || it.sasl.is_some());
        has_work.then(|| Self {
            settings: settings.clone(),
            files: settings.origin.files.clone(),
        })
    }

    /// If a file has changed, makes all TLS settings anew, and says whether it has. After an error the old
    /// ones stay. It blocks.
    pub fn reload_certificates(&mut self) -> Result<bool, String> {
        let mut has_changed = false;
        for (path, known) in &mut self.files {
            let now = digest(&contents(path).unwrap_or_default());
            has_changed |= std::mem::replace(known, now) != now;
        }
        if !has_changed {
            return Ok(false);
        }
        let (old, new) = (
            &self.settings,
            NodeSettings::of(&self.settings.origin.config),
        );
        let new = new.map_err(|error| error.to_string())?;
        let may_change_subject = old.values.get("ssl.allow.dn.changes");
        for (old, new) in old.servers().zip(new.servers()) {
            let mut pairs = old.tls.iter().zip(&new.tls);
            pairs.try_for_each(|(old, new)| old.check_successor(new, may_change_subject))?;
        }
        for (old, new) in old.servers().zip(new.servers()) {
            old.tls
                .iter()
                .zip(&new.tls)
                .for_each(|(old, new)| old.replace_with(new));
        }
        for (old, new) in old.clients().into_iter().zip(new.clients()) {
            old.tls
                .iter()
                .zip(&new.tls)
                .for_each(|(old, new)| old.replace_with(new));
        }
        self.files.clone_from(&new.origin.files);
        Ok(true)
    }

    /// Asks each identity provider whose keys are due, and gives the failures. It blocks.
    pub fn refresh_signing_keys(&self) -> Vec<String> {
        let validators = self
            .settings
            .servers()
            .filter_map(|it| it.sasl.as_ref()?.validator());
        validators.filter_map(|it| it.refresh().err()).collect()
    }
}
