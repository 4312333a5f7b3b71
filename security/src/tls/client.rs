//! The end that connects.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::io::{AsyncRead, AsyncWrite, BufReader};
use futures_rustls::TlsConnector;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;

use super::settings::NO_SUITE;
use super::verify::{Servers, Trust};
use super::{Stream, TlsError, TlsSettings};
use doppel_runtime::limits::FETCH_READ_AHEAD_BYTES;

pub struct TlsClient(ArcSwap<ClientConfig>);

impl TlsClient {
    pub fn new(settings: &TlsSettings, checks_host: bool) -> Result<Self, String> {
        let provider = settings.provider();
        let trust = Trust::new(settings.trusted(), &provider);
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&settings.versions(&provider))
            .map_err(|_| NO_SUITE)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Servers { trust, checks_host }));
        let mut config = match settings.own_key(&provider)? {
            Some(key) => builder.with_client_cert_resolver(key),
            None => builder.with_no_client_auth(),
        };
        // A resumed session would outlive its certificates.
        config.resumption = Resumption::disabled();
        Ok(Self(ArcSwap::from_pointee(config)))
    }

    /// For the connections from now on.
    pub fn replace_with(&self, other: &Self) {
        self.0.store(other.0.load_full());
    }

    /// `host` is a name or an IP address, without brackets.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> Result<Stream<S>, TlsError> {
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|_| {
            TlsError::Other("its host is not a name that a certificate can have".to_owned())
        })?;
        let stream = BufReader::with_capacity(FETCH_READ_AHEAD_BYTES, stream);
        let connected = TlsConnector::from(self.0.load_full())
            .connect(name, stream)
            .await;
        Ok(Stream::Tls(Box::new(connected?.into())))
    }
}
