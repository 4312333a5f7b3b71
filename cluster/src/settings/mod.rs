//! The settings of a node, a topic and a mirror.
//!
//! Each is declared once, in a `*_declarations.rs` file. Checking, defaults, DescribeConfigs and
//! docs/settings.md all come from those declarations.

mod alter;
mod authorizer;
mod cleaner;
mod client;
mod connections;
mod controller;
mod copy;
mod cpu_list;
mod declaration;
mod described;
mod endpoint;
mod error;
mod follow;
mod follower;
mod group;
mod group_overrides;
mod http;
mod kafka_keys;
mod leader;
mod listeners;
mod mirror;
mod mirror_acls;
mod mirror_declarations;
mod node;
mod node_declarations;
mod node_keys;
mod node_layers;
mod peer_security;
mod properties;
mod quorum;
#[cfg(test)]
mod reference;
mod scrub;
mod security;
mod seed_users;
mod share;
#[cfg(test)]
mod tests;
mod topic;
mod topic_declarations;
mod transaction;
mod values;

pub use alter::{AlterError, Alteration, Edit};
pub use authorizer::AuthorizerSettings;
pub use cleaner::*;
pub use client::{drop_foreign_keys, read_command_config};
pub use connections::ConnectionSettings;
pub use controller::*;
pub use described::{Described, Synonym, ValueSource, ValueType};
pub use endpoint::Endpoint;
pub use error::SettingsError;
pub use follower::*;
pub use group::*;
pub use group_overrides::{GroupOverrides, SessionTimes};
pub use http::HttpSettings;
pub use leader::*;
pub use listeners::Listener;
pub use mirror::MirrorSettings;
pub use mirror_acls::AclRules;
pub use node::NodeSettings;
pub use node_layers::mirror_of_rate_key;
pub use peer_security::PeerSecurity;
pub use properties::{Properties, decode_text, read_properties};
pub use quorum::*;
pub use scrub::ScrubSettings;
pub use security::{Reloader, SourceAccess, Vault};
pub use share::{OffsetReset, ShareSettings, ShareTerms};
pub use topic::*;
pub(crate) use topic_declarations::is_topic_default;
pub use transaction::*;
