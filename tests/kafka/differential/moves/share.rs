//! Share groups, as far as Kafka's answers do not depend on timing.
//!
//! Kafka prepares a real partition in the background before it assigns or delivers it. So members subscribe
//! to topics that never exist, and sessions hold no real partition. tests/protocol has the rest.

use serde_json::{Value, json};

use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (8, |it| it.share_heartbeat()),
    (3, |it| it.describe_share_groups()),
    (4, |it| it.use_share_session("ShareFetch")),
    (3, |it| it.use_share_session("ShareAcknowledge")),
    (2, |it| it.describe_start_offsets()),
    (2, |it| it.change_start_offsets()),
    (1, |it| it.list_groups()),
];

/// Kafka 4.1 takes only UUIDs in a session.
const MEMBER_IDS: [&str; 2] = ["c2hhcmUtbWVtYmVyLW9uZQ", "c2hhcmUtbWVtYmVyLXR3bw"];
const NO_PARTITION: i32 = 9999;

#[derive(Default)]
pub struct Member {
    epoch: i64,
    session_epoch: i64,
}

impl Player<'_> {
    fn share_group_id(&self) -> Value {
        let others = json!(["", self.named("unknown"), self.groups[1].name]);
        self.dice.mostly(self.named("shared"), others)
    }

    fn missing_topic(&self) -> Value {
        json!(self.named(self.dice.pick(&["never", "nowhere"])))
    }

    fn share_heartbeat(&mut self) -> Done {
        let (dice, member) = (&self.dice, self.dice.below(2));
        let known = self.sharers[member].epoch;
        let epoch = if dice.one_in(6) { -1 } else { known };
        let topics = dice.some(|| self.missing_topic());
        let request = json!({
            "GroupId": self.share_group_id(),
            "MemberId": dice.mostly(MEMBER_IDS[member], json!([""])),
            "MemberEpoch": dice.mostly(epoch, json!([-2, 0, known - 1, known + 1])),
            "RackId": dice.or_null(2, dice.mostly("rack", json!([""]))),
            "SubscribedTopicNames": dice.or_null(if epoch == 0 { 14 } else { 2 }, topics),
        });
        let answer = self.call("ShareGroupHeartbeat", request)?;
        if answer["ErrorCode"] == 0 {
            self.sharers[member].epoch = number(&answer["MemberEpoch"]).max(0);
        }
        Ok(())
    }

    fn describe_share_groups(&mut self) -> Done {
        let ids = self.dice.some(|| self.share_group_id());
        let request = json!({ "GroupIds": ids, "IncludeAuthorizedOperations": self.dice.flip() });
        self.tell("ShareGroupDescribe", request)
    }

    fn use_share_session(&mut self, api: &'static str) -> Done {
        let (dice, member) = (&self.dice, self.dice.below(2));
        let next = self.sharers[member].session_epoch;
        let epoch = dice.pick(&[next, next, next, next, next + 1, 0, -1]);
        let accepted = json!({ "FirstOffset": 0, "LastOffset": 1, "AcknowledgeTypes": [1] });
        let partition = json!({
            "PartitionIndex": NO_PARTITION,
            "AcknowledgementBatches": Vec::from_iter(dice.one_in(3).then_some(accepted)),
        });
        let mut request = json!({
            "GroupId": self.named("shared"),
            "MemberId": MEMBER_IDS[member],
            "ShareSessionEpoch": epoch,
            "Topics": [{ "TopicId": self.topic().id, "Partitions": [partition] }],
        });
        if api == "ShareFetch" {
            request["MaxRecords"] = json!(1);
        }
        if dice.flip() {
            request["Topics"] = json!([]);
        }
        if self.call(api, request)?["ErrorCode"] == 0 {
            self.sharers[member].session_epoch = epoch + 1;
        }
        Ok(())
    }

    fn describe_start_offsets(&mut self) -> Done {
        let dice = &self.dice;
        let topic = || json!({ "TopicName": self.missing_topic(), "Partitions": [0, 1] });
        let group = || json!({ "GroupId": self.share_group_id(), "Topics": dice.or_null(2, dice.some(topic)) });
        let request = json!({ "Groups": dice.distinct(group) });
        self.tell("DescribeShareGroupOffsets", request)
    }

    fn change_start_offsets(&mut self) -> Done {
        let dice = &self.dice;
        let topics = dice
            .flip()
            .then(|| json!({ "TopicName": self.missing_topic() }));
        let mut request =
            json!({ "GroupId": self.share_group_id(), "Topics": Vec::from_iter(topics) });
        if dice.flip() {
            return self.tell("DeleteShareGroupOffsets", request);
        }
        // Kafka 4.1 loses the code of a refusal.
        if request["GroupId"] == "" {
            request["GroupId"] = json!(self.named("shared"));
        }
        if let Some(topic) = request["Topics"].get_mut(0) {
            topic["Partitions"] = json!([{ "StartOffset": dice.up_to(9) }]);
        }
        self.tell("AlterShareGroupOffsets", request)
    }
}
