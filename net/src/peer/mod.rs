//! Calls between the control cores of a cluster's nodes. Unlike the rest of the crate, this runs only on
//! Tokio.
//!
//! One connection carries many calls at once, in one direction. After TLS and SASL, if any, it begins
//! with a greeting, which the listener may refuse. Bodies are opaque here.

mod link;
mod listen;
mod login;
#[cfg(test)]
mod tests;
mod wire;

pub use link::Link;
pub use listen::{Service, listen};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The call has had no effect.
    #[error("{0}")]
    Unreached(String),
    /// The call may have had its effect, or may still have it.
    #[error("{0}")]
    Unanswered(String),
}
