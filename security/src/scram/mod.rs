//! SCRAM (RFC 5802) as Kafka has it: without channel binding, and without SASLprep of the password.
//!
//! Because of the latter, a general SASL crate would refuse or change some passwords that Kafka takes.

mod client;
mod credential;
mod server;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};

pub(crate) use client::ClientExchange;
pub use credential::{Credential, Hash, ITERATIONS};
pub(crate) use server::ServerExchange;

/// The value of the attribute whose `name` ends in its equals sign.
fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|it| it.strip_prefix(name))
}

fn bytes_of(message: &str, name: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(attribute(message, name)?).ok()
}

fn nonce() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(crate::secret::random::<18>())
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

/// A name as a message has it.
pub(crate) fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}
