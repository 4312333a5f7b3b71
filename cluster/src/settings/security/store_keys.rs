//! The plain form of key stores and trust stores.

use doppel_security::Secret;
use doppel_security::stores::{
    Identity, StoreError, certificates_to_pem, key_to_pem, read_certificates, read_identity,
    read_key,
};

use super::{Config, Files};
use crate::settings::SettingsError;

pub(super) const TRUST: &str = "ssl.truststore.certificates";
pub(super) const KEY: &str = "ssl.keystore.key";
pub(super) const CHAIN: &str = "ssl.keystore.certificate.chain";

/// What a setting holds or leads to.
struct Source {
    key: String,
    /// For an error.
    shown: String,
    bytes: Vec<u8>,
}

impl Source {
    fn fault(&self, error: StoreError, store_password: &str) -> SettingsError {
        let remedy = match error {
            StoreError::StorePassword => format!("; check {store_password}"),
            StoreError::KeyPassword => "; check ssl.key.password".to_owned(),
            StoreError::Lacks(_) | StoreError::Unreadable(_) => String::new(),
        };
        SettingsError::security(
            &self.key,
            format!("cannot use {}: {error}{remedy}", self.shown),
        )
    }
}

/// For the keys that begin with `prefix` and then `ssl.`.
pub(super) fn resolve(
    config: &mut Config,
    prefix: &str,
    files: &Files,
) -> Result<(), SettingsError> {
    let mut take = |name: &str| config.remove_entry(&format!("{prefix}{name}"));
    _ = (take("ssl.truststore.type"), take("ssl.keystore.type"));
    let [trust_password, store_password, key_password] = [
        "ssl.truststore.password",
        "ssl.keystore.password",
        "ssl.key.password",
    ]
    .map(|it| take(it).map(|it| Secret::new(it.1)));
    let mut source = |file: &str, text: &str| match (take(file), take(text)) {
        (Some((key, _)), Some((other, _))) => Err(SettingsError::security(
            &key,
            format!("{other} is set too; keep one"),
        )),
        // librdkafka's word for the machine's CAs.
        (Some((_, path)), None) if path == "probe" => Ok(None),
        (Some((key, path)), None) => Ok(Some(Source {
            bytes: files.read(&key, &path)?,
            shown: format!("{path:?}"),
            key,
        })),
        (None, text) => Ok(text.map(|(key, text)| Source {
            key,
            shown: "its value".to_owned(),
            bytes: text.into_bytes(),
        })),
    };
    let trust = source("ssl.truststore.location", TRUST)?;
    let (store, key, chain) = (
        source("ssl.keystore.location", "")?,
        source("ssl.key.location", KEY)?,
        source("ssl.certificate.location", CHAIN)?,
    );
    let mut put = |name: &str, value| config.insert(format!("{prefix}{name}"), value);
    if let Some(it) = trust {
        let found = read_certificates(&it.bytes, trust_password.as_ref());
        put(
            TRUST,
            certificates_to_pem(
                &found.map_err(|error| it.fault(error, "ssl.truststore.password"))?,
            ),
        );
    }
    let fault = |it: &Source, error| it.fault(error, "ssl.keystore.password");
    let Identity { chain, key } = match (store, key, chain) {
        (None, None, None) => return Ok(()),
        (Some(it), None, None) => {
            read_identity(&it.bytes, store_password.as_ref(), key_password.as_ref())
                .map_err(|error| fault(&it, error))?
        }
        (None, Some(key), Some(chain)) => Identity {
            key: read_key(&key.bytes, key_password.as_ref()).map_err(|error| fault(&key, error))?,
            chain: read_certificates(&chain.bytes, None).map_err(|error| fault(&chain, error))?,
        },
        (Some(it), ..) => {
            return Err(SettingsError::security(
                &it.key,
                "a key or its certificate is also given by itself; keep one",
            ));
        }
        (None, Some(it), None) | (None, None, Some(it)) => {
            return Err(SettingsError::security(
                &it.key,
                "a key and its certificate must be given together",
            ));
        }
    };
    put(KEY, key_to_pem(&key));
    put(CHAIN, certificates_to_pem(&chain));
    Ok(())
}
