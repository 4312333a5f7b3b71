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
pub(super) fn stored(access: &SourceAccess) -> Option<&SourceAccess> {
    Some(access).filter(|it| it.protocol() != Protocol::Plaintext)
}

/// Whether the two would be stored alike.
pub(super) fn is_same_access(held: &SourceAccess, access: &SourceAccess) -> bool {
    stored(held) == stored(access)
}

/// All that is set on the mirror, without its secrets.
pub(super) fn shown_settings(
    mirror: &Mirror,
    access: Option<&SourceAccess>,
) -> BTreeMap<String, String> {
    let shown = access
        .and_then(stored)
        .into_iter()
        .flat_map(SourceAccess::shown);
    mirror.config.clone().into_iter().chain(shown).collect()
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) fn security_of(&self, mirror: &Mirror) -> ClientSecurity {
        self.host.settings().vault.security(mirror)
    }

    /// Whether the mirror has just these security settings.
    pub(super) fn has_access(&self, mirror: &Mirror, access: &SourceAccess) -> bool {
        let held = self.host.settings().vault.open(mirror);
        held.is_ok_and(|held| is_same_access(&held, access))
    }

    /// Adds them to the record that creates or alters the mirror.
    pub(super) fn with_access(&self, record: Record, name: &str, access: &SourceAccess) -> Record {
        let vault = &self.host.settings().vault;
        Record::WithCredentials {
            mirror: name.to_owned(),
            credentials: stored(access).map(|it| vault.seal(name, it)),
            record: Box::new(record),
        }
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
