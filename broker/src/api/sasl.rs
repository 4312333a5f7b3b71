//! SaslHandshake, v0 and v1, and SaslAuthenticate, v0 to v2. After a handshake of v0 the tokens come as bare
//! frames. SaslAuthenticate v1 adds the session's lifetime, before whose end the client logs in again.

use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_net::{RequestHead, api_name, decode, encode_response};
use doppel_runtime::limits::LOGIN_MS;
use doppel_runtime::{Network, ShardNetwork};
use doppel_security::sasl::{Denied, Exchange, Mechanism, Step};
use kafka_protocol::ResponseError::{
    IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};

use super::{Client, Closing, Reply, message, text};

/// Where a connection stands with SASL.
pub(super) enum Stage {
    /// The listener has none.
    Needless,
    Awaited {
        deadline: Instant,
    },
    Exchanging {
        exchange: Box<Exchange>,
        deadline: Instant,
        is_bare: bool,
        is_renewal: bool,
    },
    LoggedIn {
        mechanism: Mechanism,
        until: Option<Instant>,
    },
    /// The connection ends once the client has its answer.
    Refused(String),
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_millis(LOGIN_MS)
}

impl Stage {
    pub(super) fn first(has_sasl: bool) -> Self {
        match has_sasl {
            true => Self::Awaited {
                deadline: deadline(),
            },
            false => Self::Needless,
        }
    }

    /// Every request passes through here.
    pub(super) fn admit(&self, api_key: i16) -> Result<(), Closing> {
        let is = |key: ApiKey| key as i16 == api_key;
        let cause = match self {
            Self::Needless => return Ok(()),
            Self::LoggedIn { until, .. }
                if is(ApiKey::SaslHandshake) || until.is_none_or(|it| Instant::now() < it) =>
            {
                return Ok(());
            }
            Self::Awaited { .. } if is(ApiKey::SaslHandshake) || is(ApiKey::ApiVersions) => {
                return Ok(());
            }
            Self::Exchanging { .. } if is(ApiKey::SaslAuthenticate) => return Ok(()),
            Self::LoggedIn { .. } => "after its session had ended; it must log in again in time",
            _ => "before it had logged in; set its security.protocol and sasl.mechanism",
        };
        Err(Closing::Unauthenticated(format!(
            "it sent {} {cause}",
            api_name(api_key)
        )))
    }
}

impl Client {
    /// While it has yet to log in, when it must have.
    pub(crate) fn login_deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Awaited { deadline } | Stage::Exchanging { deadline, .. } => Some(deadline),
            _ => None,
        }
    }

    pub(crate) fn expects_bare_token(&self) -> bool {
        matches!(self.stage, Stage::Exchanging { is_bare: true, .. })
    }

    pub(crate) fn check_not_refused(&self) -> Result<(), Closing> {
        match &self.stage {
            Stage::Refused(cause) => Err(Closing::Unauthenticated(cause.clone())),
            _ => Ok(()),
        }
    }

    /// For a client that has left without hearing the end of it.
    pub(crate) fn check_no_refusal_pends(&self) -> Result<(), Closing> {
        match &self.stage {
            Stage::Exchanging { exchange, .. } => {
                exchange.pending_refusal().map_or(Ok(()), |denied| {
                    Err(Closing::Unauthenticated(refusal(
                        exchange.mechanism(),
                        denied,
                    )))
                })
            }
            _ => Ok(()),
        }
    }

    /// The next token, and the session's lifetime once it has begun. `None` if no login is under way.
    async fn take_token(
        &mut self,
        token: &[u8],
    ) -> Option<Result<(Vec<u8>, Option<Duration>), Denied>> {
        let Stage::Exchanging {
            exchange,
            is_renewal,
            ..
        } = &mut self.stage
        else {
            return None;
        };
        let users = |name: &str, hash| {
            self.shard
                .with_image(|image| image.user(name)?.get(&hash).cloned())
        };
        let mechanism = exchange.mechanism();
        let denied = match exchange.step(token, &users) {
            Ok(Step::Challenge(token)) => return Some(Ok((token, None))),
            Ok(Step::Done(_, session)) if *is_renewal && session.principal != self.principal => {
                Denied::openly(format!(
                    "the session is {}'s, and cannot pass to {}",
                    self.principal, session.principal
                ))
            }
            Ok(Step::Done(token, session)) => {
                tracing::debug!(
                    "{} has logged in from {} with {mechanism}",
                    session.principal,
                    self.peer
                );
                let until = session
                    .lifetime
                    .and_then(|it| Instant::now().checked_add(it));
                (self.stage, self.principal) =
                    (Stage::LoggedIn { mechanism, until }, session.principal);
                return Some(Ok((token, session.lifetime)));
            }
            Err(denied) => denied,
        };
        self.stage = Stage::Refused(refusal(mechanism, &denied));
        ShardNetwork::sleep(self.shard.node.settings.failed_authentication_delay).await;
        Some(Err(denied))
    }
}

fn refusal(mechanism: Mechanism, denied: &Denied) -> String {
    format!("its login with {mechanism} is refused: {}", denied.cause)
}

pub(super) async fn handshake(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    let request: SaslHandshakeRequest = decode(body, head.version)?;
    let mut response = SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code());
    // As in Kafka, only a session that ends can be renewed.
    let renewed = match client.stage {
        Stage::Awaited { .. } => Some(None),
        Stage::LoggedIn {
            mechanism,
            until: Some(_),
        } => Some(Some(mechanism)),
        _ => None,
    };
    if let Some((renewed, sasl)) = renewed.zip(client.listener().security.sasl.clone()) {
        response.mechanisms = sasl.mechanisms().map(text).collect();
        let exchange = sasl
            .begin(&request.mechanism)
            .filter(|it| renewed.is_none_or(|same| same == it.mechanism()));
        (response.error_code, client.stage) = match exchange.map(Box::new) {
            Some(exchange) => {
                let deadline = client.login_deadline().unwrap_or_else(deadline);
                let (is_bare, is_renewal) = (head.version == 0, renewed.is_some());
                (
                    0,
                    Stage::Exchanging {
                        exchange,
                        deadline,
                        is_bare,
                        is_renewal,
                    },
                )
            }
            None => {
                let asked = Mechanism::named(&request.mechanism)
                    .map_or("an unknown mechanism", Mechanism::name);
                let cause = format!(
                    "it asks for {asked}, which is not in sasl.enabled.mechanisms or not that of its session"
                );
                (UnsupportedSaslMechanism.code(), Stage::Refused(cause))
            }
        };
    }
    Ok(Reply::Now(vec![encode_response(
        head.correlation_id,
        head.version,
        &response,
    )?]))
}

pub(super) async fn authenticate(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    let request: SaslAuthenticateRequest = decode(body, head.version)?;
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    let response = match client.take_token(&request.auth_bytes).await {
        Some(Ok((token, lifetime))) => {
            let lifetime_ms = lifetime
                .filter(|_| head.version >= 1)
                .map_or(0, |it| it.as_millis() as i64);
            response
                .with_auth_bytes(token.into())
                .with_session_lifetime_ms(lifetime_ms)
        }
        Some(Err(denied)) => response
            .with_error_code(SaslAuthenticationFailed.code())
            .with_error_message(message(denied.told)),
        None => response
            .with_error_code(IllegalSaslState.code())
            .with_error_message(message("no login is under way")),
    };
    Ok(Reply::Now(vec![encode_response(
        head.correlation_id,
        head.version,
        &response,
    )?]))
}

/// Such a client learns of a refusal only from the end of its connection.
pub(crate) async fn answer_bare_token(client: &mut Client, token: Bytes) -> Reply {
    Reply::Now(match client.take_token(&token).await {
        Some(Ok((token, _))) => vec![
            [&(token.len() as u32).to_be_bytes(), &token[..]]
                .concat()
                .into(),
        ],
        _ => Vec::new(),
    })
}
