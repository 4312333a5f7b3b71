//! SASL on a connection: the first login, and the ones that renew its session.

use std::time::{Duration, Instant};

use doppel_runtime::Network;
use doppel_security::sasl::{LoginExchange, Mechanism, Turn};
use kafka_protocol::ResponseError::{IllegalSaslState, UnsupportedSaslMechanism};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::address::host_of;
use super::{ClientError, ClientOptions, Connection};

/// When to renew a session that began at `since`. Kafka's clients wait as long.
pub(crate) fn renewal_time(since: Instant, lifetime_ms: u64) -> Option<Instant> {
    let lifetime = (lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms))?;
    since.checked_add(lifetime / 100 * 85)
}

impl<N: Network> Connection<N> {
    /// It must come between a response and the next request.
    pub(super) async fn keep_session(&mut self) -> Result<(), ClientError> {
        if self.renew_at.is_none_or(|at| Instant::now() < at) {
            return Ok(());
        }
        Box::pin(self.log_in()).await.map_err(|error| match error {
            // Kafka's answer to two renewals within a second.
            ClientError::NoSasl { .. } => self.lost("it refused to renew the session"),
            other => other,
        })
    }

    pub(super) async fn log_in(&mut self) -> Result<(), ClientError> {
        let Some(login) = self.options.security.login.clone() else {
            return Ok(());
        };
        let outcome = self
            .exchange_tokens(login.mechanism(), login.begin(host_of(self.address())))
            .await;
        outcome.inspect_err(|_| self.give_up())
    }

    async fn exchange_tokens(
        &mut self,
        mechanism: Mechanism,
        mut exchange: LoginExchange,
    ) -> Result<(), ClientError> {
        let address = self.address().to_owned();
        let offer = self.offer(mechanism.name()).await?;
        match offer.error_code {
            0 => {}
            code if code == IllegalSaslState.code() => return Err(ClientError::NoSasl { address }),
            code if code == UnsupportedSaslMechanism.code() => {
                return Err(ClientError::NoMechanism {
                    address,
                    mechanism,
                    theirs: names(&offer),
                });
            }
            code => {
                return Err(ClientError::Broker {
                    address,
                    api_key: SaslHandshakeRequest::KEY,
                    code,
                });
            }
        }
        let failed = |cause| ClientError::LoginFailed {
            address: address.clone(),
            mechanism,
            cause,
        };
        let (version, patience) = (
            self.version::<SaslAuthenticateRequest>()?,
            self.options.request_timeout,
        );
        let mut answer = Vec::new();
        loop {
            let late = || {
                Err(format!(
                    "the KDC or the identity provider was silent for {patience:?}; check that it runs"
                ))
            };
            let (next, turn) = N::timeout(patience, exchange.next(answer))
                .await
                .unwrap_or_else(late)
                .map_err(failed)?;
            let Turn::Send(token) = turn else {
                return Ok(());
            };
            let (request, sent_at) = (
                SaslAuthenticateRequest::default().with_auth_bytes(token.into()),
                Instant::now(),
            );
            let response = self.round_trip(&request, version, Duration::ZERO).await?;
            if response.error_code != 0 {
                let message = response.error_message.map_or_else(
                    || crate::error_name(response.error_code),
                    |it| it.to_string(),
                );
                return Err(ClientError::LoginRefused {
                    address,
                    mechanism,
                    message,
                });
            }
            self.renew_at = renewal_time(sent_at, response.session_lifetime_ms.max(0) as u64);
            (exchange, answer) = (next, response.auth_bytes.into());
        }
    }

    async fn offer(
        &mut self,
        mechanism: &'static str,
    ) -> Result<SaslHandshakeResponse, ClientError> {
        let request =
            SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism));
        let version = self.version_within::<SaslHandshakeRequest>(1..=1)?;
        self.round_trip(&request, version, Duration::ZERO).await
    }

    /// A SASL listener just closes the connection of a client that does not log in. This asks whether that is
    /// the cause of a new connection's `error`.
    pub(super) async fn explain(error: ClientError, options: &ClientOptions) -> ClientError {
        let (ClientError::Disconnected { address, .. }, None) = (&error, &options.security.login)
        else {
            return error;
        };
        let ask = async { Self::connect(address, options).await?.offer("NONE").await };
        match Box::pin(ask).await {
            Ok(offer) if offer.error_code == UnsupportedSaslMechanism.code() => {
                ClientError::WantsSasl {
                    address: address.clone(),
                    theirs: names(&offer),
                }
            }
            _ => error,
        }
    }
}

fn names(offer: &SaslHandshakeResponse) -> String {
    Vec::from_iter(
        offer
            .mechanisms
            .iter()
            .take(Mechanism::NAMES.len() * 2)
            .map(|it| it.as_str()),
    )
    .join(", ")
}
