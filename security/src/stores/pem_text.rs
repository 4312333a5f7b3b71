//! PEM, also as a properties file leaves it: on one line.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;

use super::{Certificate, Key, StoreError, encrypted_key};
use crate::Secret;

/// Its label, the cipher and the IV of OpenSSL's old encryption, and its body.
static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let headers =
        r"\s*Proc-Type:\s*4,ENCRYPTED\s*DEK-Info:\s*([A-Z0-9-]+),([0-9A-Fa-f]{32}|[0-9A-Fa-f]{16})";
    let block = format!(r"-----BEGIN ([A-Z0-9 ]+)-----(?:{headers})?([^-]*)(-----END)?");
    Regex::new(&block).expect("the pattern is valid")
});

struct Block {
    label: String,
    encryption: Option<(String, String)>,
    der: Vec<u8>,
}

/// Without its zero bytes, UTF-16 that holds only ASCII is ASCII. An environment variable may spell
/// out its line ends.
pub(super) fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .replace('\0', "")
        .replace("\\n", "\n")
        .replace("\\r", "")
}

fn blocks(bytes: &[u8], wanted: impl Fn(&str) -> bool) -> Result<Vec<Block>, StoreError> {
    let text = zeroize::Zeroizing::new(decode(bytes));
    let found = BLOCK.captures_iter(&text).filter(|it| wanted(&it[1]));
    let block = |found: regex::Captures<'_>| {
        let label = found[1].to_owned();
        let body = found[4].replace(char::is_whitespace, "");
        let der = found.get(5).and(BASE64_STANDARD.decode(body).ok());
        let problem = || {
            format!(
                "its {label} is damaged or cut short; in a properties file, end each line of it with a backslash"
            )
        };
        Ok(Block {
            der: der.ok_or_else(|| StoreError::Unreadable(problem()))?,
            encryption: found
                .get(2)
                .map(|_| (found[2].to_owned(), found[3].to_owned())),
            label,
        })
    };
    found.map(block).collect()
}

pub(super) fn certificates(bytes: &[u8]) -> Result<Vec<Certificate>, StoreError> {
    let found = blocks(bytes, |label| label.ends_with("CERTIFICATE"))?;
    Ok(found.into_iter().map(|it| it.der.into()).collect())
}

pub(super) fn key(bytes: &[u8], password: Option<&Secret>) -> Result<Key, StoreError> {
    let first = blocks(bytes, |label| label.ends_with("PRIVATE KEY"))?
        .into_iter()
        .next();
    let Block {
        label,
        encryption,
        der,
    } = first.ok_or(StoreError::Lacks("private key"))?;
    let password = password.map(Secret::expose).ok_or(StoreError::KeyPassword);
    let (der, failure) = match encryption {
        Some((cipher, iv)) => (
            encrypted_key::openssl(&der, &cipher, &iv, password?)?,
            StoreError::KeyPassword,
        ),
        None if label.starts_with("ENCRYPTED") => (
            encrypted_key::pkcs8(&der, password?)?,
            StoreError::KeyPassword,
        ),
        None => (
            der,
            StoreError::Unreadable(format!("its {label} is in a form that TLS does not use")),
        ),
    };
    // A wrong password can leave padding that looks right.
    Key::try_from(der).map_err(|_| failure)
}

fn encode(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----",
        BASE64_STANDARD.encode(der)
    )
}

pub fn certificates_to_pem(certificates: &[Certificate]) -> String {
    Vec::from_iter(certificates.iter().map(|it| encode("CERTIFICATE", it))).join("\n")
}

/// Without encryption.
pub fn key_to_pem(key: &Key) -> String {
    let label = match key {
        Key::Pkcs1(_) => "RSA PRIVATE KEY",
        Key::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    encode(label, key.secret_der())
}
