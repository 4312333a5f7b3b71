//! Two things that take a group of their own through a fixed order of phases: a subscription by
//! regular expression, and the change from one protocol to the other and back under live members.

use serde_json::{Value, json};

use super::super::side::entries;
use super::classic::{TIMEOUT_MS, embedded};
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[(1, |it| it.subscribe_by_regex()), (1, |it| it.migrate())];

impl Player<'_> {
    fn new_group(&self) -> String {
        self.named(&self.sequence.steps.len().to_string())
    }

    fn describe_both_ways(&mut self, group: &str) -> Done {
        self.tell("ConsumerGroupDescribe", json!({ "GroupIds": [group] }))?;
        self.tell("DescribeGroups", json!({ "Groups": [group] }))
    }

    fn subscribe_by_regex(&mut self) -> Done {
        let group = self.new_group();
        // It matches this one at least, or nothing would show that it has been matched.
        let Some(last) = self.topics.last().map(|topic| topic.name.clone()) else {
            return Ok(());
        };
        let pattern = self
            .dice
            .pick(&["a", "[a-c]", ".*", "(?i)B|z", r"\w", "none"]);
        let mut request = json!({
            "GroupId": group, "MemberId": "m", "MemberEpoch": 0, "TopicPartitions": [],
            "RebalanceTimeoutMs": TIMEOUT_MS,
            "SubscribedTopicRegex": self.named(&format!("(?:{pattern})|{last}")),
            "SubscribedTopicNames": self.dice.or_null(2, json!([self.topic().name])),
        });
        let answer = self
            .sequence
            .call("ConsumerGroupHeartbeat", 1, request.clone())?;
        // The coordinator matches the expression later, and then raises the group's epoch.
        let describe = json!({ "GroupIds": [group] });
        self.sequence
            .wait_until("ConsumerGroupDescribe", describe, |it| {
                it["Groups"][0]["GroupEpoch"] != answer["MemberEpoch"]
            });
        self.describe_both_ways(&group)?;
        request["MemberEpoch"] = answer["MemberEpoch"].clone();
        request["TopicPartitions"] = answer["Assignment"]["TopicPartitions"].clone();
        self.sequence.call("ConsumerGroupHeartbeat", 1, request)?;
        self.describe_both_ways(&group)?;
        let leave = json!({ "GroupId": group, "MemberId": "m", "MemberEpoch": -1 });
        self.tell("ConsumerGroupHeartbeat", leave)
    }

    /// A classic member's ID begins with the client ID, so it sorts after the other member's.
    fn migrate(&mut self) -> Done {
        let (group, topic) = (self.new_group(), self.topic());
        let all = Vec::from_iter(0..topic.logs.len() as i32);
        let mut classic = json!({ "GroupId": group, "MemberId": "" });
        self.join_alone(&mut classic, &topic.name, &all)?;
        let mut consumer = json!({
            "GroupId": group, "MemberId": "m", "MemberEpoch": 0, "TopicPartitions": [],
            "RebalanceTimeoutMs": TIMEOUT_MS, "SubscribedTopicNames": [topic.name],
            "ServerAssignor": "range",
        });
        for turn in 0..8 {
            match if turn == 0 { 0 } else { self.dice.below(6) } {
                0 | 1 => {
                    let answer = self.call("ConsumerGroupHeartbeat", consumer.clone())?;
                    consumer["MemberEpoch"] = answer["MemberEpoch"].clone();
                    if let Some(assigned) = answer["Assignment"].get("TopicPartitions") {
                        consumer["TopicPartitions"] = assigned.clone();
                    }
                }
                2 | 3 => self.join_alone(&mut classic, &topic.name, &all)?,
                4 => self.tell("Heartbeat", classic.clone())?,
                _ => self.describe_both_ways(&group)?,
            }
        }
        consumer["MemberEpoch"] = json!(-1);
        self.tell("ConsumerGroupHeartbeat", consumer)?;
        self.tell("Heartbeat", classic.clone())?;
        self.join_alone(&mut classic, &topic.name, &all)?;
        self.describe_both_ways(&group)
    }

    /// Joins and syncs, owning nothing, in a group that has no other classic member to wait for.
    fn join_alone(&mut self, member: &mut Value, topic: &str, all: &[i32]) -> Done {
        let mut join = json!({
            "GroupId": member["GroupId"], "MemberId": member["MemberId"],
            "SessionTimeoutMs": TIMEOUT_MS, "RebalanceTimeoutMs": TIMEOUT_MS,
            "ProtocolType": "consumer",
            "Protocols": [{ "Name": "range", "Metadata": embedded(topic, None) }],
        });
        let mut answer = self.call("JoinGroup", join.clone())?;
        if answer["ErrorCode"] != 0 {
            join["MemberId"] = answer["MemberId"].clone();
            answer = self.call("JoinGroup", join)?;
        }
        member["MemberId"] = answer["MemberId"].clone();
        member["GenerationId"] = json!(number(&answer["GenerationId"]));
        let mut sync = member.clone();
        (sync["ProtocolType"], sync["ProtocolName"]) = (json!("consumer"), json!("range"));
        let assign = |it: &Value| json!({ "MemberId": it["MemberId"], "Assignment": embedded(topic, Some(all)) });
        sync["Assignments"] = entries(&answer["Members"]).map(assign).collect();
        self.tell("SyncGroup", sync)
    }
}
