//! Administration: topics, partitions, quotas, data folders, and what one broker has no use for.

pub mod calls;
mod creating;
mod deleting;
mod describing;
mod one_broker;
mod quotas;
pub mod switches;
mod users;

use kafka_protocol::messages::ApiKey;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[
    ApiKey::AlterClientQuotas,
    ApiKey::AlterPartitionReassignments,
    ApiKey::AlterUserScramCredentials,
    ApiKey::CreateAcls,
    ApiKey::CreatePartitions,
    ApiKey::DeleteAcls,
    ApiKey::DeleteTopics,
    ApiKey::DescribeAcls,
    ApiKey::DescribeClientQuotas,
    ApiKey::DescribeLogDirs,
    ApiKey::DescribeTopicPartitions,
    ApiKey::DescribeUserScramCredentials,
    ApiKey::ElectLeaders,
    ApiKey::ListConfigResources,
    ApiKey::ListPartitionReassignments,
];
