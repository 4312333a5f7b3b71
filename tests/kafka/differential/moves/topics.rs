//! Topics: making, growing, deleting and looking them up, and naming them in other requests.

use std::ops::Range;

use serde_json::{Value, json};

use super::super::schema::NO_ID;
use super::super::side::entries;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (4, |it| it.create_topics()),
    (2, |it| it.create_partitions()),
    (2, |it| it.delete_topics()),
    (4, |it| it.metadata()),
    (2, |it| it.describe_topic_partitions()),
];

const UNKNOWN_ID: &str = "0123456789abcdef0123456789abcdef";

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Value,
    /// About which offsets each partition holds.
    pub logs: Vec<Range<i64>>,
}

impl Player<'_> {
    /// A topic that exists, or now and then one that does not.
    pub(super) fn topic(&self) -> Topic {
        if !self.topics.is_empty() && !self.dice.errs() {
            return self.dice.pick(&self.topics);
        }
        let ids = [
            &[json!(UNKNOWN_ID), json!(NO_ID)],
            &self.deleted_topic_ids[..],
        ]
        .concat();
        let names = [self.named("unknown"), self.named("no name!"), String::new()];
        Topic {
            name: self.dice.pick(&names),
            id: self.dice.pick(&ids),
            logs: vec![Range::default()],
        }
    }

    pub(super) fn partition(&self, topic: &Topic) -> i64 {
        let count = topic.logs.len() as i64;
        let right = self.dice.up_to(count - 1);
        number(&self.dice.mostly(right, json!([-1, count, i32::MAX])))
    }

    /// Some topics with some of their partitions, under the two field names that an API uses.
    pub(super) fn partitions(&self, name_field: &str, list_field: &str) -> Value {
        self.dice.some(|| {
            let topic = self.topic();
            let partitions = self.dice.some(|| json!(self.partition(&topic)));
            json!({ name_field: topic.name, list_field: partitions })
        })
    }

    pub(super) fn create_first_topics(&mut self) -> Done {
        let topics = [("a", 3), ("b", 1)].map(|(name, partitions)| {
            json!({ "Name": self.named(name), "NumPartitions": partitions, "ReplicationFactor": 1 })
        });
        let request = json!({ "Topics": topics });
        self.sequence.call("CreateTopics", 4, request)?;
        self.learn_topics()
    }

    fn learn_topics(&mut self) -> Done {
        let request = json!({ "Topics": null });
        let answer = self.sequence.call("Metadata", 12, request)?;
        let mut before = std::mem::take(&mut self.topics);
        for topic in entries(&answer["Topics"]) {
            let (name, id) = (topic["Name"].as_str().unwrap(), topic["TopicId"].clone());
            if name.starts_with(&self.prefix) {
                let known = before.extract_if(.., |it| it.id == id).next();
                let mut logs = known.map(|it| it.logs).unwrap_or_default();
                logs.resize(entries(&topic["Partitions"]).count(), 0..0);
                let name = name.to_owned();
                self.topics.push(Topic { name, id, logs });
            }
        }
        let deleted = before.into_iter().map(|topic| topic.id);
        self.deleted_topic_ids.extend(deleted);
        Ok(())
    }

    pub(super) fn create_topics(&mut self) -> Done {
        let dice = &self.dice;
        // These collide, but Kafka does not notice within one request.
        let colliding = dice.pick(&["e.f", "e_f"]);
        let topics = dice.some(|| {
            let name = self.named(dice.pick(&["a", "b", "c", "d", colliding, colliding]));
            let long = self.named(&"x".repeat(250));
            let mut topic = json!({
                "Name": dice.mostly(name, json!(["", ".", "..", self.named("no name!"), long])),
                "NumPartitions": dice.mostly(dice.pick(&[-1, 1, 2, 4]), json!([0, -2])),
                "ReplicationFactor": dice.mostly(dice.pick(&[-1, 1]), json!([0, -2, 2])),
            });
            if dice.one_in(5) {
                topic["NumPartitions"] = dice.mostly(-1, json!([1]));
                topic["ReplicationFactor"] = dice.mostly(-1, json!([1]));
                let assignments = (0..=dice.up_to(1)).map(|index| {
                    json!({
                        "PartitionIndex": dice.mostly(index, json!([0, -1, 5])),
                        "BrokerIds": self.replicas(),
                    })
                });
                topic["Assignments"] = assignments.collect();
            }
            if dice.flip() {
                topic["Configs"] = dice.some(|| self.topic_setting());
            }
            topic
        });
        let request = json!({ "Topics": topics, "validateOnly": dice.one_in(4) });
        self.tell("CreateTopics", request)?;
        self.learn_topics()
    }

    pub(super) fn replicas(&self) -> Value {
        match self.dice.one_in(4) {
            true => self.dice.any(json!([[], [2], [1, 1], [1, 2], [-1]])),
            false => json!([1]),
        }
    }

    pub(super) fn create_partitions(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice.some(|| {
            let topic = self.topic();
            let (count, more) = (topic.logs.len(), 1 + dice.below(2));
            let assigned = more + usize::from(dice.errs());
            let assignments = (0..assigned).map(|_| json!({ "BrokerIds": self.replicas() }));
            json!({
                "Name": topic.name,
                "Count": dice.mostly(count + more, json!([count, count - 1, -1])),
                "Assignments": dice.one_in(3).then(|| Value::from_iter(assignments)),
            })
        });
        let request =
            json!({ "Topics": topics, "TimeoutMs": 60_000, "ValidateOnly": dice.one_in(4) });
        self.tell("CreatePartitions", request)?;
        self.learn_topics()
    }

    pub(super) fn delete_topics(&mut self) -> Done {
        if self.topics.len() < 3 {
            return self.create_topics();
        }
        let dice = &self.dice;
        let topics = dice.some(|| {
            let Topic { name, id, .. } = self.topic();
            let either = dice.any(json!([{ "Name": name }, { "TopicId": id }]));
            dice.mostly(either, json!([{ "Name": name, "TopicId": id }, {}]))
        });
        let names = dice.some(|| json!(self.topic().name));
        let request = json!({ "Topics": topics, "TopicNames": names, "TimeoutMs": 60_000 });
        self.tell("DeleteTopics", request)?;
        self.learn_topics()
    }

    pub(super) fn metadata(&mut self) -> Done {
        let version = self.version("Metadata")?;
        let dice = &self.dice;
        let by_id = version >= 10 && dice.one_in(3);
        let topics = dice.some(|| match self.topic() {
            topic if by_id != dice.errs() => json!({ "TopicId": topic.id, "Name": null }),
            _ if dice.one_in(8) => json!({ "Name": self.named("c") }),
            topic => json!({ "Name": topic.name }),
        });
        let request = json!({
            "Topics": dice.or_null(6, topics),
            "AllowAutoTopicCreation": dice.flip(),
            "IncludeClusterAuthorizedOperations": dice.flip(),
            "IncludeTopicAuthorizedOperations": dice.flip(),
        });
        let answer = self.sequence.call("Metadata", version, request)?;
        if entries(&answer["Topics"]).any(|topic| topic["ErrorCode"] != 0) {
            self.learn_topics()?;
        }
        Ok(())
    }

    fn describe_topic_partitions(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice.some(|| json!({ "Name": self.topic().name }));
        let from = match topics[0]["Name"].as_str() {
            Some(name) => dice.mostly(name, json!([self.named("b")])),
            None => json!(self.named("a")),
        };
        let index = dice.mostly(dice.up_to(2), json!([-1, 100]));
        let cursor = json!({ "TopicName": from, "PartitionIndex": index });
        // A list of all topics starts after the internal ones, which are not the same.
        let has_cursor = topics == json!([]) || dice.one_in(3);
        let request = json!({
            "Topics": topics,
            "ResponsePartitionLimit": dice.mostly(dice.pick(&[1, 2, 2000]), json!([0, -1])),
            "Cursor": has_cursor.then_some(cursor),
        });
        self.tell("DescribeTopicPartitions", request)
    }
}
