//! Logging in.

use std::sync::Arc;

use doppel_runtime::limits::LOGIN_TOKENS;

use super::Mechanism;
use crate::kerberos::Initiation;
use crate::oauth::Tokens;
use crate::scram::{ClientExchange, Hash};
use crate::{KerberosClient, Secret};

pub enum Login {
    Plain {
        user: String,
        password: Secret,
    },
    Scram {
        hash: Hash,
        user: String,
        password: Secret,
    },
    OAuthBearer(Tokens),
    Gssapi(KerberosClient),
}

/// What a client does next.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Send(Vec<u8>),
    Done,
}

pub struct LoginExchange {
    login: Arc<Login>,
    host: String,
    state: State,
    answers: usize,
}

enum State {
    New,
    /// The only token is out.
    Sent,
    Scram(ClientExchange),
    Gssapi(Initiation),
}

impl Login {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain { .. } => Mechanism::Plain,
            Self::Scram { hash, .. } => Mechanism::Scram(*hash),
            Self::OAuthBearer(_) => Mechanism::OAuthBearer,
            Self::Gssapi(_) => Mechanism::Gssapi,
        }
    }

    /// Kerberos names a server by its `host`.
    pub fn begin(self: &Arc<Self>, host: &str) -> LoginExchange {
        LoginExchange {
            login: self.clone(),
            host: host.to_owned(),
            state: State::New,
            answers: 0,
        }
    }
}

impl LoginExchange {
    /// Takes the server's last token, which is empty at first. The work is done on another thread, since
    /// it may ask a token endpoint or a KDC.
    pub async fn next(mut self, answer: Vec<u8>) -> Result<(Self, Turn), String> {
        if self.answers > LOGIN_TOKENS {
            return Err(format!(
                "it wants more than {LOGIN_TOKENS} tokens; check the server"
            ));
        }
        self.answers += 1;
        let work = move || self.step(&answer).map(|turn| (self, turn));
        let done = doppel_runtime::on_own_thread("login", work).await;
        done.map_err(|error| {
            format!("cannot start a thread ({error}); check the limit on processes")
        })?
    }

    fn step(&mut self, answer: &[u8]) -> Result<Turn, String> {
        let (state, first) = match (&mut self.state, &*self.login) {
            (State::New, Login::Plain { user, password }) => (
                State::Sent,
                format!("\0{user}\0{}", password.expose()).into_bytes(),
            ),
            (State::New, Login::OAuthBearer(tokens)) => (State::Sent, tokens.first_message()?),
            (
                State::New,
                Login::Scram {
                    hash,
                    user,
                    password,
                },
            ) => {
                let (exchange, first) = ClientExchange::begin(*hash, user, password);
                (State::Scram(exchange), first)
            }
            (State::New, Login::Gssapi(client)) => {
                let (initiation, first) = client.begin(&self.host)?;
                (State::Gssapi(initiation), first)
            }
            (State::Sent, Login::OAuthBearer(tokens)) if !answer.is_empty() => {
                return Err(tokens.refused(answer));
            }
            (State::Sent, _) => return Ok(Turn::Done),
            (State::Scram(exchange), _) => return exchange.step(answer),
            (State::Gssapi(initiation), _) => return initiation.step(answer),
        };
        self.state = state;
        Ok(Turn::Send(first))
    }
}
