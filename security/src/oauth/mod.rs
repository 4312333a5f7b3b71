//! OAUTHBEARER (RFC 7628): getting tokens from an identity provider, and checking those of clients.

mod http;
mod tokens;
mod validator;

pub use http::Endpoint;
pub use tokens::{Grant, Tokens};
pub use validator::{Expectations, Validator};
