//! The APIs that administer topics, settings and quotas.

mod alter_configs;
mod create_topics;
mod describe_configs;

use super::table::{Api, api};

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(CreateTopics, 2..=7, create_topics::answer, "The replication factor must be 1."),
    api!(DescribeConfigs, 1..=4, describe_configs::answer, ""),
    api!(AlterConfigs, 0..=2, alter_configs::replace,
        "It deletes the keys that it leaves out, except mirrors' rates."),
    api!(IncrementalAlterConfigs, 0..=1, alter_configs::edit, ""),
];
