//! JKS and PKCS12 files, as the JDK's own `KeyStore` writes them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::Identity;
use crate::kafka::Driver;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StoreType {
    Jks,
    Pkcs12,
}

/// What is to be in a store.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    store_type: StoreType,
    password: String,
    certificate: PathBuf,
    key: Option<PathBuf>,
    key_password: String,
}

impl Store {
    pub fn trusting(store_type: StoreType, certificate: &Path, password: &str) -> Self {
        Self {
            store_type,
            password: password.to_owned(),
            certificate: certificate.to_owned(),
            key: None,
            key_password: password.to_owned(),
        }
    }

    pub fn holding(store_type: StoreType, identity: &Identity, password: &str) -> Self {
        Self {
            key: Some(identity.key.clone()),
            ..Self::trusting(store_type, &identity.certificate, password)
        }
    }

    /// Gives the key another password than the store's.
    pub fn key_password(mut self, password: &str) -> Self {
        self.key_password = password.to_owned();
        self
    }

    pub fn write(&self, driver: &mut Driver, file: &Path) -> Result<()> {
        let mut call = serde_json::to_value(self)?;
        call["file"] = serde_json::to_value(file)?;
        driver.call("writeStore", call)
    }
}
