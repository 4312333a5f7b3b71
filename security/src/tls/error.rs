//! Why TLS failed. Each text speaks of the other end as "it", and suits a client and a listener alike.

use std::io;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error};
use x509_parser::time::ASN1Time;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    #[error(
        "its certificate is from an unknown CA; add that CA to ssl.truststore.location, or have it send its intermediate CAs"
    )]
    UnknownCa,
    #[error(
        "its certificate, or that of its CA, expired{0}; renew it, or correct this machine's clock"
    )]
    Expired(String),
    #[error("its certificate, or that of its CA, is not valid yet; check this machine's clock")]
    NotYetValid,
    #[error(
        "its certificate is for another host name ({}); connect by a name that it has, or issue one with this name",
        .0.escape_debug()
    )]
    WrongHost(String),
    #[error("it sent no certificate, and ssl.client.auth requires one; give it a key store")]
    NoCertificate,
    #[error(
        "it wants a client certificate, or has refused ours ({0:?}); set ssl.keystore.location to a certificate that is valid and from a CA that it trusts"
    )]
    RefusedOurs(AlertDescription),
    #[error(
        "no rule of ssl.principal.mapping.rules names a user for its subject {0:?}; add one, or DEFAULT"
    )]
    Unmapped(String),
    #[error(
        "it has no protocol version or cipher suite in common with us, or wants a client certificate ({0}); check ssl.enabled.protocols, ssl.cipher.suites and ssl.keystore.location on both ends"
    )]
    NothingInCommon(String),
    #[error("it does not speak TLS; check security.protocol and the port")]
    NotTls,
    #[error("it closed the connection during the TLS handshake")]
    Closed,
    #[error("{0}")]
    Other(String),
}

impl TlsError {
    /// `None` if the failure is not one of TLS.
    pub fn within(error: &io::Error) -> Option<Self> {
        use AlertDescription as Alert;
        Some(match error.get_ref()?.downcast_ref::<Error>()? {
            Error::InvalidCertificate(error) => Self::of_certificate(error),
            Error::NoCertificatesPresented => Self::NoCertificate,
            Error::InvalidMessage(_) => Self::NotTls,
            Error::PeerIncompatible(cause) => Self::NothingInCommon(format!("{cause:?}")),
            Error::AlertReceived(alert) => match alert {
                Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity => {
                    Self::NothingInCommon(format!("{alert:?}"))
                }
                Alert::BadCertificate
                | Alert::CertificateRequired
                | Alert::CertificateExpired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnsupportedCertificate
                | Alert::UnknownCA => Self::RefusedOurs(*alert),
                _ => Self::Other(format!(
                    "it ended TLS with the alert {alert:?}; see its log"
                )),
            },
            other => Self::Other(other.to_string()),
        })
    }

    fn of_certificate(error: &CertificateError) -> Self {
        let date = |time: &UnixTime| {
            let time = ASN1Time::from_timestamp(time.as_secs() as i64);
            time.map_or_else(|_| String::new(), |it| format!(" on {it}"))
        };
        match error {
            // The second is a CA with the same name and another key.
            CertificateError::UnknownIssuer | CertificateError::BadSignature => Self::UnknownCa,
            CertificateError::Expired => Self::Expired(String::new()),
            CertificateError::ExpiredContext { not_after, .. } => Self::Expired(date(not_after)),
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
                Self::NotYetValid
            }
            CertificateError::NotValidForNameContext { presented, .. } => {
                Self::WrongHost(presented.join(", "))
            }
            other => Self::Other(format!("its certificate cannot be used: {other}")),
        }
    }
}

/// For an error of a handshake.
impl From<io::Error> for TlsError {
    fn from(error: io::Error) -> Self {
        Self::within(&error).unwrap_or(Self::Closed)
    }
}
