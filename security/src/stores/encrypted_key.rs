//! The ways in which OpenSSL and Java put a password on a private key.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use des::TdesEde3;
use doppel_runtime::limits::PASSWORD_ITERATIONS;
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::der::Decode;
use pkcs8::spki::{AlgorithmIdentifierOwned, ObjectIdentifier};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};

use super::StoreError;

const PBES2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.13");
/// What `openssl pkcs8 -v1 PBE-SHA1-3DES` makes, and older Java releases need.
const SHA1_3DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");

/// An encrypted key in the form of PKCS8.
pub(super) struct Envelope {
    algorithm: AlgorithmIdentifierOwned,
    pub data: Vec<u8>,
}

impl Envelope {
    pub(super) fn parse(der: &[u8]) -> Result<Self, StoreError> {
        let info = EncryptedPrivateKeyInfo::from_der(der);
        let info =
            info.map_err(|_| StoreError::Unreadable("its encrypted key is damaged".into()))?;
        Ok(Self {
            algorithm: info.encryption_algorithm,
            data: info.encrypted_data.as_bytes().to_vec(),
        })
    }
}

fn unsupported() -> StoreError {
    let problem = "its key is encrypted in a way that doppel cannot read; convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";
    StoreError::Unreadable(problem.to_owned())
}

fn check_iterations(count: u32) -> Result<(), StoreError> {
    match count {
        ..=PASSWORD_ITERATIONS => Ok(()),
        _ => Err(StoreError::Unreadable(format!(
            "its key is encrypted with {count} iterations, and the limit is {PASSWORD_ITERATIONS}; convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
        ))),
    }
}

pub(super) fn pkcs8(der: &[u8], password: &str) -> Result<Vec<u8>, StoreError> {
    let Envelope { algorithm, data } = Envelope::parse(der)?;
    match algorithm.oid {
        PBES2 => {
            let info = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| unsupported())?;
            // scrypt would take as much memory as the file says.
            let rounds = (info.encryption_algorithm.pbes2()).and_then(|it| it.kdf.pbkdf2());
            check_iterations(rounds.ok_or_else(unsupported)?.iteration_count)?;
            let key = info
                .decrypt(password)
                .map_err(|_| StoreError::KeyPassword)?;
            Ok(key.as_bytes().to_vec())
        }
        SHA1_3DES => {
            let found =
                (algorithm.parameters).and_then(|it| it.decode_as::<Pkcs12PbeParams>().ok());
            let found = found.filter(|it| it.iterations > 0);
            let Pkcs12PbeParams { salt, iterations } = found.ok_or_else(unsupported)?;
            check_iterations(iterations as u32)?;
            let derive = |kind, bytes| {
                derive_key_utf8::<sha1::Sha1>(password, salt.as_bytes(), kind, iterations, bytes)
                    .map_err(|_| StoreError::KeyPassword)
            };
            let (key, iv) = (
                derive(Pkcs12KeyType::EncryptionKey, 24)?,
                derive(Pkcs12KeyType::Iv, 8)?,
            );
            decrypt::<TdesEde3>(&key, &iv, &data)
        }
        _ => Err(unsupported()),
    }
}

/// A key with a `DEK-Info` header, as `openssl genrsa -aes256` wrote them before OpenSSL 3.
pub(super) fn openssl(
    data: &[u8],
    cipher: &str,
    iv_hex: &str,
    password: &str,
) -> Result<Vec<u8>, StoreError> {
    let byte = |at| u8::from_str_radix(&iv_hex[at..at + 2], 16).unwrap_or_default();
    let iv = Vec::from_iter((0..iv_hex.len()).step_by(2).map(byte));
    let first = Md5::digest([password.as_bytes(), &iv[..8]].concat());
    let second = Md5::digest([&first, password.as_bytes(), &iv[..8]].concat());
    let key = [first, second].concat();
    match cipher {
        "AES-128-CBC" => decrypt::<Aes128>(&key[..16], &iv, data),
        "AES-192-CBC" => decrypt::<Aes192>(&key[..24], &iv, data),
        "AES-256-CBC" => decrypt::<Aes256>(&key, &iv, data),
        "DES-EDE3-CBC" => decrypt::<TdesEde3>(&key[..24], &iv, data),
        _ => Err(unsupported()),
    }
}

fn decrypt<C: BlockCipherDecrypt + KeyInit>(
    key: &[u8],
    iv: &[u8],
    data: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(key, iv).map_err(|_| unsupported())?;
    cipher
        .decrypt_padded_vec::<Pkcs7>(data)
        .map_err(|_| StoreError::KeyPassword)
}

#[test]
#[ignore = "derives a key with a million iterations"]
fn a_key_is_decrypted_with_up_to_the_limit_of_iterations() {
    use pkcs8::der::Encode;
    use pkcs8::der::asn1::OctetStringRef;
    use pkcs8::pkcs5::pbes2::Parameters;

    // A key must be a sequence in DER.
    const KEY: &[u8] = &[0x30, 2, 5, 0];
    let open = |count| {
        let scheme = Parameters::generate_pbkdf2_sha256_aes256cbc(count, b"saltsalt", [0; 16]);
        let scheme = scheme.unwrap();
        let sealed = scheme.encrypt("secret", KEY).unwrap();
        let info = EncryptedPrivateKeyInfoRef {
            encryption_algorithm: scheme.into(),
            encrypted_data: OctetStringRef::new(&sealed).unwrap(),
        };
        pkcs8(&info.to_der().unwrap(), "secret").map_err(|error| error.to_string())
    };
    assert_eq!(open(PASSWORD_ITERATIONS).unwrap(), KEY);
    let refusal = open(PASSWORD_ITERATIONS + 1).unwrap_err();
    assert!(refusal.contains("the limit is 1000000"), "{refusal}");
}
