//! Every way in which doppel's answer may differ from Kafka's. docs/compatibility.md and the pages that it
//! names say the same.

use kafka_protocol::messages::ApiKey;
use serde_json::{Value, json};

use super::FIRST_PRIVATE_KEY;
use super::compare::{Difference, identity};
use super::moves::configs::{BROKER, UNKNOWN_SETTINGS};
use super::side::entries;

struct Allowed {
    /// Empty for all.
    apis: &'static [&'static str],
    when: fn(&Difference) -> bool,
    reason: &'static str,
}

#[rustfmt::skip]
const ALLOWED: &[Allowed] = &[
    Allowed {
        apis: &[],
        when: |it| it.is_in("ErrorMessage") || it.is_in(".Documentation"),
        reason: "Texts for people are doppel's own.",
    },
    Allowed {
        apis: &[],
        when: |it| it.around.iter().any(|it| it["ErrorCode"] == UNKNOWN_SERVER_ERROR),
        reason: "Where Kafka's own code fails, with UNKNOWN_SERVER_ERROR, doppel gives an answer.",
    },
    Allowed {
        apis: &["Metadata", "DescribeTopicPartitions"],
        when: |it| it.around.last().is_some_and(|whole| whole["Topics"][0]["ErrorCode"] == UNKNOWN_SERVER_ERROR),
        reason: "Here such a failure takes Kafka's whole answer with it.",
    },
    Allowed {
        apis: &[],
        when: |it| it.kafka.is_none() && (it.is_about("__mirror_state") || it.is_about("mirror.")),
        reason: "Mirroring adds a topic, a feature and settings.",
    },
    Allowed {
        apis: &["ApiVersions"],
        when: |it| it.is_in(".ApiKeys") && match (&it.kafka, &it.doppel) {
            (None, Some(api)) => api["ApiKey"].as_i64() >= Some(FIRST_PRIVATE_KEY),
            (_, api) => api.is_none(),
        },
        reason: "doppel lacks some APIs and has its admin calls. Those it shares have the same versions, but for the next row.",
    },
    Allowed {
        apis: &["ApiVersions"],
        when: |it| it.is_in(".ApiKeys.MaxVersion") && NEWER_SHARE_APIS.iter().any(|&api| it.around[0]["ApiKey"] == api as i16)
            || it.kafka.is_none() && it.is_about("share.version"),
        reason: "doppel has the share versions of Kafka 4.2, and `share.version` is on. In Kafka 4.1 share groups are a preview.",
    },
    Allowed {
        apis: &["ApiVersions"],
        when: |it| it.is_in("SupportedFeatures.MinVersion") || it.is_in(".FinalizedFeaturesEpoch")
            || it.kafka.is_none() && (it.is_in(".SupportedFeatures") || it.is_about("cluster.version"))
            || it.doppel.is_none() && it.is_in("Features") && !it.is_about("group.") && !it.is_about("transaction."),
        reason: "Of Kafka's features doppel has `group.version` and `transaction.version`, and they cannot be lowered. `cluster.version` is its own.",
    },
    Allowed {
        apis: &["Fetch"],
        when: |it| it.is_in(".CutOffBytes") && it.doppel.as_ref().is_some_and(|bytes| bytes == 0)
            || it.is_in(".AbortedTransactions") && it.doppel.is_none() && begins_after_the_records(it),
        reason: "doppel sends no part of a batch that does not fit, and no aborted transaction that begins after the last it sends.",
    },
    Allowed {
        apis: &["Fetch"],
        when: |it| it.request["SessionEpoch"].as_i64() > Some(0) && match it.around.first().and_then(|it| it["ErrorCode"].as_i64()) {
            Some(103) if it.is_in(".AbortedTransactions") => true,
            Some(3 | 103) => it.is_of_codes() && it.doppel == Some(json!(100)),
            _ => false,
        },
        reason: "A topic that is deleted under a fetch session gets UNKNOWN_TOPIC_ID, as it does outside one. Kafka's session goes by the name that it remembers.",
    },
    Allowed {
        apis: &["Fetch"],
        when: |it| matches!(it.request["MaxBytes"].as_i64(), Some(..1000)) && asks_for_several_partitions(&it.request)
            && (it.field.contains(".Records") || it.is_in(".AbortedTransactions")),
        reason: "If not all fits a fetch's `max_bytes`, the shards share the room. Kafka fills it in the order of the request.",
    },
    Allowed {
        apis: &["Fetch"],
        when: |it| it.is_in(".LastStableOffset") && it.doppel.as_ref() == Some(&it.around[0]["LogStartOffset"])
            && it.are_both_above(-1) && it.kafka.as_ref().and_then(Value::as_i64) < it.around[0]["LogStartOffset"].as_i64(),
        reason: "The last stable offset is never below the log start. Kafka's is, if that lies inside a batch of an open transaction.",
    },
    Allowed {
        apis: &["AddPartitionsToTxn", "ListOffsets"],
        when: |it| it.path.ends_with(" again]") || it.kafka.as_ref().is_some_and(|it| it["ResultsByPartition"] == json!([])),
        reason: "One side answers twice for a partition that is named twice, or once for a topic without partitions, and the other does not.",
    },
    Allowed {
        apis: &["AlterConfigs", "IncrementalAlterConfigs"],
        when: |it| it.is_of_codes() && it.kafka == Some(json!(0)) && names_an_unknown_broker_setting(it),
        reason: "A broker setting that doppel does not know is refused. Kafka stores it, for plug-ins.",
    },
    Allowed {
        apis: &["DescribeConfigs"],
        when: |it| it.doppel.is_none() && it.is_about("streams.")
            || it.kafka.is_none() && NEWER_SHARE_SETTINGS.iter().any(|name| it.is_about(name)),
        reason: "Groups lack the settings of streams groups, and have three of share groups that are newer than Kafka 4.1.",
    },
    Allowed {
        apis: &[],
        when: |it| it.doppel.is_none() && it.is_about("__share_group_state"),
        reason: "The state of share groups is in `__consumer_offsets`, so it has no topic of its own.",
    },
    Allowed {
        apis: &["ShareGroupDescribe"],
        when: |it| it.field.ends_with("Epoch") && it.are_both_above(0)
            && it.around.iter().any(|it| entries(&it["Members"]).any(|it| it["Assignment"]["TopicPartitions"] != json!([]))),
        reason: "A member is assigned partitions in its first heartbeat. Kafka prepares them first, which takes another epoch.",
    },
    Allowed {
        apis: &["AlterShareGroupOffsets"],
        when: |it| it.is_in(".TopicId") && it.around[0]["Partitions"][0]["ErrorCode"] == TOPIC_AUTHORIZATION_FAILED,
        reason: "doppel does not give the ID of a topic that the client may not read.",
    },
    Allowed {
        apis: &["AlterShareGroupOffsets"],
        when: |it| it.field == ".ErrorCode" && it.kafka == Some(json!(0)) && it.doppel == Some(json!(NON_EMPTY_GROUP))
            && it.around[0]["Responses"] == json!([]),
        reason: "Kafka 4.1 drops the topics that exist from this request, so it never looks at the group. Later releases give doppel's code.",
    },
    Allowed {
        apis: &["ShareGroupHeartbeat"],
        when: |it| it.request["MemberEpoch"] == 0 && it.around.last().is_some_and(|whole| whole["ErrorCode"] == FENCED_MEMBER_EPOCH),
        reason: "A known member may join again with epoch 0, as in later releases. Kafka 4.1 fences it.",
    },
    Allowed {
        apis: &["ShareGroupHeartbeat"],
        when: |it| it.field == ".Assignment" && it.kafka == Some(Value::Null)
            && it.request["MemberEpoch"].as_i64() < it.around[0]["MemberEpoch"].as_i64(),
        reason: "A member that has missed a response is told its assignment again.",
    },
    Allowed {
        apis: &["DeleteShareGroupOffsets"],
        when: |it| it.field == ".Responses" && it.kafka.is_none() && it.around[0]["Responses"] == json!([]),
        reason: "For a group that has never had a partition, Kafka leaves the topics out of its answer.",
    },
    Allowed {
        apis: &["CreateTopics", "DescribeConfigs"],
        when: |it| it.is_about("min.insync.replicas") && (it.field.contains(".Synonyms")
            || it.is_in(".ConfigSource") && it.around[0]["ConfigSource"] == CLUSTER_DEFAULT),
        reason: "A new Kafka cluster sets `min.insync.replicas=1` as its cluster default. In doppel 1 is the plain default.",
    },
    Allowed {
        apis: &["AlterConfigs"],
        when: |it| it.path.ends_with("Responses[ 4].ErrorCode")
            && it.around[0]["ErrorMessage"].as_str().is_some_and(|text| text.contains("min.insync.replicas cannot be removed")),
        reason: "Kafka refuses to replace the cluster default with one that lacks `min.insync.replicas`.",
    },
    Allowed {
        apis: &["DescribeLogDirs"],
        when: |it| (it.is_in(".TotalBytes") || it.is_in(".UsableBytes")) && it.are_both_above(0)
            || it.is_in(".PartitionSize") && it.is_about("__") && it.are_both_above(-1),
        reason: "Each side measures its own disk, and the internal topics hold each side's own formats.",
    },
];

const UNKNOWN_SERVER_ERROR: i16 = -1;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const NON_EMPTY_GROUP: i16 = 68;
const FENCED_MEMBER_EPOCH: i16 = 110;
const CLUSTER_DEFAULT: i8 = 3;
const NEWER_SHARE_APIS: [ApiKey; 3] = [
    ApiKey::ShareFetch,
    ApiKey::ShareAcknowledge,
    ApiKey::DescribeShareGroupOffsets,
];
const NEWER_SHARE_SETTINGS: [&str; 3] = [
    "share.delivery.count.limit",
    "share.partition.max.record.locks",
    "share.renew.acknowledge.enable",
];

impl Difference {
    fn is_in(&self, field: &str) -> bool {
        self.field.ends_with(field)
    }

    /// Whether the path leads through an entry whose name begins so.
    fn is_about(&self, name: &str) -> bool {
        self.path.contains(&format!("[{name}"))
    }

    fn are_both_above(&self, floor: i64) -> bool {
        let is_above = |it: &Option<Value>| it.as_ref().and_then(Value::as_i64) > Some(floor);
        is_above(&self.kafka) && is_above(&self.doppel)
    }
}

fn begins_after_the_records(aborted: &Difference) -> bool {
    let first = aborted.kafka.as_ref().map(|it| it["FirstOffset"].as_i64());
    let mut batches = entries(&aborted.around[0]["Records"]["Batches"]);
    batches.all(|batch| Some(batch["BaseOffset"].as_i64()) < first)
}

fn asks_for_several_partitions(fetch: &Value) -> bool {
    let topics = entries(&fetch["Topics"]);
    topics.flat_map(|it| entries(&it["Partitions"])).count() > 1
}

fn names_an_unknown_broker_setting(code: &Difference) -> bool {
    let is_it =
        |it: &&Value| it["ResourceType"] == BROKER && identity(it) == identity(&code.around[0]);
    let resources = entries(&code.request["Resources"]).filter(is_it);
    let mut settings = resources.flat_map(|it| entries(&it["Configs"]));
    settings.any(|it| UNKNOWN_SETTINGS.iter().any(|name| it["Name"] == *name))
}

/// Why a difference is allowed, if it is.
pub fn reason(api: &str, difference: &Difference) -> Option<&'static str> {
    let mut rules = ALLOWED
        .iter()
        .filter(|it| it.apis.is_empty() || it.apis.contains(&api));
    rules.find(|it| (it.when)(difference)).map(|it| it.reason)
}
