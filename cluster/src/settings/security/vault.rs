//! Stores and opens the mirrors' credentials, with this node's keys.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use doppel_runtime::limits::MIRRORS;
use doppel_security::{ClientSecurity, NodeKeys, Sealed, Secret};

use super::SourceAccess;
use crate::Mirror;
use crate::settings::values::Values;

#[derive(Debug)]
pub struct Vault {
    keys: NodeKeys,
    /// Newest first. All of a mirror's connections share one, and so one token. It is locked only when a
    /// mirror's settings are read.
    opened: Mutex<VecDeque<(String, Arc<Sealed>, ClientSecurity)>>,
}

impl Vault {
    pub(in crate::settings) fn read(values: &Values) -> Self {
        let key = |name| values.given(name).map(Secret::new);
        Self {
            keys: NodeKeys::new(
                key("password.encoder.secret"),
                key("password.encoder.old.secret"),
            ),
            opened: Mutex::default(),
        }
    }

    pub fn seal(&self, mirror: &str, access: &SourceAccess) -> Arc<Sealed> {
        let text = Secret::new(serde_json::to_string(&access.0).expect("a map of strings is JSON"));
        Arc::new(self.keys.seal(mirror, &text))
    }

    pub fn open(&self, mirror: &Mirror) -> Result<SourceAccess, String> {
        let Some(sealed) = &mirror.credentials else {
            return Ok(SourceAccess::default());
        };
        let parse =
            |text: Secret| serde_json::from_str(text.expose()).map_err(|_| "they are damaged");
        let opened = self.keys.open(&mirror.name, sealed).and_then(parse);
        opened.map(SourceAccess).map_err(|cause| {
            format!(
                "cannot read the credentials of mirror '{0}': {cause}; give every node the key, or give them again with `doppel mirror alter {0} --config-file FILE`",
                mirror.name
            )
        })
    }

    /// Whether the credentials are stored as this node would store them.
    pub fn is_current(&self, mirror: &Mirror) -> bool {
        mirror
            .credentials
            .as_ref()
            .is_none_or(|it| self.keys.is_current(&mirror.name, it))
    }

    /// If the credentials cannot be used, each attempt to connect says why.
    pub fn security(&self, mirror: &Mirror) -> ClientSecurity {
        let Some(sealed) = &mirror.credentials else {
            return ClientSecurity::default();
        };
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., security)) = opened
            .iter()
            .find(|it| it.0 == mirror.name && it.1 == *sealed)
        {
            return security.clone();
        }
        let built = self
            .open(mirror)
            .and_then(|it| it.security().map_err(|it| it.to_string()));
        let security = built.unwrap_or_else(|cause| ClientSecurity::unusable(&cause));
        // One older entry stays, for the cores that have not seen the change yet.
        let mut older = 0..;
        opened.retain(|it| it.0 != mirror.name || older.next() == Some(0));
        opened.truncate(2 * MIRRORS);
        opened.push_front((mirror.name.clone(), sealed.clone(), security.clone()));
        security
    }
}
