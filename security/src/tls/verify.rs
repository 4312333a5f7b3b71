//! Which certificates are believed.
//!
//! webpki decides, apart from three things that it refuses, that Java accepts and that Kafka's guides have
//! long produced: a certificate that is itself in the trust store, one of X.509 version 1 straight from a
//! trusted CA, and a host name in the CN of a certificate without DNS names.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

use crate::stores::Certificate;

#[derive(Debug)]
pub(super) struct Trust {
    all: Vec<Certificate>,
    /// Those of them that may issue others.
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

/// Version 1 has no way to say so.
fn may_issue(it: &X509Certificate<'_>) -> bool {
    it.is_ca() || (it.version() == X509Version::V1 && it.subject() == it.issuer())
}

impl Trust {
    pub(super) fn new(all: &[Certificate], provider: &Arc<CryptoProvider>) -> Self {
        let mut roots = RootCertStore::empty();
        let issuers = all
            .iter()
            .filter(|it| parse(it).is_ok_and(|it| may_issue(&it)));
        roots.add_parsable_certificates(issuers.cloned());
        Self {
            all: all.to_vec(),
            roots: Arc::new(roots),
            provider: provider.clone(),
        }
    }

    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        &self.provider.signature_verification_algorithms
    }

    fn check(
        &self,
        der: &CertificateDer<'_>,
        now: UnixTime,
        by_webpki: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let certificate = parse(der)?;
        if !self.all.contains(der) {
            // webpki has another error for a self-signed CA, which says less.
            let is_self_signed =
                certificate.subject() == certificate.issuer() && certificate.is_ca();
            if certificate.version() != X509Version::V1 && !is_self_signed {
                return by_webpki();
            }
            let has_issued = |issuer: X509Certificate<'_>| {
                issuer.subject() == certificate.issuer()
                    && may_issue(&issuer)
                    && matches!(issuer.name_constraints(), Ok(None))
                    && certificate
                        .verify_signature(Some(issuer.public_key()))
                        .is_ok()
            };
            if is_self_signed || !self.all.iter().any(|it| parse(it).is_ok_and(has_issued)) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        }
        let time = |it: ASN1Time| {
            UnixTime::since_unix_epoch(Duration::from_secs(it.timestamp().max(0) as u64))
        };
        let validity = certificate.validity();
        match (time(validity.not_before), time(validity.not_after)) {
            (not_before, _) if now < not_before => Err(CertificateError::NotValidYet.into()),
            (_, not_after) if now > not_after => Err(CertificateError::ExpiredContext {
                time: now,
                not_after,
            }
            .into()),
            _ => Ok(()),
        }
    }

    /// rustls's own check reads the certificate with webpki.
    fn check_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        let key = &certificate.public_key().subject_public_key.data;
        let of_scheme = self
            .algorithms()
            .mapping
            .iter()
            .filter(|it| it.0 == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|it| it.1);
        match algorithms.any(|it| {
            it.verify_signature(key, message, signed.signature())
                .is_ok()
        }) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn check_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        let key = certificate.public_key().raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, self.algorithms())
    }
}

fn check_host(der: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let certificate = parse(der)?;
    let extension = certificate
        .subject_alternative_name()
        .map_err(|_| CertificateError::BadEncoding)?;
    let names = extension.map_or(&[][..], |it| &it.value.general_names);
    let has_dns_name = names.iter().any(|it| matches!(it, GeneralName::DNSName(_)));
    let common_name = certificate.subject().iter_common_name().last();
    let common_name = common_name
        .and_then(|it| it.as_str().ok())
        .filter(|_| !has_dns_name);
    let is_named = match (host, common_name) {
        (ServerName::DnsName(host), Some(name)) => matches_host(name, host.as_ref()),
        _ => ParsedCertificate::try_from(der).is_ok_and(|it| verify_server_name(&it, host).is_ok()),
    };
    if is_named {
        return Ok(());
    }
    let shown = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(std::net::IpAddr::from))
            .or(<[u8; 16]>::try_from(bytes).map(std::net::IpAddr::from))
            .ok()
            .map(|it| it.to_string()),
        _ => None,
    };
    let presented = names
        .iter()
        .filter_map(shown)
        .chain(common_name.map(|it| format!("CN={it}")));
    let (expected, presented) = (host.to_owned(), presented.take(NAMES_SHOWN).collect());
    Err(CertificateError::NotValidForNameContext {
        expected,
        presented,
    }
    .into())
}

const NAMES_SHOWN: usize = 8;

/// A star stands for one label, the first, above a domain of at least two.
fn matches_host(name: &str, host: &str) -> bool {
    match name
        .strip_prefix("*.")
        .filter(|domain| domain.contains('.'))
    {
        Some(domain) => host
            .split_once('.')
            .is_some_and(|it| it.1.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    }
}

/// The three methods that both kinds of verifier have.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.check_tls12(message, der, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.check_tls13(message, der, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms().supported_schemes()
        }
    };
}

#[derive(Debug)]
pub(super) struct Servers {
    pub trust: Trust,
    pub checks_host: bool,
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self { trust, checks_host } = self;
        trust.check(der, now, || {
            let (parsed, algorithms) = (ParsedCertificate::try_from(der)?, trust.algorithms().all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &trust.roots,
                intermediates,
                now,
                algorithms,
            )
        })?;
        if *checks_host {
            check_host(der, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

#[derive(Debug)]
pub(super) struct Clients {
    trust: Trust,
    is_required: bool,
    /// `None` if the trust store has no CA.
    webpki: Option<Arc<dyn ClientCertVerifier>>,
}

impl Clients {
    pub(super) fn new(trust: Trust, is_required: bool) -> Self {
        let builder = WebPkiClientVerifier::builder_with_provider(
            trust.roots.clone(),
            trust.provider.clone(),
        );
        Self {
            webpki: builder.build().ok(),
            trust,
            is_required,
        }
    }
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    /// With hints, Java sends no certificate in place of one from another CA, and the log could not say so.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.check(der, now, || {
            let webpki = self
                .webpki
                .as_ref()
                .ok_or(CertificateError::UnknownIssuer)?;
            webpki.verify_client_cert(der, intermediates, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
