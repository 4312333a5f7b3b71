//! What a server keeps of a password.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

/// What Kafka allows for a user.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
pub(super) const SALT_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// The name of its SASL mechanism.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name))
    }

    /// Its number in Kafka's requests and metadata records.
    pub fn code(self) -> i8 {
        match self {
            Self::Sha256 => 1,
            Self::Sha512 => 2,
        }
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.code() == code)
    }

    /// The length of a digest, and so of each key.
    pub fn bytes(self) -> usize {
        self.algorithms().0.output_len()
    }

    /// Takes about a millisecond for each 4,096 iterations.
    pub fn salted_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut salted = vec![0; self.bytes()];
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(
            self.algorithms().2,
            rounds,
            salt,
            password.as_bytes(),
            &mut salted,
        );
        salted
    }

    pub(super) fn client_key(self, salted: &[u8]) -> Vec<u8> {
        self.mac(salted, b"Client Key")
    }

    pub(super) fn digest(self, data: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0, data).as_ref().to_vec()
    }

    pub(super) fn mac(self, key: &[u8], data: &[u8]) -> Vec<u8> {
        let key = hmac::Key::new(self.algorithms().1, key);
        hmac::sign(&key, data).as_ref().to_vec()
    }

    fn algorithms(
        self,
    ) -> (
        &'static digest::Algorithm,
        hmac::Algorithm,
        pbkdf2::Algorithm,
    ) {
        match self {
            Self::Sha256 => (
                &digest::SHA256,
                hmac::HMAC_SHA256,
                pbkdf2::PBKDF2_HMAC_SHA256,
            ),
            Self::Sha512 => (
                &digest::SHA512,
                hmac::HMAC_SHA512,
                pbkdf2::PBKDF2_HMAC_SHA512,
            ),
        }
    }
}

/// It is stored by its serde names.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub iterations: u32,
}

impl Credential {
    /// With a new salt.
    pub fn from_password(hash: Hash, password: &str, iterations: u32) -> Self {
        let salt = Self::random_salt();
        let salted = hash.salted_password(password, &salt, iterations);
        Self::from_salted_password(hash, &salted, salt, iterations)
    }

    pub fn from_salted_password(hash: Hash, salted: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        Self {
            salt,
            stored_key: hash.digest(&hash.client_key(salted)),
            server_key: hash.mac(salted, b"Server Key"),
            iterations,
        }
    }

    pub fn random_salt() -> Vec<u8> {
        crate::secret::random::<SALT_BYTES>().to_vec()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({} iterations)", self.iterations)
    }
}
