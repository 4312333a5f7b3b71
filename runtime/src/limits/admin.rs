// Administration.

/// The topics of one DeleteTopics or CreatePartitions request.
pub const ALTERED_TOPICS: usize = 10_000;
/// The topics that one Metadata request creates. Its others are created when it is repeated.
pub const AUTO_CREATED_TOPICS: usize = 1000;
/// The users, clients and addresses that have quotas.
pub const QUOTA_ENTITIES: usize = 10_000;
/// The groups that have settings of their own.
pub const CONFIGURED_GROUPS: usize = 10_000;
/// The name of a user, client or group that has quotas or settings.
pub const CONFIGURED_NAME_BYTES: usize = KIB;
/// The repeats of a resource that one DescribeConfigs response has. Further ones are left out.
pub const REPEATED_RESOURCES: usize = 100;
/// The partitions of one ElectLeaders or AlterPartitionReassignments request.
pub const ASKED_PARTITIONS: usize = PARTITIONS;
