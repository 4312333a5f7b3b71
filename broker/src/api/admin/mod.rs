//! The APIs that administer topics, settings, quotas, ACLs and users.

pub(super) mod acls;
mod alter_client_quotas;
mod alter_configs;
pub(super) mod config_resource;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_client_quotas;
mod describe_configs;
mod describe_log_dirs;
mod describe_topic_partitions;
mod elect_leaders;
pub(super) mod import_users;
mod list_config_resources;
mod proposal;
mod reassignments;
pub(super) mod topic_change;
pub(super) mod users;

pub(crate) use self::describe_configs::DescribeNodeSettings;
pub(crate) use self::topic_change::AreStopped;
use super::table::{Api, api};

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(CreateTopics, 2..=7, create_topics::answer,
        "Only the node creates internal topics."),
    api!(DeleteTopics, 1..=6, delete_topics::answer,
        "An internal topic, or one that a mirror is copying, gets `POLICY_VIOLATION`."),
    api!(CreatePartitions, 0..=3, create_partitions::answer,
        "An internal topic, or one that a mirror is copying, gets `POLICY_VIOLATION`."),
    api!(DescribeTopicPartitions, 0..=0, describe_topic_partitions::answer, ""),
    api!(DescribeConfigs, 1..=4, describe_configs::answer,
        "Any node answers for any other. A broker has no loggers, and client metrics are refused."),
    api!(AlterConfigs, 0..=2, alter_configs::replace,
        "It deletes the keys that it leaves out, except mirrors' rates."),
    api!(IncrementalAlterConfigs, 0..=1, alter_configs::edit,
        "A key that would have no effect is refused, a group's `streams.*` too."),
    api!(ListConfigResources, 0..=1, list_config_resources::answer,
        "There are never any client metrics."),
    api!(DescribeClientQuotas, 0..=1, describe_client_quotas::answer, ""),
    api!(AlterClientQuotas, 0..=1, alter_client_quotas::answer,
        "An `ip` must be an address, not a host name."),
    api!(DescribeLogDirs, 1..=4, describe_log_dirs::answer, ""),
    api!(ElectLeaders, 0..=2, elect_leaders::answer, ""),
    api!(AlterPartitionReassignments, 0..=1, reassignments::alter,
        "A cancellation that would leave no replica in sync is refused, even where unclean elections are enabled."),
    api!(ListPartitionReassignments, 0..=0, reassignments::list, ""),
    api!(DescribeAcls, 1..=3, acls::describe, "Without an [authorizer](access-control.md), these three answer `SECURITY_DISABLED`."),
    api!(CreateAcls, 1..=3, acls::create, "An unknown code gets `INVALID_REQUEST`, in its entry alone."),
    api!(DeleteAcls, 1..=3, acls::delete, "The same."),
    api!(DescribeUserScramCredentials, 0..=0, users::describe, ""),
    api!(AlterUserScramCredentials, 0..=0, users::alter, ""),
];
