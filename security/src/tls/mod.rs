//! TLS 1.2 and 1.3, by rustls.

mod client;
mod error;
mod server;
mod settings;
mod stream;
mod subject;
#[cfg(test)]
mod tests;
mod verify;

pub use client::TlsClient;
pub use error::TlsError;
pub use server::{ClientAuth, TlsServer};
pub use settings::{TlsSettings, Versions, system_certificates};
pub use stream::Stream;
