//! PKCS12 stores, from keytool or OpenSSL.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::{Certificate, Identity, StoreError};
use crate::Secret;

fn open(bytes: &[u8], password: Option<&Secret>) -> Result<Pkcs12Archive, StoreError> {
    Pkcs12Archive::from_pkcs12(bytes, password.map_or("", Secret::expose)).map_err(|error| match error {
        Error::MacError(_) => StoreError::StorePassword,
        other => StoreError::Unreadable(format!(
            "it cannot be read as PKCS12 ({other}); check that it is whole, and that its key has the store's password"
        )),
    })
}

fn certificate(bag: &CertificateBag) -> Certificate {
    bag.cert.as_der().to_vec().into()
}

/// As in Java, those that keytool has marked and those of keys, but not the CAs in a key's chain. A store
/// with neither is a plain bundle.
pub(super) fn trusted(
    bytes: &[u8],
    password: Option<&Secret>,
) -> Result<Vec<Certificate>, StoreError> {
    let bags = open(bytes, password)?.certs;
    let is_entry = |bag: &CertificateBag| bag.trusted || bag.local_key_id.is_some();
    let is_bundle = !bags.iter().any(is_entry);
    Ok(bags
        .iter()
        .filter(|bag| is_bundle || is_entry(bag))
        .map(certificate)
        .collect())
}

pub(super) fn identity(bytes: &[u8], password: Option<&Secret>) -> Result<Identity, StoreError> {
    let Pkcs12Archive {
        keys, mut certs, ..
    } = open(bytes, password)?;
    let key = keys.first().ok_or(StoreError::Lacks("private key"))?;
    let id = key.local_key_id.as_ref().map(AsRef::<[u8]>::as_ref);
    let mut next = certs
        .iter()
        .position(|bag| id.is_none() || bag.local_key_id.as_deref() == id);
    let mut chain = Vec::new();
    while let Some(bag) = next.map(|index| certs.remove(index)) {
        chain.push(certificate(&bag));
        let (subject, issuer) = (bag.cert.subject(), bag.cert.issuer());
        next = certs
            .iter()
            .position(|it| issuer != subject && it.cert.subject() == issuer);
    }
    let key = PrivatePkcs8KeyDer::from(key.key.as_der().to_vec()).into();
    Ok(Identity { chain, key })
}
