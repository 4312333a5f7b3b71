//! A Kafka and a doppel with the same settings and contents. Each has a plain listener, whose clients are
//! super users, and one with SASL for the guests.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::ensure;
use doppel_harness::kafka::{Kafka, Release};
use doppel_harness::security::Listener;
use serde_json::{Value, json};

use super::grants::Grants;
use super::rows::batch;
use crate::differential::codec::{hex, trim};
use crate::differential::compare::{ORDERED, differences, is_refusal, regroup};
use crate::differential::schema::{NO_ID, Schema};
use crate::differential::side::{Link, Side, entries};
use crate::differential::{FIRST_PRIVATE_KEY, SETTINGS, allowed};
use crate::rig::{Doppel, eventually};

const GUESTS: &str = "GUESTS";
const UNKNOWN_ID: &str = "0123456789abcdef0123456789abcdef";
/// What each side invents. Only whether it is given counts.
const INVENTED: &[&str] = &[
    "TopicId",
    "ProducerId",
    "ClusterId",
    "Port",
    "LogDir",
    "TransactionStartTimeMs",
];

pub struct Brokers {
    pub kafka: Kafka,
    kafka_address: String,
    doppel: Doppel,
}

impl Brokers {
    pub fn start(sets: &[Grants], allows_everyone: bool) -> Self {
        let users = Vec::from_iter(sets.iter().map(|it| (it.user.as_str(), "secret")));
        let listener = Listener::new(GUESTS, "SASL_PLAINTEXT").plain(&users);
        let own = [
            (
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            ),
            ("super.users", "User:ANONYMOUS"),
            (
                "allow.everyone.if.no.acl.found",
                if allows_everyone { "true" } else { "false" },
            ),
            ("connection.failed.authentication.delay.ms", "0"),
            ("log.initial.task.delay.ms", "86400000"),
        ];
        let settings = || SETTINGS.iter().chain(&own);
        let kafka = (Kafka::builder(Release::MAIN).listener(listener.clone()))
            .share_groups()
            .set("controller.quorum.append.linger.ms", 0)
            .set("group.coordinator.append.linger.ms", 0);
        let kafka = settings().fold(kafka, |it, (key, value)| it.set(key, value));
        let doppel = Doppel::start_with(|node| {
            settings().fold(node.listener(listener), |it, (key, value)| {
                it.set(key, value)
            })
        });
        let kafka = kafka.start().unwrap();
        Self {
            kafka_address: kafka.bootstrap(),
            kafka,
            doppel,
        }
    }
}

pub fn plain_login(user: &str, password: &str) -> Value {
    json!({ "AuthBytes": hex(format!("\0{user}\0{password}").as_bytes()) })
}

/// Kafka is the first of each two.
pub struct Pair<'a> {
    schema: &'a Schema,
    sides: [Side<'a>; 2],
    guest_addresses: [String; 2],
    topic_ids: [BTreeMap<String, Value>; 2],
    pub advertised: BTreeMap<&'static str, RangeInclusive<i16>>,
    user: String,
    /// The first case of each kind of difference.
    faults: BTreeMap<String, String>,
}

impl<'a> Pair<'a> {
    pub fn new(
        schema: &'a Schema,
        Brokers {
            kafka,
            kafka_address,
            doppel,
        }: &'a Brokers,
    ) -> Self {
        let addresses = [kafka_address.as_str(), doppel.address()];
        let mut pair = Self {
            schema,
            sides: addresses.map(|address| Side::new(schema, address, "")),
            guest_addresses: [kafka.bootstrap_of(GUESTS), doppel.address_of(GUESTS)],
            topic_ids: Default::default(),
            advertised: BTreeMap::new(),
            user: String::new(),
            faults: BTreeMap::new(),
        };
        pair.connect();
        let answer = pair.ask_one(1, Link::Guest, "ApiVersions", 0, &json!({}));
        for api in entries(&answer["ApiKeys"]) {
            let [key, min, max] =
                ["ApiKey", "MinVersion", "MaxVersion"].map(|it| api[it].as_i64().unwrap());
            if key < FIRST_PRIVATE_KEY {
                let name = schema
                    .name_of(key)
                    .unwrap_or_else(|| panic!("API {key} has no row"));
                pair.advertised
                    .insert(name, schema.versions(name, min, max));
            }
        }
        pair.sides
            .iter_mut()
            .for_each(|side| side.warm_up(|_| true));
        pair.restore_topics();
        pair.fill();
        pair
    }

    fn fill(&mut self) {
        let both = |entry: fn(&str) -> Value| ["orders", "closed"].map(entry);
        let data = both(
            |it| json!({ "Name": it, "PartitionData": [{ "Index": 0, "Records": batch(None) }] }),
        );
        self.administer(
            "Produce",
            9,
            &json!({ "Acks": -1, "TimeoutMs": 60_000, "TopicData": data }),
        );
        let offsets = both(|it| json!({ "Name": it, "Partitions": [{ "CommittedOffset": 1 }] }));
        self.administer(
            "OffsetCommit",
            8,
            &json!({ "GroupId": "billing", "Topics": offsets }),
        );
        let join = json!({ "GroupId": "billing-live", "MemberId": "m", "RebalanceTimeoutMs": 60_000,
            "SubscribedTopicNames": ["orders"], "TopicPartitions": [] });
        self.administer("ConsumerGroupHeartbeat", 1, &join);
        for side in 0..2 {
            let mut beat = json!({ "GroupId": "billing-shared", "MemberId": "m", "SubscribedTopicNames": ["orders"] });
            eventually("the share group's member is assigned its topic", || {
                let answer = self.ask_one(side, Link::Main, "ShareGroupHeartbeat", 1, &beat);
                beat["MemberEpoch"] = answer["MemberEpoch"].clone();
                ensure!(
                    answer["Assignment"]["TopicPartitions"][0].is_object(),
                    "{answer}"
                );
                Ok(())
            });
        }
        for side in &mut self.sides {
            let producer = side.ask(
                "InitProducerId",
                0,
                json!({ "TransactionalId": "ledger", "TransactionTimeoutMs": 900_000 }),
            );
            let add = json!({ "V3AndBelowTransactionalId": "ledger", "V3AndBelowProducerId": producer["ProducerId"],
                "V3AndBelowTopics": both(|it| json!({ "Name": it, "Partitions": [1] })) });
            let answer = side.ask("AddPartitionsToTxn", 3, add);
            assert!(!is_refusal(&answer), "{answer}");
        }
    }

    /// Creates those that are missing.
    pub fn restore_topics(&mut self) {
        let names = ["orders", "orders-doomed", "closed"];
        let topics =
            names.map(|it| json!({ "Name": it, "NumPartitions": 2, "ReplicationFactor": 1 }));
        for (side, ids) in self.sides.iter_mut().zip(&mut self.topic_ids) {
            let answer = side.ask("CreateTopics", 7, json!({ "Topics": topics }));
            let created =
                Vec::from_iter(entries(&answer["Topics"]).filter(|it| it["ErrorCode"] == 0));
            if !created.is_empty() {
                side.settle_metadata();
            }
            ids.extend(created.iter().map(|it| {
                (
                    it["Name"].as_str().unwrap().to_owned(),
                    it["TopicId"].clone(),
                )
            }));
        }
    }

    pub fn settle(&mut self) {
        self.sides.iter_mut().for_each(Side::settle_metadata);
    }

    pub fn connect(&mut self) {
        for (side, address) in self.sides.iter_mut().zip(&self.guest_addresses) {
            side.open_guest(address);
        }
    }

    pub fn log_in(&mut self, user: &str) {
        self.connect();
        self.ask(
            Link::Guest,
            "SaslHandshake",
            1,
            &json!({ "Mechanism": "PLAIN" }),
        );
        for answer in self.ask(
            Link::Guest,
            "SaslAuthenticate",
            1,
            &plain_login(user, "secret"),
        ) {
            assert_eq!(answer["ErrorCode"], 0, "{answer}");
        }
        self.user = user.to_owned();
    }

    /// A super user's call, until it succeeds on each side.
    pub fn administer(&mut self, api: &str, version: i16, request: &Value) {
        for side in 0..2 {
            eventually(&format!("{api} succeeds"), || {
                let answer = self.ask_one(side, Link::Main, api, version, request);
                ensure!(!is_refusal(&answer), "{answer}");
                Ok(())
            });
        }
    }

    pub fn ask(&mut self, link: Link, api: &str, version: i16, request: &Value) -> [Value; 2] {
        [0, 1].map(|side| self.ask_one(side, link, api, version, request))
    }

    pub fn ask_one(
        &mut self,
        side: usize,
        link: Link,
        api: &str,
        version: i16,
        request: &Value,
    ) -> Value {
        let (mut request, ids) = (request.clone(), &self.topic_ids[side]);
        trim(&self.schema.request(api).fields, version, &mut request);
        rewrite("", &mut request, &|field, value| {
            if field == "TopicId" {
                *value = (ids.get(value.as_str().unwrap()).cloned()).unwrap_or(json!(UNKNOWN_ID));
            }
        });
        self.sides[side].send(link, api, version, &request);
        let mut answer = self.sides[side].receive(link, api, version);
        rewrite("", &mut answer, &|field, value| match value {
            Value::Array(entries) if !ORDERED.contains(&field) => {
                entries.sort_by_cached_key(without_messages)
            }
            _ if !INVENTED.contains(&field)
                || value.is_null()
                || *value == -1
                || *value == NO_ID => {}
            _ => {
                *value = json!(
                    ids.iter()
                        .find(|it| it.1 == value)
                        .map_or("some", |it| it.0)
                )
            }
        });
        regroup(&mut answer);
        answer
    }

    /// Notes how the answers differ, and gives Kafka's.
    pub fn compare(&mut self, link: Link, api: &str, version: i16, request: &Value) -> Value {
        let [kafka, doppel] = self.ask(link, api, version, request);
        for mut difference in differences(&kafka, &doppel) {
            difference.request = request.clone();
            if allowed::reason(api, &difference).is_none() {
                let (user, kind) = (&self.user, format!("{api}{}", difference.field));
                let case = || {
                    format!(
                        "{user}: {api} v{version} {:.400}\n    {difference}\n",
                        request.to_string()
                    )
                };
                self.faults.entry(kind).or_insert_with(case);
            }
        }
        if link == Link::Guest && (kafka.is_string() || doppel.is_string()) {
            self.log_in(&self.user.clone());
        }
        kafka
    }

    pub fn assert_no_faults(&self) {
        assert!(
            self.faults.is_empty(),
            "{}",
            String::from_iter(self.faults.values().cloned())
        );
    }
}

/// Visits each value with the name of its field, the innermost first.
fn rewrite(field: &str, value: &mut Value, edit: &dyn Fn(&str, &mut Value)) {
    match value {
        Value::Object(object) => object
            .iter_mut()
            .for_each(|(name, it)| rewrite(name, it, edit)),
        Value::Array(entries) => entries.iter_mut().for_each(|it| rewrite("", it, edit)),
        _ => {}
    }
    edit(field, value);
}

fn without_messages(entry: &Value) -> String {
    let mut entry = entry.clone();
    entry
        .as_object_mut()
        .and_then(|it| it.remove("ErrorMessage"));
    entry.to_string()
}
