//! A certificate authority whose files, all PEM, go away with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, date_time_ymd,
};

use crate::process::run_to_end;
use crate::scratch::Scratch;

/// What a certificate says. It limits no usage, so it serves a client and a server alike.
#[derive(Clone, Debug)]
pub struct Subject {
    name: String,
    hosts: Vec<String>,
    is_expired: bool,
    has_rsa_key: bool,
}

impl Subject {
    /// `name` is as Java prints it, such as `CN=alice,OU=ops`, with each of CN, OU and O at most once.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            hosts: Vec::new(),
            is_expired: false,
            has_rsa_key: false,
        }
    }

    /// `CN=server`, for `localhost` and 127.0.0.1.
    pub fn server() -> Self {
        Self::named("CN=server").hosts(&["localhost", "127.0.0.1"])
    }

    /// Replaces the alternative names.
    pub fn hosts(mut self, hosts: &[&str]) -> Self {
        self.hosts = hosts.iter().map(|&it| it.to_owned()).collect();
        self
    }

    pub fn expired(mut self) -> Self {
        self.is_expired = true;
        self
    }

    /// Takes an RSA key, which is slower to make than the usual one on P-256.
    pub fn rsa(mut self) -> Self {
        self.has_rsa_key = true;
        self
    }

    fn key(&self) -> Result<KeyPair> {
        Ok(KeyPair::generate_for(match self.has_rsa_key {
            true => &PKCS_RSA_SHA256,
            false => &PKCS_ECDSA_P256_SHA256,
        })?)
    }

    fn parameters(&self) -> Result<CertificateParams> {
        let mut parameters = CertificateParams::new(self.hosts.clone())?;
        parameters.distinguished_name = DistinguishedName::new();
        // The text has the parts in the opposite order from the certificate.
        for part in self.name.rsplit(',') {
            let (kind, value) = match part.split_once('=') {
                Some(("CN", value)) => (DnType::CommonName, value),
                Some(("OU", value)) => (DnType::OrganizationalUnitName, value),
                Some(("O", value)) => (DnType::OrganizationName, value),
                _ => bail!("{part:?} is not CN=, OU= or O="),
            };
            parameters.distinguished_name.push(kind, value);
        }
        parameters.not_before = date_time_ymd(2020, 1, 1);
        parameters.not_after = date_time_ymd(if self.is_expired { 2021 } else { 2120 }, 1, 1);
        Ok(parameters)
    }
}

/// The files of one key and its certificate.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    /// In PKCS #8, not encrypted.
    pub key: PathBuf,
    /// Both in one file: a key store of the type PEM.
    pub key_store: PathBuf,
}

impl Identity {
    /// The same with its key encrypted by `openssl pkcs8`. Java 17 reads only older schemes, such
    /// as `-v1 PBE-SHA1-3DES`; `-v2 aes-256-cbc` is OpenSSL's default.
    pub fn encrypted(&self, scheme: [&str; 2], password: &str) -> Result<Self> {
        let encrypted = Self::at(&self.key.with_extension(scheme[1]));
        let mut openssl = Command::new("openssl");
        openssl.args(["pkcs8", "-topk8", "-passout", &format!("pass:{password}")]);
        openssl.args(scheme).arg("-in").arg(&self.key);
        run_to_end(openssl.arg("-out").arg(&encrypted.key))?;
        fs::copy(&self.certificate, &encrypted.certificate)?;
        encrypted.bundled()
    }

    fn at(stem: &Path) -> Self {
        Self {
            certificate: stem.with_added_extension("crt"),
            key: stem.with_added_extension("key"),
            key_store: stem.with_added_extension("pem"),
        }
    }

    fn bundled(self) -> Result<Self> {
        let both = [fs::read(&self.key)?, fs::read(&self.certificate)?];
        fs::write(&self.key_store, both.concat())?;
        Ok(self)
    }
}

#[derive(Debug)]
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    own: Identity,
    issued: AtomicUsize,
    folder: Scratch,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let folder = Scratch::new_in(&std::env::temp_dir())?;
        let subject = Subject::named(&format!("CN=authority-{:08x}", fastrand::u32(..)));
        let mut parameters = subject.parameters()?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(parameters, subject.key()?)?;
        let own = Identity::at(&folder.path().join("authority"));
        fs::write(&own.certificate, issuer.pem())?;
        fs::write(&own.key, issuer.key().serialize_pem())?;
        Ok(Self {
            issuer,
            own,
            issued: AtomicUsize::new(0),
            folder,
        })
    }

    /// Its own certificate: a trust store of the type PEM.
    pub fn certificate(&self) -> &Path {
        &self.own.certificate
    }

    pub fn issue(&self, subject: &Subject) -> Result<Identity> {
        let key = subject.key()?;
        let certificate = subject.parameters()?.signed_by(&key, &self.issuer)?;
        self.write(&key, &certificate.pem())
    }

    /// A certificate that signs itself. The authority only keeps its files.
    pub fn self_signed(&self, subject: &Subject) -> Result<Identity> {
        let key = subject.key()?;
        self.write(&key, &subject.parameters()?.self_signed(&key)?.pem())
    }

    /// What `openssl x509 -req` makes of a request: no extensions, and so no alternative names.
    /// Before OpenSSL 3.2 that is a certificate of X.509 version 1.
    pub fn issue_with_openssl(&self, subject: &Subject) -> Result<Identity> {
        let key = subject.key()?;
        let request = subject.parameters()?.serialize_request(&key)?.pem()?;
        let identity = self.write(&key, "")?;
        let request_file = identity.key.with_extension("csr");
        fs::write(&request_file, request)?;
        let mut openssl = Command::new("openssl");
        openssl.args(["x509", "-req", "-days", "365", "-set_serial"]);
        openssl.arg(fastrand::u32(1..).to_string());
        for (flag, file) in [
            ("-in", &request_file),
            ("-CA", &self.own.certificate),
            ("-CAkey", &self.own.key),
            ("-out", &identity.certificate),
        ] {
            openssl.arg(flag).arg(file);
        }
        run_to_end(&mut openssl).context("it needs the program openssl")?;
        identity.bundled()
    }

    fn write(&self, key: &KeyPair, certificate: &str) -> Result<Identity> {
        let number = self.issued.fetch_add(1, Ordering::Relaxed);
        let identity = Identity::at(&self.folder.path().join(number.to_string()));
        fs::write(&identity.key, key.serialize_pem())?;
        fs::write(&identity.certificate, certificate)?;
        identity.bundled()
    }
}
