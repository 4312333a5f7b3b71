//! Secrets as the metadata holds them: under AES-256-GCM if the node has a key.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_runtime::limits::MIRRORS;
use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::scram::Hash;
use crate::secret::random;

/// For PBKDF2 with SHA-256, which makes guessing a weak key slow.
const ITERATIONS: u32 = 100_000;

/// Its variants are the format's versions, and are stored by their serde names. Bytes are in base64.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sealed {
    /// From a node without a key.
    Clear(String),
    Aes256Gcm {
        salt: String,
        nonce: String,
        text: String,
    },
}

impl Sealed {
    /// It changes whenever what is stored does.
    pub fn stored_text(&self) -> &str {
        let (Self::Clear(text) | Self::Aes256Gcm { text, .. }) = self;
        text
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Secret::HIDDEN)
    }
}

/// The key that seals, and the one before it, which only opens.
#[derive(Debug, Default)]
pub struct NodeKeys {
    current: Option<Key>,
    old: Option<Key>,
}

#[derive(Debug)]
struct Key {
    secret: Secret,
    /// For all that this process seals.
    salt: String,
    /// By salt. Deriving one takes milliseconds.
    derived: Mutex<Vec<(String, LessSafeKey)>>,
}

impl NodeKeys {
    pub fn new(current: Option<Secret>, old: Option<Secret>) -> Self {
        let key = |secret| Key {
            secret,
            salt: BASE64_STANDARD.encode(random::<16>()),
            derived: Mutex::default(),
        };
        Self {
            current: current.map(key),
            old: old.map(key),
        }
    }

    /// It opens only for the same `owner`.
    pub fn seal(&self, owner: &str, secret: &Secret) -> Sealed {
        let Some(key) = &self.current else {
            return Sealed::Clear(secret.expose().to_owned());
        };
        let (nonce, mut text) = (random::<NONCE_LEN>(), secret.expose().as_bytes().to_vec());
        let sealed = key.with(&key.salt, |key| {
            key.seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(owner),
                &mut text,
            )
        });
        sealed.expect("it is far below the cipher's limit");
        Sealed::Aes256Gcm {
            salt: key.salt.clone(),
            nonce: BASE64_STANDARD.encode(nonce),
            text: BASE64_STANDARD.encode(text),
        }
    }

    pub fn open(&self, owner: &str, sealed: &Sealed) -> Result<Secret, &'static str> {
        if let Sealed::Clear(text) = sealed {
            return Ok(Secret::new(text));
        }
        let mut keys = self.current.iter().chain(&self.old).peekable();
        let problem = match keys.peek() {
            Some(_) => {
                "they are encrypted with another key than this node's password.encoder.secret"
            }
            None => "they are encrypted, and this node has no password.encoder.secret",
        };
        keys.find_map(|key| key.open(owner, sealed)).ok_or(problem)
    }

    /// Whether it is as [`Self::seal`] would leave it.
    pub fn is_current(&self, owner: &str, sealed: &Sealed) -> bool {
        match &self.current {
            Some(key) => key.open(owner, sealed).is_some(),
            None => matches!(sealed, Sealed::Clear(_)),
        }
    }
}

impl Key {
    fn open(&self, owner: &str, sealed: &Sealed) -> Option<Secret> {
        let Sealed::Aes256Gcm { salt, nonce, text } = sealed else {
            return None;
        };
        let nonce = Nonce::try_assume_unique_for_key(&BASE64_STANDARD.decode(nonce).ok()?).ok()?;
        let mut text = zeroize::Zeroizing::new(BASE64_STANDARD.decode(text).ok()?);
        self.with(salt, |key| {
            let opened = key.open_in_place(nonce, Aad::from(owner), &mut text).ok()?;
            str::from_utf8(opened).ok().map(Secret::new)
        })
    }

    fn with<R>(&self, salt: &str, work: impl FnOnce(&LessSafeKey) -> R) -> R {
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, key)) = derived.iter().find(|(known, _)| known == salt) {
            return work(key);
        }
        if derived.len() > MIRRORS {
            derived.remove(0);
        }
        let bytes = Hash::Sha256.salted_password(self.secret.expose(), salt.as_bytes(), ITERATIONS);
        let key = UnboundKey::new(&AES_256_GCM, &bytes).expect("SHA-256 gives 32 bytes");
        let (_, key) = derived.push_mut((salt.to_owned(), LessSafeKey::new(key)));
        work(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(current: Option<&str>, old: Option<&str>) -> NodeKeys {
        NodeKeys::new(current.map(Secret::new), old.map(Secret::new))
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_for_its_owner() {
        let sealed = keys(Some("k1"), None).seal("dr", &Secret::new("hunter2"));
        assert!(!serde_json::to_string(&sealed).unwrap().contains("hunter2"));
        for (current, old, owner, opens, is_current) in [
            (Some("k1"), None, "dr", true, true),
            (Some("k2"), Some("k1"), "dr", true, false),
            (None, Some("k1"), "dr", true, false),
            (Some("k2"), None, "dr", false, false),
            (None, None, "dr", false, false),
            (Some("k1"), None, "other", false, false),
        ] {
            let keys = keys(current, old);
            let opened = keys.open(owner, &sealed);
            assert_eq!(opened.is_ok_and(|it| it.expose() == "hunter2"), opens);
            assert_eq!(keys.is_current(owner, &sealed), is_current);
        }
    }

    #[test]
    fn what_a_node_without_a_key_stored_opens_on_one_with_a_key() {
        let sealed = keys(None, None).seal("dr", &Secret::new("hunter2"));
        assert_eq!(format!("{sealed:?}"), "[hidden]");
        let keys = keys(Some("k1"), None);
        assert_eq!(keys.open("dr", &sealed).unwrap().expose(), "hunter2");
        assert!(!keys.is_current("dr", &sealed));
    }
}
