//! Checking a login.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::limits::LOGIN_TOKENS;

use super::{Denied, Mechanism, Session, Step};
use crate::kerberos::Acceptance;
use crate::oauth::Validator;
use crate::scram::{Credential, Hash, ServerExchange};
use crate::{KerberosServer, Secret};

/// Looks a SCRAM user up.
pub type Users<'a> = &'a dyn Fn(&str, Hash) -> Option<Credential>;

pub enum Acceptor {
    /// Each user's password.
    Plain(BTreeMap<String, Secret>),
    /// With a user that comes before the stored ones.
    Scram(Hash, Option<(String, Credential)>),
    OAuthBearer(Validator),
    Gssapi(KerberosServer),
}

impl Acceptor {
    fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain(_) => Mechanism::Plain,
            Self::Scram(hash, _) => Mechanism::Scram(*hash),
            Self::OAuthBearer(_) => Mechanism::OAuthBearer,
            Self::Gssapi(_) => Mechanism::Gssapi,
        }
    }
}

/// A listener's mechanisms, each with its longest session.
pub struct SaslServer(pub Vec<(Arc<Acceptor>, Option<Duration>)>);

impl SaslServer {
    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.0.iter().map(|it| it.0.mechanism())
    }

    /// `None` if the mechanism is not enabled.
    pub fn begin(&self, mechanism: &str) -> Option<Exchange> {
        let (acceptor, longest) = self
            .0
            .iter()
            .find(|it| it.0.mechanism().name() == mechanism)?;
        Some(Exchange {
            acceptor: acceptor.clone(),
            longest: *longest,
            state: State::New,
            tokens: 0,
        })
    }

    pub fn validator(&self) -> Option<&Validator> {
        self.0.iter().find_map(|it| match &*it.0 {
            Acceptor::OAuthBearer(validator) => Some(validator),
            _ => None,
        })
    }
}

pub struct Exchange {
    acceptor: Arc<Acceptor>,
    longest: Option<Duration>,
    state: State,
    tokens: usize,
}

enum State {
    New,
    Scram(ServerExchange),
    Gssapi(Acceptance),
    /// OAUTHBEARER says why in a challenge, and fails at the answer to that.
    Refusing(Denied),
}

impl Exchange {
    pub fn mechanism(&self) -> Mechanism {
        self.acceptor.mechanism()
    }

    /// The refusal that the next step will give. A client may leave without taking that step.
    pub fn pending_refusal(&self) -> Option<&Denied> {
        match &self.state {
            State::Refusing(denied) => Some(denied),
            _ => None,
        }
    }

    /// It waits for nothing.
    pub fn step(&mut self, token: &[u8], users: Users<'_>) -> Result<Step, Denied> {
        self.tokens += 1;
        if self.tokens > LOGIN_TOKENS {
            return Err(Denied::openly(format!(
                "the login takes more than {LOGIN_TOKENS} tokens; check the client"
            )));
        }
        let mut step = self.advance(token, users)?;
        if let Step::Done(_, session) = &mut step {
            session.lifetime = session.lifetime.into_iter().chain(self.longest).min();
        }
        Ok(step)
    }

    fn advance(&mut self, token: &[u8], users: Users<'_>) -> Result<Step, Denied> {
        match (&mut self.state, &*self.acceptor) {
            (State::Refusing(denied), _) => Err(denied.clone()),
            (State::Scram(exchange), _) => exchange.finish(token),
            (State::Gssapi(acceptance), Acceptor::Gssapi(server)) => acceptance.step(server, token),
            (_, Acceptor::Plain(passwords)) => plain(passwords, token),
            (_, Acceptor::Scram(hash, own)) => {
                let find = |name: &str| match own {
                    Some((user, credential)) if user == name => Some(credential.clone()),
                    _ => users(name, *hash),
                };
                let (exchange, first) = ServerExchange::begin(*hash, token, find)?;
                self.state = State::Scram(exchange);
                Ok(Step::Challenge(first))
            }
            (_, Acceptor::OAuthBearer(validator)) => match validator.check_message(token) {
                Ok(session) => Ok(Step::Done(Vec::new(), session)),
                Err(denied) => {
                    let challenge = serde_json::json!({"status": "invalid_token", "error_description": denied.cause});
                    self.state = State::Refusing(denied);
                    Ok(Step::Challenge(challenge.to_string().into_bytes()))
                }
            },
            (_, Acceptor::Gssapi(server)) => {
                self.state = State::Gssapi(server.begin());
                self.advance(token, users)
            }
        }
    }
}

/// RFC 4616.
fn plain(passwords: &BTreeMap<String, Secret>, token: &[u8]) -> Result<Step, Denied> {
    let text = str::from_utf8(token).map_err(|_| Denied::malformed())?;
    let [acting_as, user, password] = Vec::from_iter(text.splitn(4, '\0'))[..] else {
        return Err(Denied::malformed());
    };
    let nobodys = Secret::new("");
    let known = passwords.get(user);
    if !known.unwrap_or(&nobodys).matches(password) || password.is_empty() {
        return Err(Denied::wrong_password(known.map(|_| user)));
    }
    if !acting_as.is_empty() && acting_as != user {
        return Err(Denied::other_user());
    }
    Ok(Step::Done(Vec::new(), Session::of(user)))
}
