//! Checks clients' tokens, which must be JWTs signed with one of the provider's published keys.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use doppel_runtime::now_ms;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;

use super::Endpoint;
use crate::sasl::{Denied, Session};

/// The least time between two requests for the keys, whatever clients send.
const REQUEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Expectations {
    /// With none, a token must have none, as in Kafka.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub subject_claim: String,
    pub clock_skew: Duration,
    pub refresh_interval: Duration,
}

pub struct Validator {
    endpoint: Endpoint,
    expected: Expectations,
    /// Each with its ID.
    keys: ArcSwap<Vec<(Option<String>, DecodingKey)>>,
    are_wanted: AtomicBool,
    asked_at: Mutex<Option<Instant>>,
}

impl Validator {
    /// It refuses every token until [`Self::refresh`] has found keys.
    pub fn new(endpoint: Endpoint, expected: Expectations) -> Self {
        Self {
            endpoint,
            expected,
            keys: ArcSwap::default(),
            are_wanted: AtomicBool::new(true),
            asked_at: Mutex::default(),
        }
    }

    /// Asks for the keys if that is due, and blocks meanwhile. After a failure the old ones stay.
    pub fn refresh(&self) -> Result<(), String> {
        let mut asked_at = self.asked_at.lock().unwrap_or_else(PoisonError::into_inner);
        let pause = match self.are_wanted.load(Relaxed) {
            true => REQUEST_PAUSE,
            false => self.expected.refresh_interval,
        };
        if asked_at.is_some_and(|at| at.elapsed() < pause) {
            return Ok(());
        }
        let found = self.endpoint.get().and_then(|it| signing_keys(&it));
        *asked_at = Some(Instant::now());
        self.are_wanted.store(found.is_err(), Relaxed);
        let failed = |cause| {
            format!(
                "no keys came from {}: {cause}; check sasl.oauthbearer.jwks.endpoint.url",
                self.endpoint
            )
        };
        self.keys.store(Arc::new(found.map_err(failed)?));
        Ok(())
    }

    pub(crate) fn check_message(&self, message: &[u8]) -> Result<Session, Denied> {
        let parts = str::from_utf8(message).ok().and_then(|text| {
            let (header, pairs) = text.strip_suffix("\x01\x01")?.split_once(",\x01")?;
            let (scheme, token) = pairs
                .split('\x01')
                .find_map(|it| it.strip_prefix("auth="))?
                .split_once(' ')?;
            scheme
                .eq_ignore_ascii_case("bearer")
                .then_some((header.strip_prefix("n,")?, token.trim()))
        });
        let (acting_as, token) = parts.ok_or_else(Denied::malformed)?;
        let session = self.check(token).map_err(Denied::openly)?;
        let own = crate::scram::escape(session.principal.name());
        match acting_as.strip_prefix("a=").unwrap_or(acting_as) {
            name if name.is_empty() || name == own => Ok(session),
            _ => Err(Denied::other_user()),
        }
    }

    fn check(&self, token: &str) -> Result<Session, String> {
        const EXPIRED: &str = "the token has expired";
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|_| !token.ends_with('.'));
        let header = header.ok_or("the token is not a signed JWT")?;
        let Expectations {
            audiences,
            issuer,
            subject_claim,
            clock_skew,
            ..
        } = &self.expected;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (clock_skew.as_secs(), true);
        if !audiences.is_empty() {
            validation.set_audience(audiences);
            validation.required_spec_claims.insert("aud".to_owned());
        }
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".to_owned());
        }
        let keys = self.keys.load();
        let named = keys
            .iter()
            .filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid);
        let fitting = named.filter(|(_, key)| key.family().algorithms().contains(&header.alg));
        let mut outcomes = fitting.map(|(_, key)| {
            jsonwebtoken::decode::<Value>(token, key, &validation).map_err(|it| it.into_kind())
        });
        let Some(outcome) = outcomes.find(|it| !matches!(it, Err(ErrorKind::InvalidSignature)))
        else {
            self.are_wanted.store(true, Relaxed);
            return Err(
                "the token is not signed with a key that the identity provider has published"
                    .to_owned(),
            );
        };
        let claims = outcome
            .map_err(|kind| match kind {
                ErrorKind::ExpiredSignature => EXPIRED.to_owned(),
                ErrorKind::ImmatureSignature => "the token is not valid yet".to_owned(),
                ErrorKind::InvalidAudience => {
                    "the token's audience is not sasl.oauthbearer.expected.audience".to_owned()
                }
                ErrorKind::InvalidIssuer => {
                    "the token's issuer is not sasl.oauthbearer.expected.issuer".to_owned()
                }
                ErrorKind::MissingRequiredClaim(claim) => format!("the token has no {claim} claim"),
                _ => "the token is malformed".to_owned(),
            })?
            .claims;
        let user = claims[subject_claim]
            .as_str()
            .map(str::trim)
            .filter(|it| !it.is_empty());
        let user = user.ok_or_else(|| format!("the token has no {subject_claim} claim"))?;
        // The session ends with the token, whatever the skew.
        let left_ms = claims["exp"].as_f64().unwrap_or_default() * 1000.0 - now_ms() as f64;
        match left_ms.min(f64::from(u32::MAX)) as u64 {
            0 => Err(EXPIRED.to_owned()),
            ms => Ok(Session {
                lifetime: Some(Duration::from_millis(ms)),
                ..Session::of(user)
            }),
        }
    }
}

/// Leaves out shared secrets, which anyone who can read the set could sign with.
fn signing_keys(body: &[u8]) -> Result<Vec<(Option<String>, DecodingKey)>, String> {
    let set: Value = serde_json::from_slice(body).unwrap_or_default();
    let key = |entry: &Value| {
        let key: Jwk = serde_json::from_value(entry.clone())
            .ok()
            .filter(|_| entry["use"] != "enc")?;
        let usable = DecodingKey::from_jwk(&key)
            .ok()
            .filter(|it| it.family() != AlgorithmFamily::Hmac)?;
        Some((key.common.key_id, usable))
    };
    let keys = Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(key));
    match keys.is_empty() {
        true => Err("it is not a JWK set with a public key for signatures".to_owned()),
        false => Ok(keys),
    }
}
