//! All that one end of a connection needs.

use std::fmt;
use std::sync::Arc;

use crate::sasl::{Login, SaslServer};
use crate::tls::{TlsClient, TlsServer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Plaintext,
            Self::Ssl,
            Self::SaslPlaintext,
            Self::SaslSsl,
        ];
        (all.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn of(has_tls: bool, has_sasl: bool) -> Self {
        match (has_tls, has_sasl) {
            (false, false) => Self::Plaintext,
            (true, false) => Self::Ssl,
            (false, true) => Self::SaslPlaintext,
            (true, true) => Self::SaslSsl,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// The default is plain text. Two are equal if one is a clone of the other.
#[derive(Clone, Default)]
pub struct ClientSecurity {
    pub tls: Option<Arc<TlsClient>>,
    pub login: Option<Arc<Login>>,
    /// Why nothing may connect. Credentials that cannot be read must not turn into plain text.
    pub fault: Option<Arc<str>>,
}

impl ClientSecurity {
    pub fn unusable(cause: &str) -> Self {
        Self {
            fault: Some(cause.into()),
            ..Self::default()
        }
    }

    pub fn protocol(&self) -> Protocol {
        Protocol::of(self.tls.is_some(), self.login.is_some())
    }
}

impl PartialEq for ClientSecurity {
    fn eq(&self, other: &Self) -> bool {
        let parts = |it: &Self| {
            (
                it.tls.as_ref().map(Arc::as_ptr),
                it.login.as_ref().map(Arc::as_ptr),
            )
        };
        parts(self) == parts(other) && self.fault == other.fault
    }
}

impl Eq for ClientSecurity {}

impl fmt::Debug for ClientSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol().name())
    }
}

/// The default is plain text.
#[derive(Clone, Default)]
pub struct ServerSecurity {
    pub tls: Option<Arc<TlsServer>>,
    pub sasl: Option<Arc<SaslServer>>,
}

impl ServerSecurity {
    pub fn protocol(&self) -> Protocol {
        Protocol::of(self.tls.is_some(), self.sasl.is_some())
    }

    /// Whether it lets in a client that has proved nothing.
    pub fn is_open(&self) -> bool {
        self.sasl.is_none()
            && !self
                .tls
                .as_ref()
                .is_some_and(|tls| tls.requires_certificate())
    }
}

impl fmt::Debug for ServerSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol().name())
    }
}
