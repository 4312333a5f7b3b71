//! What `create` and `alter` do with a mirror's security settings.

use std::collections::BTreeMap;

use doppel_cluster::{Mirror, Record, SettingsError, SourceAccess};
use doppel_net::admin::AdminError;
use doppel_security::{ClientSecurity, Protocol};
use kafka_protocol::ResponseError::InvalidConfig;

use super::{ControlHost, MirrorControl, refuse};

pub(super) fn invalid(error: SettingsError) -> AdminError {
    refuse(InvalidConfig, error)
}

/// Plain text has nothing to keep apart.
fn stored(access: &SourceAccess) -> Option<&SourceAccess> {
    Some(access).filter(|it| it.protocol() != Protocol::Plaintext)
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) fn security_of(&self, mirror: &Mirror) -> ClientSecurity {
        self.host.settings().vault.security(mirror)
    }

    /// Whether the mirror has just these security settings.
    pub(super) fn has_access(&self, mirror: &Mirror, access: &SourceAccess) -> bool {
        self.host
            .settings()
            .vault
            .open(mirror)
            .is_ok_and(|held| stored(&held) == stored(access))
    }

    /// Adds them to the record that creates or alters the mirror, unless `held` has them as they would be
    /// stored.
    pub(super) fn with_access(
        &self,
        record: Record,
        name: &str,
        held: Option<&Mirror>,
        access: &SourceAccess,
    ) -> Record {
        let vault = &self.host.settings().vault;
        if held.map_or(stored(access).is_none(), |it| {
            self.has_access(it, access) && vault.is_current(it)
        }) {
            return record;
        }
        Record::WithCredentials {
            mirror: name.to_owned(),
            credentials: stored(access).map(|it| vault.seal(name, it)),
            record: Box::new(record),
        }
    }

    /// All that is set on the mirror, without its secrets.
    pub(super) fn shown_settings(&self, mirror: &Mirror) -> BTreeMap<String, String> {
        let access = self.host.settings().vault.open(mirror).unwrap_or_default();
        mirror
            .config
            .clone()
            .into_iter()
            .chain(access.shown())
            .collect()
    }

    pub(super) fn warn_of_stale_credentials(&self, mirror: &Mirror) {
        let vault = &self.host.settings().vault;
        if vault.open(mirror).is_ok() && !vault.is_current(mirror) {
            tracing::warn!(
                "the credentials of mirror {0} are not stored under this node's password.encoder.secret; once every \
                 node has that key, run `doppel mirror alter {0}`",
                mirror.name
            );
        }
    }
}

/// `security.protocol=PLAINTEXT` is stored among the ordinary settings.
pub(super) fn plain_text_setting(access: &SourceAccess) -> impl Iterator<Item = (String, String)> {
    access.shown().filter(|_| stored(access).is_none())
}
