//! What both ends of TLS are set up from.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::stores::{Certificate, Identity};

#[derive(Default)]
pub struct TlsSettings {
    /// Without any, this machine's CAs.
    pub trusted: Option<Vec<Certificate>>,
    pub identity: Option<Identity>,
    pub versions: Versions,
    /// By their IANA names. Empty allows all.
    pub cipher_suites: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Versions {
    #[default]
    Both,
    Only12,
    Only13,
}

pub(super) const NO_SUITE: &str = "ssl.cipher.suites names none that doppel has for the enabled protocols; it has AES-GCM and ChaCha20 with ECDHE, such as TLS_AES_256_GCM_SHA384 and TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";

/// Read once.
pub fn system_certificates() -> &'static [Certificate] {
    static FOUND: LazyLock<Vec<Certificate>> =
        LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    &FOUND
}

impl TlsSettings {
    pub(crate) fn trusted(&self) -> &[Certificate] {
        self.trusted
            .as_deref()
            .unwrap_or_else(|| system_certificates())
    }

    pub(crate) fn provider(&self) -> Arc<CryptoProvider> {
        let mut provider = aws_lc_rs::default_provider();
        let is_allowed = |suite: &SupportedCipherSuite| {
            let name = suite
                .suite()
                .as_str()
                .unwrap_or_default()
                .replace("TLS13_", "TLS_");
            self.cipher_suites.is_empty() || self.cipher_suites.contains(&name)
        };
        provider.cipher_suites.retain(is_allowed);
        Arc::new(provider)
    }

    /// Those that are enabled and have a cipher suite.
    pub(super) fn versions(
        &self,
        provider: &CryptoProvider,
    ) -> Vec<&'static SupportedProtocolVersion> {
        let mut versions = match self.versions {
            Versions::Both => vec![&TLS13, &TLS12],
            Versions::Only12 => vec![&TLS12],
            Versions::Only13 => vec![&TLS13],
        };
        versions.retain(|&it| {
            provider
                .cipher_suites
                .iter()
                .any(|suite| suite.version() == it)
        });
        versions
    }

    pub(super) fn own_key(
        &self,
        provider: &CryptoProvider,
    ) -> Result<Option<Arc<SingleCertAndKey>>, String> {
        let Some(Identity { chain, key }) = &self.identity else {
            return Ok(None);
        };
        let key = provider.key_provider.load_private_key(key.clone_key());
        let key = key.map_err(|_| "the private key is not one that doppel can use; it takes RSA of 2048 bits or more, ECDSA and Ed25519")?;
        // rustls's own check cannot read a certificate of version 1.
        let is_its = |certificate: &Certificate| {
            let parsed = x509_parser::parse_x509_certificate(certificate);
            parsed.is_ok_and(|(_, it)| {
                key.public_key()
                    .is_none_or(|own| *own == *it.public_key().raw)
            })
        };
        if !chain.first().is_some_and(is_its) {
            return Err("the private key does not belong to the first certificate of its chain; check that the two are a pair".to_owned());
        }
        Ok(Some(Arc::new(CertifiedKey::new(chain.clone(), key).into())))
    }
}
