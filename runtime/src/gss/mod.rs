//! Kerberos, through MIT's GSSAPI library.
//!
//! The library is loaded on first use, so neither the build nor a node without Kerberos needs it. Every
//! call may block. An error is a clause for people.

mod context;
mod credential;
mod library;

pub use context::Context;
pub use credential::{Credential, default_realm};
