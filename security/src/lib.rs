//! Who is at the other end of a connection: TLS, SASL, key stores, and secrets at rest.
//!
//! Nothing here knows Kafka's framing or an executor, so it runs on any core and in the command line.
//! An error that is a `String` is a clause for people, and never quotes a secret. The crate is internal
//! to the `doppel` binary.

pub mod jaas;
mod kerberos;
mod mapping;
pub mod oauth;
mod principal;
pub mod sasl;
pub mod scram;
mod seal;
mod secret;
mod sides;
pub mod stores;
pub mod tls;

pub use kerberos::{KerberosClient, KerberosServer};
pub use mapping::{CertificateRules, KerberosRules};
pub use principal::Principal;
pub use seal::{NodeKeys, Sealed};
pub use secret::Secret;
pub use sides::{ClientSecurity, Protocol, ServerSecurity};
