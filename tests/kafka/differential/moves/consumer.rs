//! Groups of KIP-848.
//!
//! Kafka's uniform assignor goes by the hashes of topic IDs, and the range assignor by the order of
//! member IDs. So the group that has several members uses the range assignor and IDs from here,
//! and the others have one member.

use serde_json::{Value, json};

use super::super::side::entries;
use super::classic::TIMEOUT_MS;
use super::{Done, Move, Player, number};

pub const MOVES: &[Move] = &[
    (6, |it| it.in_consumer_group(Player::join_consumer)),
    (20, |it| it.in_consumer_group(Player::consumer_heartbeat)),
    (3, |it| it.in_consumer_group(Player::leave_consumer)),
    (4, |it| it.describe_consumer_groups()),
    (1, |it| it.create_partitions()),
    (1, |it| it.delete_topics()),
];

const SHARED: usize = 1;

#[derive(Clone)]
pub struct Member {
    pub id: Value,
    pub instance: Value,
    pub epoch: i64,
    /// What it was last told to own.
    assigned: Value,
}

impl Player<'_> {
    fn in_consumer_group(&mut self, act: fn(&mut Self, usize) -> Done) -> Done {
        let group = self.dice.pick(&[SHARED, SHARED, SHARED, SHARED, 2, 2, 0]);
        match self.groups[group].classic.is_empty() {
            true => act(self, group),
            false => self.describe_consumer_groups(),
        }
    }

    fn subscription(&self) -> Value {
        self.dice.some(|| json!(self.topic().name))
    }

    fn join_consumer(&mut self, group: usize) -> Done {
        let (dice, state) = (&self.dice, &self.groups[group]);
        let mut request = json!({
            "GroupId": state.name,
            "MemberId": dice.pick(&["m", "n", "o", "p"]),
            "MemberEpoch": 0,
            "InstanceId": dice.any(json!([null, null, null, "i", "j"])),
            "RackId": dice.or_null(2, "rack"),
            "RebalanceTimeoutMs": TIMEOUT_MS,
            "SubscribedTopicNames": self.subscription(),
            "ServerAssignor": "range",
            "TopicPartitions": [],
        });
        if group != SHARED {
            request["ServerAssignor"] = dice.any(json!([null, "uniform", "range"]));
            match state.consumers.first() {
                Some(only) if only.instance.is_null() => request["MemberId"] = only.id.clone(),
                Some(_) => {}
                None if dice.flip() => request["MemberId"] = json!(""),
                None => {}
            }
        }
        // A member keeps its instance ID.
        let mut members = state.consumers.iter();
        if let Some(known) = members.find(|it| group != SHARED || it.id == request["MemberId"]) {
            request["InstanceId"] = known.instance.clone();
        }
        if dice.one_in(4) {
            let (field, wrong) = dice.pick(&[
                ("GroupId", json!(["", " "])),
                ("MemberEpoch", json!([-3, 1000])),
                ("InstanceId", json!([""])),
                ("RackId", json!([""])),
                ("RebalanceTimeoutMs", json!([-1])),
                ("SubscribedTopicNames", json!([null])),
                ("SubscribedTopicRegex", json!(["(", "[a"])),
                ("ServerAssignor", json!(["odd", ""])),
                (
                    "TopicPartitions",
                    json!([null, [{ "TopicId": self.topic().id, "Partitions": [0] }]]),
                ),
            ]);
            request[field] = dice.any(wrong);
        }
        self.beat(group, request)
    }

    fn consumer_heartbeat(&mut self, group: usize) -> Done {
        let (dice, members) = (&self.dice, &self.groups[group].consumers);
        let active = Vec::from_iter(members.iter().filter(|it| it.epoch > 0));
        if active.is_empty() {
            return self.join_consumer(group);
        }
        let Member {
            id,
            instance,
            epoch,
            assigned,
        } = dice.pick(&active).clone();
        let request = json!({
            "GroupId": self.group_id(group),
            "MemberId": dice.mostly(id, json!(["", "stranger"])),
            "MemberEpoch": dice.mostly(epoch, json!([(epoch - 1).max(1), epoch + 1])),
            "InstanceId": dice.or_null(2, instance),
            "RebalanceTimeoutMs": dice.pick(&[-1, TIMEOUT_MS]),
            "SubscribedTopicNames": dice.one_in(6).then(|| self.subscription()),
            "TopicPartitions": dice.or_null(4, dice.mostly(assigned, json!([[]]))),
        });
        self.beat(group, request)
    }

    fn leave_consumer(&mut self, group: usize) -> Done {
        let (dice, members) = (&self.dice, &self.groups[group].consumers);
        let (id, instance) = match members.is_empty() {
            true => (json!("stranger"), Value::Null),
            false => {
                let member = dice.pick(members);
                (member.id, member.instance)
            }
        };
        let epoch = if instance.is_null() {
            -1
        } else {
            dice.pick(&[-1, -2, -2])
        };
        let request = json!({
            "GroupId": self.group_id(group),
            "MemberId": dice.mostly(id, json!(["stranger"])),
            "MemberEpoch": epoch,
            "InstanceId": dice.mostly(instance, json!([null, "k"])),
        });
        self.beat(group, request)
    }

    fn beat(&mut self, group: usize, request: Value) -> Done {
        let answer = self.call("ConsumerGroupHeartbeat", request.clone())?;
        if answer["ErrorCode"] != 0 {
            return Ok(());
        }
        let (id, epoch) = (answer["MemberId"].clone(), number(&answer["MemberEpoch"]));
        let members = &mut self.groups[group].consumers;
        if request["MemberEpoch"] == 0 {
            let instance = request["InstanceId"].clone();
            members.retain(|it| it.id != id && (instance.is_null() || it.instance != instance));
            let (id, assigned) = (id.clone(), json!([]));
            members.push(Member {
                id,
                instance,
                epoch,
                assigned,
            });
        }
        if let Some(member) = members.iter_mut().find(|it| it.id == id) {
            member.epoch = epoch;
            if !answer["Assignment"].is_null() {
                member.assigned = entries(&answer["Assignment"]["TopicPartitions"])
                    .cloned()
                    .collect();
            }
        }
        members.retain(|it| it.epoch != -1);
        Ok(())
    }
}
