//! The settings for TLS and SASL, under Java's names and librdkafka's.
//!
//! Files and spellings are first turned into one plain form (`plain_form.rs`), which names no file. A
//! mirror stores that form, and `client.rs` and `listener.rs` build both ends of a connection from it.

mod access;
mod client;
mod declarations;
mod files;
mod listener;
mod login_keys;
mod plain_form;
mod providers;
mod reload;
mod store_keys;
#[cfg(test)]
mod tests;
mod vault;

use std::collections::BTreeMap;

pub use access::SourceAccess;
pub(super) use client::connect_as;
#[cfg(test)]
pub(super) use declarations::{CLIENT, RDKAFKA_SPELLINGS};
pub(super) use declarations::{client_keys, is_security_key, node_declarations};
pub(super) use files::Files;
pub(super) use listener::{ListenerKeys, Role, check_node_keys};
pub(super) use plain_form::{as_given, plain_form};
pub(super) use providers::expand;
pub(super) use reload::Origin;
pub use reload::Reloader;
pub use vault::Vault;

type Config = BTreeMap<String, String>;
