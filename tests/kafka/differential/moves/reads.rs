//! Reading logs, and cutting off their starts.

use std::ops::Range;

use serde_json::{Value, json};

use super::super::schema::NO_ID;
use super::super::side::entries;
use super::super::symbols::past;
use super::topics::Topic;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (8, |it| it.fetch()),
    (6, |it| it.fetch_in_session()),
    (6, |it| it.list_offsets()),
    (2, |it| it.offset_for_leader_epoch()),
    (2, |it| it.delete_records()),
];

#[derive(Clone)]
pub struct Session {
    id: Value,
    next_epoch: i64,
    version: i16,
}

impl Player<'_> {
    pub(super) fn offset(&self, topic: &Topic, partition: i64) -> Value {
        let Range { start, end } = topic
            .logs
            .get(partition as usize)
            .cloned()
            .unwrap_or_default();
        let right = self
            .dice
            .pick(&[start, end, start + self.dice.up_to(end - start)]);
        self.dice
            .mostly(right, json!([-1, -2, 0, end + 1, i64::MAX]))
    }

    fn current_leader_epoch(&self) -> Value {
        self.dice.mostly(self.dice.pick(&[-1, 0]), json!([1, -2]))
    }

    /// A session gets no tight limits, since whose turn it is then is each broker's own choice, and no
    /// zero ID, on which Kafka fails half-way.
    fn fetch_request(&self, in_session: bool) -> Value {
        let dice = &self.dice;
        let limit = |ample: i32, tight| match in_session {
            true => json!(ample),
            false => dice.mostly(ample, tight),
        };
        let topics = dice.some(|| {
            let mut topic = self.topic();
            while in_session && topic.id == NO_ID {
                topic = self.topic();
            }
            let partitions = dice.some(|| {
                let partition = self.partition(&topic);
                json!({
                    "Partition": partition,
                    "CurrentLeaderEpoch": self.current_leader_epoch(),
                    "FetchOffset": self.offset(&topic, partition),
                    "LastFetchedEpoch": dice.mostly(-1, json!([0, 1])),
                    "PartitionMaxBytes": limit(1 << 20, json!([0, 1, 200, -1])),
                })
            });
            json!({ "Topic": topic.name, "TopicId": topic.id, "Partitions": partitions })
        });
        json!({
            "MaxWaitMs": dice.mostly(0, json!([-1, 2])),
            "MinBytes": dice.mostly(1, json!([0, -1, i32::MAX])),
            "MaxBytes": limit(i32::MAX, json!([0, 1, 300, -1])),
            "IsolationLevel": dice.up_to(1),
            "Topics": topics,
            "RackId": dice.pick(&["", "rack"]),
        })
    }

    pub(super) fn fetch(&mut self) -> Done {
        self.tell("Fetch", self.fetch_request(false))
    }

    fn fetch_in_session(&mut self) -> Done {
        let fresh = Session {
            id: json!(0),
            next_epoch: 0,
            version: self.version("Fetch")?,
        };
        let (dice, mut request) = (&self.dice, self.fetch_request(true));
        let mut session = self.session.clone().unwrap_or(fresh.clone());
        if dice.one_in(8) {
            (session.next_epoch, session.version) = (dice.pick(&[0, -1]), fresh.version);
        }
        let Session {
            id,
            next_epoch,
            version,
        } = session;
        (request["SessionId"], request["SessionEpoch"]) = (id.clone(), json!(next_epoch));
        if next_epoch > 0 {
            request["SessionId"] = dice.mostly(id, json!([0, 12_345]));
            request["SessionEpoch"] = dice.mostly(next_epoch, json!([next_epoch + 1, -2]));
            if dice.flip() {
                request["Topics"] = json!([]);
            }
            let topic = self.topic();
            if dice.one_in(4) && topic.id != NO_ID {
                let partitions = [self.partition(&topic)];
                request["ForgottenTopicsData"] =
                    json!([{ "Topic": topic.name, "TopicId": topic.id, "Partitions": partitions }]);
            }
        }
        let answer = self.sequence.call("Fetch", version, request)?;
        if answer["ErrorCode"] == 0 {
            self.session = (answer["SessionId"] != 0).then(|| Session {
                id: answer["SessionId"].clone(),
                next_epoch: next_epoch + 1,
                version,
            });
        } else if answer["ErrorCode"] == 70 && self.dice.flip() {
            // Kafka may have closed the session. Asking for a new one closes it for certain.
            self.session.iter_mut().for_each(|it| it.next_epoch = 0);
        }
        Ok(())
    }

    pub(super) fn list_offsets(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice.some(|| {
            let topic = self.topic();
            let partitions = dice.some(|| {
                let times = json!([
                    -1,
                    -1,
                    -2,
                    -3,
                    0,
                    past(dice.up_to(130)),
                    past(dice.up_to(60))
                ]);
                json!({
                    "PartitionIndex": self.partition(&topic),
                    "CurrentLeaderEpoch": self.current_leader_epoch(),
                    "Timestamp": dice.mostly(dice.any(times), json!([-4, -5, -6, i64::MAX])),
                })
            });
            json!({ "Name": topic.name, "Partitions": partitions })
        });
        let request = json!({
            "ReplicaId": -1, "IsolationLevel": dice.up_to(1), "Topics": topics, "TimeoutMs": 60_000,
        });
        self.tell("ListOffsets", request)
    }

    fn offset_for_leader_epoch(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice.some(|| {
            let topic = self.topic();
            let partitions = dice.some(|| {
                json!({
                    "Partition": self.partition(&topic),
                    "CurrentLeaderEpoch": self.current_leader_epoch(),
                    "LeaderEpoch": dice.pick(&[0, 0, 0, -1, 1, -2]),
                })
            });
            json!({ "Topic": topic.name, "Partitions": partitions })
        });
        let request = json!({ "ReplicaId": dice.pick(&[-1, -2]), "Topics": topics });
        self.tell("OffsetForLeaderEpoch", request)
    }

    pub(super) fn delete_records(&mut self) -> Done {
        let topics = self.dice.some(|| {
            let topic = self.topic();
            let partitions = self.dice.some(|| {
                let partition = self.partition(&topic);
                let offset = number(&self.offset(&topic, partition));
                json!({ "PartitionIndex": partition, "Offset": offset })
            });
            json!({ "Name": topic.name, "Partitions": partitions })
        });
        let request = json!({ "Topics": topics, "TimeoutMs": 60_000 });
        let answer = self.call("DeleteRecords", request)?;
        for topic in &mut self.topics {
            let answers = entries(&answer["Topics"]).filter(|it| it["Name"] == topic.name);
            for answer in answers.flat_map(|it| entries(&it["Partitions"])) {
                if let Some(log) = topic
                    .logs
                    .get_mut(number(&answer["PartitionIndex"]) as usize)
                {
                    log.start = number(&answer["LowWatermark"]).max(log.start);
                }
            }
        }
        Ok(())
    }
}
