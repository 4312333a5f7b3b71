//! Settings of topics, groups and brokers, and client quotas. Changes that would outlast the
//! sequence, as those of a broker would, are only validated.

use serde_json::{Value, json};

use super::dice::keep_distinct;
use super::{Done, Move, Player};

pub(super) const MOVES: &[Move] = &[
    (5, |it| it.describe_configs()),
    (2, |it| it.alter_configs()),
    (5, |it| it.alter_configs_incrementally()),
    (2, |it| it.list_config_resources()),
    (3, |it| it.alter_quotas()),
    (3, |it| it.describe_quotas()),
];

const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
const GROUP: i8 = 32;

/// Each with values that are right, and that let no record expire during a sequence.
type Settings = &'static [(&'static str, &'static [&'static str])];

pub const UNKNOWN_SETTINGS: &[&str] = &["no.such.setting", ""];
const TOPIC_SETTINGS: Settings = &[
    ("cleanup.policy", &["compact", "delete", "compact,delete"]),
    ("compression.type", &["producer", "uncompressed"]),
    ("delete.retention.ms", &["0", "1000"]),
    ("max.message.bytes", &["150", "2000000"]),
    ("message.timestamp.after.max.ms", &["0", "86400000"]),
    ("message.timestamp.before.max.ms", &["60000", "86400000"]),
    ("message.timestamp.type", &["CreateTime", "LogAppendTime"]),
    ("min.cleanable.dirty.ratio", &["0.25", "1"]),
    ("min.compaction.lag.ms", &["0", "5000"]),
    ("min.insync.replicas", &["1", "2"]),
    ("retention.bytes", &["-1", "1000000000"]),
    ("retention.ms", &["-1", "864000000"]),
    ("segment.bytes", &["1048576", " 2000000 "]),
];
const BROKER_SETTINGS: Settings = &[
    ("log.cleanup.policy", &["compact"]),
    ("log.retention.ms", &["864000000"]),
    ("message.max.bytes", &["2000000"]),
    ("node.id", &["2"]),
];
const GROUP_SETTINGS: Settings = &[
    ("consumer.heartbeat.interval.ms", &["5000", "6000"]),
    ("consumer.session.timeout.ms", &["800000"]),
    ("share.auto.offset.reset", &["earliest", "by_duration:PT1H"]),
    ("share.isolation.level", &["read_committed"]),
    ("share.record.lock.duration.ms", &["15000", "60000"]),
];

impl Player<'_> {
    fn setting(&self, settings: Settings) -> Value {
        let (name, values) = self.dice.pick(settings);
        json!({
            "Name": self.dice.mostly(name, json!(UNKNOWN_SETTINGS)),
            "Value": self.dice.mostly(self.dice.pick(values), json!([null, "odd", "1.5"])),
        })
    }

    pub(super) fn topic_setting(&self) -> Value {
        self.setting(TOPIC_SETTINGS)
    }

    fn resource(&self, brokers_too: bool) -> (Value, Settings) {
        let dice = &self.dice;
        let (kind, name, settings) = match dice.below(12) {
            // To Kafka all unknown types are one, so only the name keeps two resources apart.
            0 => dice.pick(&[0, 3].map(|it| (it, json!(format!("odd{it}")), TOPIC_SETTINGS))),
            1 | 2 => (GROUP, self.group_id(dice.below(3)), GROUP_SETTINGS),
            3..=5 if brokers_too => (
                BROKER,
                dice.any(json!(["", "1", "1", "2", "x"])),
                BROKER_SETTINGS,
            ),
            _ => (TOPIC, json!(self.topic().name), TOPIC_SETTINGS),
        };
        (
            json!({ "ResourceType": kind, "ResourceName": name }),
            settings,
        )
    }

    fn describe_configs(&mut self) -> Done {
        let dice = &self.dice;
        let resources = dice.some(|| {
            let (mut resource, settings) = self.resource(true);
            let keys = dice.some(|| self.setting(settings)["Name"].take());
            // The two brokers have few settings in common, so only those are asked for.
            resource["ConfigurationKeys"] = match resource["ResourceType"] == BROKER {
                true => json!([dice.pick(settings).0, self.setting(settings)["Name"]]),
                false => dice.or_null(4, keys),
            };
            resource
        });
        let request = json!({
            "Resources": resources,
            "IncludeSynonyms": dice.flip(),
            "IncludeDocumentation": dice.one_in(8),
        });
        self.tell("DescribeConfigs", request)
    }

    fn changes(&self, adjust: impl Fn(&mut Value)) -> Value {
        let validate_only = self.dice.one_in(3);
        let resources = self.dice.some(|| {
            let (mut resource, settings) = self.resource(validate_only);
            resource["Configs"] = self.dice.some(|| {
                let mut setting = self.setting(settings);
                adjust(&mut setting);
                setting
            });
            resource
        });
        json!({ "Resources": resources, "ValidateOnly": validate_only })
    }

    fn alter_configs(&mut self) -> Done {
        let mut request = self.changes(|_| {});
        // Kafka never answers if a resource is named twice.
        keep_distinct(&mut request["Resources"]);
        self.tell("AlterConfigs", request)
    }

    pub(super) fn alter_configs_incrementally(&mut self) -> Done {
        let request = self.changes(|setting| {
            let operations: &[i8] = match setting["Name"] == "cleanup.policy" {
                true => &[0, 1, 2, 3],
                false => &[0, 0, 0, 1],
            };
            // An unknown operation makes Kafka's controller resign.
            let operation = self.dice.mostly(self.dice.pick(operations), json!([2, 3]));
            setting["ConfigOperation"] = operation;
        });
        self.tell("IncrementalAlterConfigs", request)
    }

    fn list_config_resources(&mut self) -> Done {
        let types = self
            .dice
            .some(|| self.dice.any(json!([2, 2, 4, 8, 16, 32, 0])));
        self.tell("ListConfigResources", json!({ "ResourceTypes": types }))
    }

    /// No name is that of the test's own client, so nothing is throttled.
    fn alter_quotas(&mut self) -> Done {
        let (dice, validate_only) = (&self.dice, self.dice.one_in(3));
        let part = |kind: &str, name: Value| json!({ "EntityType": kind, "EntityName": name });
        let own = |kind| part(kind, json!(self.named(dice.pick(&["q", "r"]))));
        let entries = dice.some(|| {
            let mut entities = vec![
                json!([own("client-id")]),
                json!([own("client-id")]),
                json!([own("user")]),
                json!([own("user"), own("client-id")]),
                json!([own("user"), part("client-id", Value::Null)]),
            ];
            if validate_only {
                entities.push(json!([part("client-id", Value::Null)]));
                entities.push(json!([part("ip", json!("127.0.0.9"))]));
            }
            let wrong = json!([
                [],
                [own("odd")],
                [own("user"), own("user")],
                [part("user", json!(""))],
                [own("user"), part("ip", json!("127.0.0.9"))],
            ]);
            let keys = ["producer_byte_rate", "consumer_byte_rate"];
            let others = json!(["odd", "request_percentage", "connection_creation_rate"]);
            let changes = dice.some(|| {
                json!({
                    "Key": dice.mostly(dice.pick(&keys), others.clone()),
                    "Value": dice.mostly(dice.pick(&[1e6, 5e8]), json!([0.0, -1.0, 1.5, 1e30])),
                    "Remove": dice.one_in(4),
                })
            });
            json!({ "Entity": dice.mostly(dice.pick(&entities), wrong), "Ops": changes })
        });
        let request = json!({ "Entries": entries, "ValidateOnly": validate_only });
        self.tell("AlterClientQuotas", request)
    }

    fn describe_quotas(&mut self) -> Done {
        let dice = &self.dice;
        let components = dice.some(|| {
            let (how, name) = dice.pick(&[(0, Some(self.named("q"))), (1, None), (2, None), (2, None)]);
            json!({
                "EntityType": dice.mostly(dice.pick(&["user", "client-id"]), json!(["ip", "odd", ""])),
                "MatchType": dice.mostly(how, json!([0, 1, 2, 3])),
                "Match": name,
            })
        });
        let request =
            json!({ "Components": dice.or_null(5, components), "Strict": dice.one_in(3) });
        self.tell("DescribeClientQuotas", request)
    }
}
