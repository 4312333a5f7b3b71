//! The name under which a connection acts.

use std::fmt;
use std::sync::Arc;

const ANONYMOUS: &str = "ANONYMOUS";

/// Its type is always `User`, as with Kafka's own principal builder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("User:{name}").into())
    }

    /// That of a connection which has not authenticated.
    pub fn anonymous() -> Self {
        Self::user(ANONYMOUS)
    }

    /// Without its type, as a quota names it.
    pub fn name(&self) -> &str {
        &self.0["User:".len()..]
    }

    /// With its type, as an ACL names it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// For a log line, in which a name must not be able to start another.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}
