//! A client's token, which all its connections share.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use doppel_runtime::now_ms;
use serde_json::Value;

use super::Endpoint;
use crate::Secret;

/// The part of its life after which a token is replaced, as in Kafka.
const USEFUL_PART: f64 = 0.8;
/// For a token that does not say.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// How long a login waits for a new token while the old one would still do.
const SHORT_WAIT: Duration = Duration::from_millis(500);
/// How long a failure stands for those who ask next.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The client credentials grant of OAuth 2.
pub struct Grant {
    pub endpoint: Endpoint,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// Whether the ID and the secret are form-encoded before they are joined.
    pub encodes_header: bool,
    pub extensions: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Tokens(Arc<Shared>);

struct Shared {
    grant: Grant,
    held: Mutex<Held>,
    answered: Condvar,
}

#[derive(Default)]
struct Held {
    token: Option<Token>,
    failure: Option<(Instant, String)>,
    /// There is one request for all who wait.
    is_asking: bool,
}

struct Token {
    text: Secret,
    since: Instant,
    life: Duration,
}

impl Tokens {
    pub fn new(grant: Grant) -> Result<Self, String> {
        let is_valid = |(key, value): &(String, String)| {
            let is_key =
                !key.is_empty() && key != "auth" && key.bytes().all(|it| it.is_ascii_alphabetic());
            is_key && value.bytes().all(|it| it == b' ' || it.is_ascii_graphic())
        };
        if !grant.extensions.iter().all(is_valid) {
            return Err(
                "an extension's name must be letters and not auth, and its value printable ASCII"
                    .to_owned(),
            );
        }
        let (held, answered) = Default::default();
        Ok(Self(Arc::new(Shared {
            grant,
            held,
            answered,
        })))
    }

    /// It blocks when a new token is due.
    pub(crate) fn first_message(&self) -> Result<Vec<u8>, String> {
        let extensions = self
            .0
            .grant
            .extensions
            .iter()
            .map(|(key, value)| format!("{key}={value}\x01"));
        let (token, extensions) = (self.token()?, String::from_iter(extensions));
        Ok(format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.expose()).into_bytes())
    }

    /// Says why, from a server's challenge.
    pub(crate) fn refused(&self, challenge: &[u8]) -> String {
        // The provider may have changed its key, so the next login gets a new token.
        if let Some(token) = &mut self.held().token {
            token.life = token.life.min(RETRY_PAUSE);
        }
        let answer: Value = serde_json::from_slice(challenge).unwrap_or_default();
        let cause = answer["error_description"]
            .as_str()
            .or(answer["status"].as_str());
        let cause = String::from_iter(cause.unwrap_or("no reason").chars().take(200));
        format!(
            "it refused the token ({}); check the issuer and the audience that it expects, and its clock",
            cause.escape_debug()
        )
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn token(&self) -> Result<Secret, String> {
        let mut held = self.held();
        let lasts = |token: &Token, part: f64| token.since.elapsed() < token.life.mul_f64(part);
        let is_due = !held.token.as_ref().is_some_and(|it| lasts(it, USEFUL_PART));
        if is_due
            && !held.is_asking
            && (held.failure.as_ref()).is_none_or(|it| it.0.elapsed() >= RETRY_PAUSE)
        {
            let tokens = self.clone();
            let started = std::thread::Builder::new()
                .name("token".into())
                .spawn(move || tokens.renew());
            held.is_asking = started.is_ok();
            held.failure = started
                .err()
                .map(|error| (Instant::now(), error.to_string()));
        }
        let patience = match held.token.as_ref().is_some_and(|it| lasts(it, 1.0)) {
            true => SHORT_WAIT,
            false => Duration::MAX,
        };
        let waited = self
            .0
            .answered
            .wait_timeout_while(held, patience, |it| it.is_asking);
        let held = waited.unwrap_or_else(PoisonError::into_inner).0;
        match (&held.token, &held.failure) {
            // While the provider is down, the old token serves out its time.
            (Some(token), failure) if failure.is_none() || lasts(token, 1.0) => {
                Ok(token.text.clone())
            }
            (_, failure) => Err(format!(
                "no token came from {}: {}; check that URL, the client ID and its secret",
                self.0.grant.endpoint,
                failure.as_ref().map_or("", |it| &it.1)
            )),
        }
    }

    fn renew(&self) {
        let (outcome, mut held) = (self.request(), self.held());
        match outcome {
            Ok(token) => held.token = Some(token),
            Err(cause) => held.failure = Some((Instant::now(), cause)),
        }
        held.is_asking = false;
        self.0.answered.notify_all();
    }

    fn request(&self) -> Result<Token, String> {
        let Grant {
            endpoint,
            client_id,
            client_secret,
            scope,
            encodes_header,
            ..
        } = &self.0.grant;
        let encode = |text: &str| match encodes_header {
            true => percent_encoding::utf8_percent_encode(text, FORM)
                .to_string()
                .replace(' ', "+"),
            false => text.to_owned(),
        };
        let pair = format!("{}:{}", encode(client_id), encode(client_secret.expose()));
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(scope.as_deref().map(|it| ("scope", it)));
        let since = Instant::now();
        let body = endpoint.post(&format!("Basic {}", BASE64_STANDARD.encode(pair)), form)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = match endpoint {
            Endpoint::File(_) => str::from_utf8(&body).ok().map(str::trim),
            Endpoint::Http(..) => answer["access_token"]
                .as_str()
                .or(answer["id_token"].as_str()),
        };
        let text = text.filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_graphic()));
        let text = text.ok_or("its answer has no access_token")?;
        let by_claim = expiry(text).map(|at| at - now_ms() as f64 / 1000.0);
        let seconds = by_claim
            .into_iter()
            .chain(answer["expires_in"].as_f64())
            .reduce(f64::min);
        let life = seconds.map_or(ASSUMED_LIFE, |it| {
            Duration::from_secs_f64(it.clamp(0.0, LONGEST_LIFE.as_secs_f64()))
        });
        Ok(Token {
            text: Secret::new(text),
            since,
            life,
        })
    }
}

const FORM: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
    .remove(b' ')
    .remove(b'*')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

/// In seconds since 1970, if the token is a JWT.
fn expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}
