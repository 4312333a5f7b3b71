//! ACLs and users. tests/kafka/authorization compares each Kafka API's decisions with Kafka's.

mod acl_commands;
mod admin_calls;
mod in_force;
mod no_effect;
pub mod site;
mod user_commands;
