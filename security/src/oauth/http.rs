//! Requests to an identity provider. They block.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::limits::{IDENTITY_PROVIDER_BYTES, IDENTITY_PROVIDER_MS};
use percent_encoding::percent_decode_str;
use ureq::Agent;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, ClientCert, RootCerts, TlsConfig};

use crate::stores::key_to_pem;
use crate::tls::{TlsError, TlsSettings};

/// It shows as its URL without the query, which may hold a secret.
pub enum Endpoint {
    Http(Uri, Agent),
    File(PathBuf),
}

impl Endpoint {
    pub fn new(url: &str, tls: &TlsSettings) -> Result<Self, String> {
        if let Some(path) = Self::file_of(url) {
            return Ok(Self::File(path));
        }
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let uri = uri.filter(|it| it.authority().is_some_and(|it| !it.as_str().contains('@')));
        let uri = uri
            .ok_or("it must be an https://, http:// or file: URL, without a user or a password")?;
        let mut config = Agent::config_builder()
            .timeout_global(Some(Duration::from_millis(IDENTITY_PROVIDER_MS)))
            .http_status_as_error(false)
            // Either would send the client's secret to a host that nobody has named.
            .max_redirects(0)
            .proxy(None);
        if uri.scheme_str() == Some("https") {
            config = config.tls_config(tls_config(tls)?);
        }
        Ok(Self::Http(uri, config.build().into()))
    }

    pub fn file_of(url: &str) -> Option<PathBuf> {
        let (_, path) = url
            .trim()
            .split_once(':')
            .filter(|it| it.0.eq_ignore_ascii_case("file"))?;
        let path = path.strip_prefix("//").unwrap_or(path);
        Some(
            percent_decode_str(path)
                .decode_utf8_lossy()
                .into_owned()
                .into(),
        )
    }

    pub(super) fn get(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Http(uri, agent) => body_of(agent.get(uri).call()),
            Self::File(path) => std::fs::File::open(path)
                .map_err(|it| it.to_string())
                .and_then(read_all),
        }
    }

    /// A file is just read.
    pub(super) fn post(
        &self,
        authorization: &str,
        form: Vec<(&str, &str)>,
    ) -> Result<Vec<u8>, String> {
        let Self::Http(uri, agent) = self else {
            return self.get();
        };
        let request = agent.post(uri).header("Accept", "application/json");
        body_of(
            request
                .header("Authorization", authorization)
                .send_form(form),
        )
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(uri, _) => {
                f.write_str(uri.to_string().split('?').next().unwrap_or_default())
            }
            Self::File(path) => write!(f, "{path:?}"),
        }
    }
}

fn tls_config(tls: &TlsSettings) -> Result<TlsConfig, String> {
    let convert = |all: &[crate::stores::Certificate]| {
        Vec::from_iter(all.iter().map(|it| Certificate::from_der(it).to_owned()))
    };
    let own = tls.identity.as_ref().map(|it| {
        // ureq panics on a key that does not fit its certificate.
        rustls::sign::CertifiedKey::from_der(it.chain.clone(), it.key.clone_key(), &tls.provider())
            .map_err(|error| format!("its client certificate cannot be used: {error}"))?;
        let key = ureq::tls::PrivateKey::from_pem(key_to_pem(&it.key).as_bytes())
            .map_err(|it| it.to_string())?;
        Ok::<_, String>(ClientCert::new_with_certs(&convert(&it.chain), key))
    });
    let builder = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(TlsSettings::default().provider())
        .root_certs(RootCerts::Specific(Arc::new(convert(tls.trusted()))));
    Ok(builder.client_cert(own.transpose()?).build())
}

fn body_of(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Vec<u8>, String> {
    let response = response.map_err(|error| match &error {
        ureq::Error::Io(cause) => {
            TlsError::within(cause).map_or_else(|| cause.to_string(), |it| it.to_string())
        }
        other => other.to_string(),
    })?;
    let (status, body) = (
        response.status(),
        read_all(response.into_body().into_reader())?,
    );
    if status.is_success() {
        return Ok(body);
    }
    // The rest of the body may quote the request.
    let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_code =
        |it: &&str| it.len() < 40 && it.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    let code = answer["error"]
        .as_str()
        .filter(is_code)
        .map(|it| format!(", {it}"));
    Err(format!("it answered {status}{}", code.unwrap_or_default()))
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match reader
        .take(IDENTITY_PROVIDER_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
    {
        Ok(..=IDENTITY_PROVIDER_BYTES) => Ok(bytes),
        Ok(_) => Err(format!(
            "it is over the limit of {IDENTITY_PROVIDER_BYTES} bytes"
        )),
        Err(error) => Err(error.to_string()),
    }
}
