//! Keys and certificates in PEM, JKS and PKCS12. The content says which it is, as it does to Java.

mod encrypted_key;
mod jks;
mod pem_text;
mod pkcs12;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Secret;

pub use self::pem_text::{certificates_to_pem, key_to_pem};

pub type Certificate = CertificateDer<'static>;
pub type Key = PrivateKeyDer<'static>;

/// A private key, with its certificate first in the chain.
pub struct Identity {
    pub chain: Vec<Certificate>,
    pub key: Key,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("its password is wrong or missing, or it is damaged")]
    StorePassword,
    #[error("the password of its key is wrong or missing")]
    KeyPassword,
    #[error("it holds no {0}")]
    Lacks(&'static str),
    #[error("{0}")]
    Unreadable(String),
}

enum Format {
    Jks,
    Pkcs12,
    Pem,
}

fn format_of(bytes: &[u8]) -> Result<Format, StoreError> {
    let problem = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => return Ok(Format::Jks),
        [0x30, 0x80..=0x84, ..] => return Ok(Format::Pkcs12),
        _ if pem_text::decode(bytes).contains("-----BEGIN PKCS7") => {
            "it is PKCS7; convert it with `openssl pkcs7 -print_certs`"
        }
        _ if pem_text::decode(bytes).contains("-----BEGIN") => return Ok(Format::Pem),
        [] => "it is empty",
        [0xce, 0xce, 0xce, 0xce, ..] => {
            "it is a JCEKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`"
        }
        _ => "it is neither PEM, JKS nor PKCS12",
    };
    Err(StoreError::Unreadable(problem.to_owned()))
}

/// The certificates of a trust store, or of a chain. There is at least one.
pub fn read_certificates(
    bytes: &[u8],
    password: Option<&Secret>,
) -> Result<Vec<Certificate>, StoreError> {
    let found = match format_of(bytes)? {
        _ if x509_parser::parse_x509_certificate(bytes).is_ok() => vec![bytes.to_vec().into()],
        Format::Jks => jks::Store::read(bytes, password)?.trusted(),
        Format::Pkcs12 => pkcs12::trusted(bytes, password)?,
        Format::Pem => pem_text::certificates(bytes)?,
    };
    checked(found)
}

/// The first key of a key store. A PKCS12 store has one password for both.
pub fn read_identity(
    bytes: &[u8],
    store_password: Option<&Secret>,
    key_password: Option<&Secret>,
) -> Result<Identity, StoreError> {
    let Identity { chain, key } = match format_of(bytes)? {
        Format::Jks => {
            jks::Store::read(bytes, store_password)?.identity(key_password.or(store_password))?
        }
        Format::Pkcs12 => pkcs12::identity(bytes, store_password.or(key_password))?,
        Format::Pem => Identity {
            key: read_key(bytes, key_password.or(store_password))?,
            chain: pem_text::certificates(bytes)?,
        },
    };
    let chain = checked(chain)?;
    Ok(Identity { chain, key })
}

/// The first private key of a PEM text.
pub fn read_key(bytes: &[u8], password: Option<&Secret>) -> Result<Key, StoreError> {
    pem_text::key(bytes, password)
}

fn checked(certificates: Vec<Certificate>) -> Result<Vec<Certificate>, StoreError> {
    if certificates.is_empty() {
        return Err(StoreError::Lacks("certificate"));
    }
    let is_bad = |it: &Certificate| x509_parser::parse_x509_certificate(it).is_err();
    match certificates.iter().position(is_bad) {
        Some(index) => Err(StoreError::Unreadable(format!(
            "its certificate {} is damaged",
            index + 1
        ))),
        None => Ok(certificates),
    }
}
