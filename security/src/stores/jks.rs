//! Java's own key store format.
//!
//! The `jks` crate is not used: it allocates whatever a damaged file claims, cannot open a trust store
//! without its password, and gets passwords wrong that are not ASCII.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN};
use bytes::Buf;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::encrypted_key::Envelope;
use super::{Certificate, Identity, StoreError};
use crate::Secret;

/// The format mixes it into the digest of the whole file.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// Each entry has its encrypted key, if any, and its certificates.
pub(super) struct Store<'a>(Vec<(Option<&'a [u8]>, Vec<Certificate>)>);

impl<'a> Store<'a> {
    /// Without a password the file is not checked for damage, as in Java.
    pub(super) fn read(bytes: &'a [u8], password: Option<&Secret>) -> Result<Self, StoreError> {
        let damaged =
            || StoreError::Unreadable("it is a JKS store that is damaged or cut short".into());
        let (body, digest) = bytes
            .split_last_chunk::<SHA1_OUTPUT_LEN>()
            .ok_or_else(damaged)?;
        let store = Self::parse(body).ok_or_else(damaged)?;
        match password.map(utf16) {
            Some(password) if sha1(&[&password, DIGEST_SALT, body]) != digest => {
                Err(StoreError::StorePassword)
            }
            _ => Ok(store),
        }
    }

    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let rest = &mut rest;
        rest.split_off(..4)?;
        let version = rest.try_get_u32().ok().filter(|it| (1..=2).contains(it))?;
        let certificate = |rest: &mut &[u8]| {
            if version == 2 {
                skip_text(rest)?;
            }
            Some(Certificate::from(block(rest)?.to_vec()))
        };
        let mut entries = Vec::new();
        for _ in 0..rest.try_get_u32().ok()? {
            let kind = rest.try_get_u32().ok()?;
            // Its alias and its time.
            skip_text(rest).and(rest.split_off(..8))?;
            let (key, count) = match kind {
                KEY_ENTRY => (Some(block(rest)?), rest.try_get_u32().ok()?),
                CERTIFICATE_ENTRY => (None, 1),
                _ => return None,
            };
            entries.push((
                key,
                (0..count)
                    .map(|_| certificate(rest))
                    .collect::<Option<_>>()?,
            ));
        }
        Some(Self(entries))
    }

    /// Java trusts the certificate of a key too.
    pub(super) fn trusted(self) -> Vec<Certificate> {
        (self.0.into_iter())
            .filter_map(|(_, chain)| chain.into_iter().next())
            .collect()
    }

    pub(super) fn identity(self, password: Option<&Secret>) -> Result<Identity, StoreError> {
        let first = (self.0.into_iter()).find_map(|(key, chain)| Some((key?, chain)));
        let (key, chain) = first.ok_or(StoreError::Lacks("private key"))?;
        let (data, password) = (Envelope::parse(key)?.data, password.map(utf16));
        let key = password
            .and_then(|it| unprotect(&data, &it))
            .ok_or(StoreError::KeyPassword)?;
        let key = PrivatePkcs8KeyDer::from(key).into();
        Ok(Identity { chain, key })
    }
}

/// A salt, the key under a stream of chained digests, and a digest to check it by.
fn unprotect(data: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let (salt, rest) = data.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (hidden, check) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let blocks = std::iter::successors(Some(salt.to_vec()), |last| Some(sha1(&[password, last])));
    let stream = blocks.skip(1).flatten();
    let key = Vec::from_iter(hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (sha1(&[password, &key]) == check).then_some(key)
}

fn block<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

fn skip_text(rest: &mut &[u8]) -> Option<()> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(length)).map(drop)
}

fn utf16(password: &Secret) -> Vec<u8> {
    password
        .expose()
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect()
}

fn sha1(parts: &[&[u8]]) -> Vec<u8> {
    let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    parts.iter().for_each(|part| digest.update(part));
    digest.finish().as_ref().to_vec()
}
