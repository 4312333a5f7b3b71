//! The requests. An advertised API that has none here fails the test.
//!
//! Each is written for all versions, and a `TopicId` is a topic's name. Where a request is allowed it
//! changes nothing that another can see, apart from the appends and `orders-doomed`.

use serde_json::{Value, json};

use super::grants::{CLUSTER, LITERAL, TOPIC, creation};

pub const TOPICS: [&str; 3] = ["orders", "orders-missing", "closed"];
/// `billing` has offsets, and `billing-live` a member that reads `orders`. So has the share group.
pub const GROUPS: [&str; 5] = [
    "billing",
    "billing-live",
    "billing-shared",
    "billing-missing",
    "closed",
];
/// Asking for it takes the right to create it, and creates nothing.
pub const ILLEGAL: &str = "orders!";
/// After a login, these would begin another.
pub const HANDSHAKE: [&str; 2] = ["SaslHandshake", "SaslAuthenticate"];
const STRANGER: i64 = 987_654_321;

fn each(entry: impl Fn(&str) -> Value) -> Value {
    TOPICS.map(entry).into_iter().collect()
}

pub fn batch(producer: Option<i64>) -> Value {
    let number = producer.map(|_| 0);
    json!([{ "Codec": 0, "BaseTimestamp": 1_700_000_000_000_i64, "Transactional": producer.is_some(),
        "ProducerId": producer, "ProducerEpoch": number, "BaseSequence": number,
        "Records": [{ "Later": 0, "Value": "v" }] }])
}

pub fn rows() -> Vec<(&'static str, Value)> {
    [
        records(),
        topics(),
        groups(),
        share_groups(),
        transactions(),
        cluster(),
    ]
    .concat()
}

#[rustfmt::skip]
fn records() -> Vec<(&'static str, Value)> {
    let produce = |id: Option<&str>| {
        let data = json!([{ "Index": 1, "Records": batch(id.map(|_| STRANGER)) }]);
        json!({ "TransactionalId": id, "Acks": 1, "TimeoutMs": 60_000,
            "TopicData": each(|it| json!({ "Name": it, "TopicId": it, "PartitionData": data })) })
    };
    let fetched = each(|it| json!({ "Topic": it, "TopicId": it, "Partitions": [{ "Partition": 0, "PartitionMaxBytes": 9999 }] }));
    let of_follower = each(|it| json!({ "Topic": it, "TopicId": it, "Partitions": [{ "Partition": 9 }] }));
    vec![
        ("Produce", produce(None)),
        ("Produce", produce(Some("ledger"))),
        ("Fetch", json!({ "Topics": fetched })),
        ("Fetch", json!({ "ReplicaId": 7, "ReplicaState": { "ReplicaId": 7 }, "Topics": of_follower })),
        ("ListOffsets", json!({ "ReplicaId": -1,
            "Topics": each(|it| json!({ "Name": it, "Partitions": [{ "Timestamp": -1 }] })) })),
        ("OffsetForLeaderEpoch", json!({ "Topics": each(|it| json!({ "Topic": it, "Partitions": [{}] })) })),
        ("DeleteRecords", json!({ "TimeoutMs": 60_000, "Topics": each(|it| json!({ "Name": it, "Partitions": [{}] })) })),
        ("DescribeProducers", json!({ "Topics": each(|it| json!({ "Name": it, "PartitionIndexes": [0] })) })),
    ]
}

#[rustfmt::skip]
fn topics() -> Vec<(&'static str, Value)> {
    let metadata = |topics: Value, creates: bool| json!({ "Topics": topics, "AllowAutoTopicCreation": creates,
        "IncludeClusterAuthorizedOperations": true, "IncludeTopicAuthorizedOperations": true });
    let resources = |more: Value| {
        let named = TOPICS.map(|it| (2, it)).into_iter().chain([(32, "billing"), (32, "closed"), (4, "1")]);
        Value::from_iter(named.map(|(kind, name)| {
            let mut resource = more.clone();
            (resource["ResourceType"], resource["ResourceName"]) = (json!(kind), json!(name));
            resource
        }))
    };
    let altered = json!({ "ValidateOnly": true, "Resources": resources(json!({})) });
    let doomed = ["orders-doomed", "orders-missing", "closed-missing"];
    let twice = json!({ "Name": "closed", "NumPartitions": 1, "ReplicationFactor": 1 });
    vec![
        ("Metadata", metadata(json!(null), false)),
        ("Metadata", metadata(json!([{ "Name": "orders" }, { "Name": ILLEGAL }, { "Name": "closed" }]), true)),
        ("Metadata", metadata(json!([{ "Name": "closed!" }]), false)),
        ("Metadata", metadata(json!([{ "Name": "orders", "TopicId": "orders" }, { "Name": "closed", "TopicId": "closed" },
            { "Name": ILLEGAL, "TopicId": "orders-missing" }]), false)),
        ("DescribeTopicPartitions", json!({ "Topics": each(|it| json!({ "Name": it })) })),
        ("DescribeTopicPartitions", json!({ "Topics": [], "ResponsePartitionLimit": 1, "Cursor": { "TopicName": "closed" } })),
        ("CreateTopics", json!({ "validateOnly": true,
            "Topics": each(|it| json!({ "Name": it, "NumPartitions": 1, "ReplicationFactor": 1 })) })),
        ("CreateTopics", json!({ "validateOnly": true, "Topics": [twice, twice] })),
        ("CreatePartitions", json!({ "ValidateOnly": true, "TimeoutMs": 60_000,
            "Topics": each(|it| json!({ "Name": it, "Count": 3, "Assignments": null })) })),
        ("DeleteTopics", json!({ "TimeoutMs": 60_000, "TopicNames": doomed, "Topics": doomed.map(|it| json!({ "Name": it })) })),
        ("DeleteTopics", json!({ "TimeoutMs": 60_000, "TopicNames": ["closed", "closed"],
            "Topics": doomed.map(|it| json!({ "TopicId": it }))[..2] })),
        ("DescribeConfigs", json!({ "Resources": resources(json!({ "ConfigurationKeys": ["cleanup.policy"] })) })),
        ("AlterConfigs", altered.clone()),
        ("IncrementalAlterConfigs", altered),
    ]
}

#[rustfmt::skip]
fn groups() -> Vec<(&'static str, Value)> {
    let offsets = each(|it| json!({ "Name": it, "Partitions": [{ "CommittedOffset": 1 }] }));
    let fetch = |topics: Value| json!({ "GroupId": "billing", "Topics": topics,
        "Groups": [{ "GroupId": "billing", "Topics": topics }, { "GroupId": "closed", "Topics": topics }] });
    let beat = |topics: &[&str]| json!({ "GroupId": "billing-live", "MemberId": "stranger", "MemberEpoch": 9,
        "SubscribedTopicNames": topics });
    let stranger = json!({ "GroupId": "billing", "MemberId": "stranger" });
    vec![
        ("FindCoordinator", json!({ "Key": "billing", "KeyType": 0, "CoordinatorKeys": GROUPS })),
        ("JoinGroup", json!({ "GroupId": "billing", "SessionTimeoutMs": 1, "ProtocolType": "consumer" })),
        ("SyncGroup", stranger.clone()),
        ("SyncGroup", json!({ "GroupId": "billing", "MemberId": "stranger", "ProtocolType": "a", "ProtocolName": "b" })),
        ("Heartbeat", stranger),
        ("LeaveGroup", json!({ "GroupId": "billing", "MemberId": "stranger", "Members": [{ "MemberId": "stranger" }] })),
        ("ConsumerGroupHeartbeat", beat(&["orders", "orders-missing"])),
        ("ConsumerGroupHeartbeat", beat(&["orders", "closed"])),
        ("ListGroups", json!({})),
        ("DescribeGroups", json!({ "Groups": GROUPS, "IncludeAuthorizedOperations": true })),
        ("ConsumerGroupDescribe", json!({ "GroupIds": GROUPS, "IncludeAuthorizedOperations": true })),
        ("DeleteGroups", json!({ "GroupsNames": GROUPS[1..] })),
        ("OffsetCommit", json!({ "GroupId": "billing", "Topics": offsets })),
        ("OffsetFetch", fetch(each(|it| json!({ "Name": it, "PartitionIndexes": [0] })))),
        ("OffsetFetch", fetch(json!(null))),
        ("OffsetDelete", json!({ "GroupId": "billing",
            "Topics": each(|it| json!({ "Name": it, "Partitions": [{ "PartitionIndex": 1 }] })) })),
        ("TxnOffsetCommit", json!({ "TransactionalId": "ledger", "ProducerId": STRANGER, "GroupId": "billing", "Topics": offsets })),
    ]
}

#[rustfmt::skip]
fn share_groups() -> Vec<(&'static str, Value)> {
    let group = "billing-shared";
    let beat = |topics: &[&str]| json!({ "GroupId": group, "MemberId": "stranger", "MemberEpoch": 9,
        "SubscribedTopicNames": topics });
    // The partition does not exist, so nothing is acquired. ShareAcknowledge closes the session.
    let in_session = |epoch: i32, batches: Value| json!({ "GroupId": group, "MemberId": "c2hhcmUtbWVtYmVyLW9uZQ",
        "ShareSessionEpoch": epoch, "Topics": (["orders", "closed"].map(|it| json!({ "TopicId": it,
            "Partitions": [{ "PartitionIndex": 9, "AcknowledgementBatches": batches }] }))) });
    let fetch = |mut request: Value| { request["MaxRecords"] = json!(1); request };
    let accepted = json!([{ "AcknowledgeTypes": [1] }]);
    let describe = |topics: Value| json!({
        "Groups": [{ "GroupId": group, "Topics": topics }, { "GroupId": "closed", "Topics": topics }] });
    let alter = |topic: &str| json!({ "GroupId": group, "Topics": [{ "TopicName": topic, "Partitions": [{}] }] });
    vec![
        ("ShareGroupHeartbeat", beat(&["orders", "orders-missing"])),
        ("ShareGroupHeartbeat", beat(&["orders", "closed"])),
        ("ShareGroupDescribe", json!({ "GroupIds": GROUPS, "IncludeAuthorizedOperations": true })),
        ("ShareFetch", fetch(in_session(0, json!([])))),
        ("ShareFetch", fetch(in_session(1, accepted.clone()))),
        ("ShareAcknowledge", in_session(-1, accepted)),
        ("DescribeShareGroupOffsets", describe(each(|it| json!({ "TopicName": it, "Partitions": [0] })))),
        ("DescribeShareGroupOffsets", describe(json!(null))),
        ("AlterShareGroupOffsets", alter("orders")),
        ("AlterShareGroupOffsets", alter("orders-missing")),
        ("DeleteShareGroupOffsets", json!({ "GroupId": group, "Topics": each(|it| json!({ "TopicName": it })) })),
    ]
}

#[rustfmt::skip]
fn transactions() -> Vec<(&'static str, Value)> {
    let add = |names: &[&str]| {
        let topics = Value::from_iter(names.iter().map(|it| json!({ "Name": it, "Partitions": [0] })));
        json!({ "V3AndBelowTransactionalId": "ledger", "V3AndBelowProducerId": STRANGER, "V3AndBelowTopics": topics,
            "Transactions": [{ "TransactionalId": "ledger", "ProducerId": STRANGER, "Topics": topics }] })
    };
    vec![
        ("FindCoordinator", json!({ "Key": "ledger", "KeyType": 1, "CoordinatorKeys": ["ledger", "closed"] })),
        ("InitProducerId", json!({ "TransactionalId": null })),
        ("InitProducerId", json!({ "TransactionalId": "ledger", "TransactionTimeoutMs": i32::MAX })),
        ("AddPartitionsToTxn", add(&TOPICS)),
        ("AddPartitionsToTxn", add(&["orders"])),
        ("AddOffsetsToTxn", json!({ "TransactionalId": "ledger", "ProducerId": STRANGER, "GroupId": "billing" })),
        ("EndTxn", json!({ "TransactionalId": "ledger", "ProducerId": STRANGER })),
        ("WriteTxnMarkers", json!({ "Markers": [{ "ProducerId": STRANGER,
            "Topics": [{ "Name": "orders-missing", "PartitionIndexes": [0] }] }] })),
        ("DescribeTransactions", json!({ "TransactionalIds": ["ledger", "ledger-missing", "closed"] })),
        ("ListTransactions", json!({})),
    ]
}

#[rustfmt::skip]
fn cluster() -> Vec<(&'static str, Value)> {
    let filter = |principal: &str| json!({ "ResourceTypeFilter": 1, "ResourceNameFilter": null, "PatternTypeFilter": 1,
        "PrincipalFilter": principal, "HostFilter": null, "Operation": 1, "PermissionType": 1 });
    let creations = [("User:other", TOPIC, "elsewhere"), ("other", TOPIC, "elsewhere"), ("User:other", TOPIC, ""), ("User:other", CLUSTER, "*")];
    let creations = creations.map(|(who, kind, name)| creation(who, (kind, LITERAL, name), "*", 3, 3));
    let partitions = |name: &str, list: &str| json!([{ name: "orders", list: [0] }]);
    vec![
        ("ApiVersions", json!({ "ClientSoftwareName": "tests", "ClientSoftwareVersion": "1" })),
        ("SaslHandshake", json!({ "Mechanism": "PLAIN" })),
        ("SaslAuthenticate", super::pair::plain_login("exact-all", "secret")),
        ("DescribeCluster", json!({ "IncludeClusterAuthorizedOperations": true })),
        ("DescribeQuorum", json!({ "Topics": [{ "TopicName": "orders", "Partitions": [{}] }] })),
        ("UpdateFeatures", json!({ "FeatureUpdates": [{ "Feature": "group.version", "MaxVersionLevel": 99 }] })),
        ("UnregisterBroker", json!({ "BrokerId": 99 })),
        ("DescribeLogDirs", json!({ "Topics": partitions("Topic", "Partitions") })),
        ("ElectLeaders", json!({ "TopicPartitions": partitions("Topic", "Partitions") })),
        ("AlterPartitionReassignments", json!({ "Topics": [{ "Name": "orders", "Partitions": [{ "Replicas": null }] }] })),
        ("ListPartitionReassignments", json!({ "Topics": partitions("Name", "PartitionIndexes") })),
        ("ListConfigResources", json!({})),
        ("DescribeClientQuotas", json!({})),
        ("AlterClientQuotas", json!({ "ValidateOnly": true, "Entries": [{ "Entity": [{ "EntityType": "user", "EntityName": "a" }],
            "Ops": [{ "Key": "producer_byte_rate", "Value": 1.0 }] }] })),
        ("DescribeAcls", filter("User:prefixed")),
        ("CreateAcls", json!({ "Creations": creations })),
        ("DeleteAcls", json!({ "Filters": [filter("User:nobody")] })),
        ("DescribeUserScramCredentials", json!({ "Users": [{ "Name": "nobody" }] })),
        ("AlterUserScramCredentials", json!({ "Deletions": [{ "Name": "nobody", "Mechanism": 1 }] })),
    ]
}
