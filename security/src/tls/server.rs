//! The end that accepts.

use std::sync::Arc;

use arc_swap::ArcSwap;
use doppel_runtime::limits::TLS_READ_AHEAD_BYTES;
use futures::io::{AsyncRead, AsyncWrite, BufReader};
use futures_rustls::TlsAcceptor;
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;

use super::settings::NO_SUITE;
use super::verify::{Clients, Trust};
use super::{Stream, TlsError, TlsSettings, subject};
use crate::stores::Certificate;
use crate::{CertificateRules, Principal};

/// `ssl.client.auth`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

pub struct TlsServer {
    config: ArcSwap<ServerConfig>,
    /// The one that it began with.
    certificate: Certificate,
    client_auth: ClientAuth,
    /// `None` where SASL names the principal.
    rules: Option<CertificateRules>,
}

impl TlsServer {
    pub fn new(
        settings: &TlsSettings,
        client_auth: ClientAuth,
        rules: Option<CertificateRules>,
    ) -> Result<Self, String> {
        let provider = settings.provider();
        let key = settings.own_key(&provider)?;
        let key = key.ok_or("TLS needs a key and its certificate; set ssl.keystore.location")?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&settings.versions(&provider))
            .map_err(|_| NO_SUITE)?;
        let builder = match (client_auth, &settings.trusted) {
            (ClientAuth::None, _) => builder.with_no_client_auth(),
            // With the machine's CAs, whoever buys a certificate could log in.
            (_, None) => {
                return Err(
                    "ssl.client.auth needs the CAs of the clients; set ssl.truststore.location"
                        .to_owned(),
                );
            }
            (_, Some(trusted)) => {
                let is_required = client_auth == ClientAuth::Required;
                builder.with_client_cert_verifier(Arc::new(Clients::new(
                    Trust::new(trusted, &provider),
                    is_required,
                )))
            }
        };
        let mut config = builder.with_cert_resolver(key);
        // A resumed session would outlive its certificates.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            config: ArcSwap::from_pointee(config),
            certificate: (settings.identity.iter())
                .flat_map(|it| it.chain.first().cloned())
                .next()
                .expect("the key has one"),
            client_auth,
            rules,
        })
    }

    /// Refuses a certificate that would lock clients out, or make this node another principal.
    pub fn check_successor(&self, other: &Self, may_change_subject: bool) -> Result<(), String> {
        let subject = |it: &Self| subject::of(&it.certificate).unwrap_or_default();
        let parsed = x509_parser::parse_x509_certificate(&other.certificate);
        let has_expired = parsed
            .is_ok_and(|(_, it)| it.validity().not_after < x509_parser::time::ASN1Time::now());
        if has_expired && other.certificate != self.certificate {
            return Err("the new certificate has expired; renew it".to_owned());
        }
        match (subject(self), subject(other)) {
            (old, new) if old != new && !may_change_subject => Err(format!(
                "the new certificate's subject is {new:?}, not {old:?}; restart the node, or set ssl.allow.dn.changes"
            )),
            _ => Ok(()),
        }
    }

    /// Takes the other's key and trust, for the connections from now on.
    pub fn replace_with(&self, other: &Self) {
        self.config.store(other.config.load_full());
    }

    pub fn asks_for_certificate(&self) -> bool {
        self.client_auth != ClientAuth::None
    }

    pub fn requires_certificate(&self) -> bool {
        self.client_auth == ClientAuth::Required
    }

    /// A client without a certificate is anonymous.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> Result<(Stream<S>, Principal), TlsError> {
        let stream = BufReader::with_capacity(TLS_READ_AHEAD_BYTES, stream);
        let stream = TlsAcceptor::from(self.config.load_full())
            .accept(stream)
            .await?;
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| chain.first());
        let principal = match certificate.zip(self.rules.as_ref()) {
            Some((certificate, rules)) => {
                let subject = subject::of(certificate).unwrap_or_default();
                let user = rules.apply(&subject).filter(|it| !it.is_empty());
                Principal::user(&user.ok_or(TlsError::Unmapped(subject))?)
            }
            None => Principal::anonymous(),
        };
        Ok((Stream::Tls(Box::new(stream.into())), principal))
    }
}
