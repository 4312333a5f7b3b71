//! The SASL mechanisms, as exchanges of tokens. Whoever calls carries the tokens.

mod client;
mod server;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

pub use client::{Login, LoginExchange, Turn};
pub use server::{Acceptor, Exchange, SaslServer, Users};

use crate::Principal;
use crate::scram::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
    Gssapi,
}

impl Mechanism {
    pub const NAMES: [&str; 5] = [
        "PLAIN",
        "SCRAM-SHA-256",
        "SCRAM-SHA-512",
        "OAUTHBEARER",
        "GSSAPI",
    ];

    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Plain, Self::OAuthBearer, Self::Gssapi]
            .into_iter()
            .chain(Hash::ALL.map(Self::Scram));
        all.into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(hash) => hash.name(),
            Self::OAuthBearer => "OAUTHBEARER",
            Self::Gssapi => "GSSAPI",
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A server's answer to a token.
#[derive(Debug)]
pub enum Step {
    Challenge(Vec<u8>),
    /// With the last token, which may be empty.
    Done(Vec<u8>, Session),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub principal: Principal,
    /// `None` means for ever.
    pub lifetime: Option<Duration>,
}

impl Session {
    pub(crate) fn of(user: &str) -> Self {
        Self {
            principal: Principal::user(user),
            lifetime: None,
        }
    }
}

/// A refused login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied {
    /// For the client, which must not learn whether a user exists.
    pub told: String,
    /// For the node's log. It names only users that exist, since people type passwords as names.
    pub cause: String,
}

impl Denied {
    /// A cause that the client may know.
    pub fn openly(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        let told = format!("Authentication failed: {cause}");
        Self { told, cause }
    }

    pub(crate) fn wrong_password(user: Option<&str>) -> Self {
        Self {
            told: "Authentication failed: Invalid username or password".to_owned(),
            cause: match user {
                Some(user) => format!("the password of {} is wrong", Principal::user(user)),
                None => "there is no such user".to_owned(),
            },
        }
    }

    pub(crate) fn malformed() -> Self {
        Self::openly("its message is not one of this mechanism")
    }

    pub(crate) fn other_user() -> Self {
        Self::openly("it asks to act as another user than its own")
    }
}
