//! Key stores and trust stores. They cost memory by their size, and what is read of one is the same once
//! it has been through PEM, which is how a mirror keeps it.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::Secret;
use doppel_security::stores::{
    certificates_to_pem, key_to_pem, read_certificates, read_identity, read_key,
};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};

use crate::holding_at_most;
use crate::input::framed;

const PASSWORD: &str = "pw";
const PASSWORD_UTF16: &[u8] = b"\0p\0w";
const JKS_MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
/// Compiling the pattern that finds PEM's blocks takes a part of this.
const SPARE_BYTES: usize = 4 << 20;

fn sha1(parts: &[&[u8]]) -> Vec<u8> {
    let found = digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts.concat());
    found.as_ref().to_vec()
}

/// A DER element of fewer than 256 bytes.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let long_form: &[u8] = if content.len() < 128 { &[] } else { &[0x81] };
    [
        &[tag],
        long_form,
        &[content.len().try_into().unwrap()],
        &content,
    ]
    .concat()
}

/// Without its digest, which [`check`] adds.
fn jks(certificate: &[u8], key: &[u8]) -> Vec<u8> {
    let salt = vec![3; 20];
    let next = |last: &Vec<u8>| Some(sha1(&[PASSWORD_UTF16, last]));
    let masks = std::iter::successors(next(&salt), next).flatten();
    let hidden = Vec::from_iter(key.iter().zip(masks).map(|(byte, mask)| byte ^ mask));
    let algorithm = der(
        0x30,
        &[b"\x06\x0a\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01\x05\0"],
    );
    let data = der(4, &[&salt, &hidden, &sha1(&[PASSWORD_UTF16, key])]);
    let key = framed(&der(0x30, &[&algorithm, &data]));
    let entry = |kind: u8| [&[0, 0, 0, kind, 0, 1, b'a' + kind][..], &[0; 8]].concat();
    let certificate = [b"\0\x05X.509", &framed(certificate)[..]].concat();
    let opening = [JKS_MAGIC, &[0, 0, 0, 2, 0, 0, 0, 2]].concat();
    let chain = [&[0, 0, 0, 1], &certificate[..]].concat();
    [opening, entry(1), key, chain, entry(2), certificate].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.der().to_vec(), made.signing_key.serialize_der());
    let chain = PrivateKeyChain::new(
        vec![1],
        PrivateKey::from_der(&key).unwrap(),
        [Certificate::from_der(&certificate).unwrap()],
    );
    let mut store = KeyStore::new();
    store.add_entry("a", KeyStoreEntry::PrivateKeyChain(chain));
    let writer = store.writer(PASSWORD).mac_iterations(1);
    let pkcs12 = writer.encryption_iterations(1).write().unwrap();

    // The next two have only noise for a key, which is enough to reach their ciphers.
    let old_cipher = format!(
        "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{}\n\n{}\n-----END",
        "0A".repeat(16),
        BASE64_STANDARD.encode([5; 32])
    );
    let parameters = der(0x30, &[&der(4, &[b"saltsalt"]), &der(2, &[&[1]])]);
    let sha1_3des = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x01\x03";
    let envelope = der(
        0x30,
        &[&der(0x30, &[sha1_3des, &parameters]), &der(4, &[&[5; 16]])],
    );
    let pem = made.cert.pem();
    vec![
        jks(&certificate, &key),
        pkcs12,
        certificate,
        (made.signing_key.serialize_pem() + &pem).into(),
        (old_cipher + &pem).into(),
        [pem.as_bytes(), b"\0", &envelope].concat(),
    ]
}

/// A JKS store gets its digest. In a PEM text, what follows a zero byte becomes an encrypted key.
fn finish(input: &[u8]) -> Vec<u8> {
    if input.starts_with(JKS_MAGIC) {
        return [input, &sha1(&[PASSWORD_UTF16, b"Mighty Aphrodite", input])].concat();
    }
    match input.iter().position(|&it| it == 0) {
        Some(at) if input.starts_with(b"-----") => {
            let body = BASE64_STANDARD.encode(&input[at + 1..]);
            let key = format!("-----BEGIN ENCRYPTED PRIVATE KEY-----{body}-----END");
            [&input[..at], key.as_bytes()].concat()
        }
        _ => input.to_vec(),
    }
}

pub fn check(input: &[u8]) -> bool {
    let (file, password) = (finish(input), Secret::new(PASSWORD));
    let (certificates, identity) = holding_at_most(SPARE_BYTES + 100 * file.len(), || {
        (
            read_certificates(&file, Some(&password)),
            read_identity(&file, Some(&password), None),
        )
    });
    if let Ok(certificates) = &certificates {
        let pem = certificates_to_pem(certificates);
        assert_eq!(
            read_certificates(pem.as_bytes(), None).as_ref(),
            Ok(certificates)
        );
    }
    if let Ok(identity) = identity
        && let Ok(again) = read_key(key_to_pem(&identity.key).as_bytes(), None)
    {
        assert_eq!(again.secret_der(), identity.key.secret_der());
    }
    certificates.is_ok()
}
